"""Draw the charts of the experiments."""

from collections import Counter

from matplotlib.axis import Axis as DrawnAxis
from matplotlib.ticker import FuncFormatter, NullLocator

from breakeven.experiments.charts import Axis, Chart, Line
from breakeven.output.page.canvas import DASHES, INK, Canvas, Plot, log_ticks
from breakeven.output.page.style import Style

# The lines are spread over this share of the space between two names, so that their markers do not overlap.
SPREAD = 0.4
MAX_UPRIGHT_NAMES = 4
MIN_Y_RATIO = 5  # of the top of the y axis to its bottom
HEADROOM = 0.12  # the share of the y axis that is added for the labels of the marks


def _ticks(drawn: DrawnAxis, axis: Axis) -> None:
    """Give matplotlib's axis the label and the ticks that the chart's axis describes."""
    drawn.set_label_text(axis.label)
    if not axis.names:
        log_ticks(drawn, axis.show)
        return
    drawn.set_minor_locator(NullLocator())
    drawn.set_ticks(range(len(axis.names)))
    drawn.set_major_formatter(FuncFormatter(lambda value, _: axis.names[round(value)]))
    drawn.set_tick_params(labelrotation=0 if len(axis.names) <= MAX_UPRIGHT_NAMES else 45)


def _draw(canvas: Canvas, line: Line, style: Style | None, dash: str, shift: float) -> None:
    """Draw a target's line with its intervals, moved right by `shift`. A line without a style is a guide."""
    x, y, low, high = zip(*line.points, strict=True)
    if style:
        x = tuple(each + shift for each in x)
        canvas.line(line.label, style, x, y, linestyle=dash if line.is_joined else "none")
        canvas.axes.vlines(x, low, high, color=style.colour, linewidth=1)
    else:
        canvas.add_to_legend(line.label, *canvas.axes.plot(x, y, color=INK, linestyle=dash, linewidth=1))


def plot(chart: Chart, styles: dict[str, Style]) -> Plot:
    canvas, drawn = Canvas(), Counter[str | None]()
    canvas.axes.set_yscale("log", base=chart.y.base)
    if chart.x.names:
        canvas.axes.set(xscale="linear", xlim=(-0.5, len(chart.x.names) - 0.5))
    else:
        canvas.axes.set_xscale("log", base=chart.x.base)
    for number, line in enumerate(chart.lines):
        shift = SPREAD * ((number + 0.5) / len(chart.lines) - 0.5) if chart.x.names else 0
        dash = ":" if chart.x.names else DASHES[drawn[line.target] % len(DASHES)]
        _draw(canvas, line, styles[line.target] if line.target else None, dash, shift)
        drawn[line.target] += 1
    # Within a narrow range, noise would look like a finding, and there might be no tick.
    low, high = canvas.axes.get_ylim()
    room = max(1, (MIN_Y_RATIO * low / high) ** 0.5)
    headroom = (high / low) ** HEADROOM if chart.marks else 1
    canvas.axes.set_ylim(low / room, high * room * headroom)
    for number, (label, x) in enumerate(chart.marks):
        canvas.mark(label, x, number % 3)
    _ticks(canvas.axes.xaxis, chart.x)
    _ticks(canvas.axes.yaxis, chart.y)
    return canvas.plot(chart.title)
