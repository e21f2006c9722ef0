"""Turn charts into the figures that plotly draws in the browser."""

import html
import math
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from breakeven.core.errors import printable
from breakeven.findings.charts import Axis, Chart, Line, Point
from breakeven.output.page.style import Style

HEIGHT, LEGEND_LINE_HEIGHT = 290, 19  # pixels
INK, GRID = "#333333", "#e4e4e4"
DASHES = ("solid", "dash", "dashdot", "longdash")
MAX_JOINED_POINTS = 100  # more are drawn without a line between them
MAX_MARK_CHARACTERS = 26  # per line of a mark's label
MAX_TICKS, MAX_UPRIGHT_CHARACTERS = 7, 30
# Within a narrow range, noise would look like a finding. So the top of an axis is this many times its bottom.
MIN_AXIS_RATIO = 5
# An interval that is wider than this factor runs off the plot, so that it does not squeeze the rest.
MAX_SHOWN_SPREAD = 2
# The lines are spread over this share of the space between two names, so that their markers do not overlap.
SPREAD = 0.4


class Plot(NamedTuple):
    """Holds a finished plot, ready for the page."""

    title: str
    caption: str
    description: str  # for a reader who cannot see it
    figure: dict[str, Any]


def plain(text: str) -> str:
    """Escape a text, because plotly reads some HTML in labels, and takes $x$ for mathematics."""
    return html.escape(printable(text), quote=False).replace("$", "&#36;")


def layout(height: int, legend_entries: Sequence[str]) -> dict[str, Any]:
    """Return the settings that all plots share. The legend lies below the plot, and adds to its height."""
    per_line = max(1, 44 // (7 + max(map(len, legend_entries), default=0)))
    return {
        "height": height + LEGEND_LINE_HEIGHT * math.ceil(len(legend_entries) / per_line),
        "margin": {"l": 8, "r": 12, "t": 8, "b": 8},
        "font": {"family": "system-ui, sans-serif", "size": 11, "color": INK},
        "showlegend": True,
        "legend": {
            "orientation": "h",
            "yref": "container",
            "y": 0,
            "yanchor": "bottom",
            "traceorder": "normal",
        },
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "white", "font": {"color": INK}, "align": "left"},
    }


def _ticks(axis: Axis, named: Mapping[float, str], low: float, high: float) -> dict[float, str]:
    """Return the labels of a logarithmic axis from 10**low to 10**high, with room between them."""
    if not named:
        step, multiples = math.log10(axis.base), (1, 2, 5) if high - low < 2 and axis.base == 10 else (1,)
        if axis.base > 10 and high - low < 2 * step:
            step = math.log10(2 if axis.base % 2**4 == 0 else 10)
        powers = range(math.floor(low / step), math.ceil(high / step) + 1)
        values = (float(f"{each * 10 ** (power * step):.12g}") for power in powers for each in multiples)
        named = {value: re.sub(r"\.0+\b", "", axis.show(value)) for value in values}
    kept: dict[float, str] = {}
    for value in sorted(named, reverse=True):
        has_room = not kept or math.log10(min(kept) / value) >= (high - low) / (MAX_TICKS + 2)
        if low <= math.log10(value) <= high and has_room:
            kept[value] = named[value]
    return kept


def _axis(axis: Axis, values: Sequence[float], named: Mapping[float, str]) -> dict[str, Any]:
    """Return an axis that has room for these values."""
    common = {"title": {"text": plain(axis.label), "standoff": 6}, "automargin": True, "gridcolor": GRID}
    if axis.names:
        ticks = {"tickvals": list(range(len(axis.names))), "ticktext": list(map(plain, axis.names))}
        return common | ticks | {"range": [-0.5, len(axis.names) - 0.5], "showgrid": False, "zeroline": False}
    logs = [math.log10(each) for each in values if 0 < each < math.inf] or [0]
    margin = max(0.07 * (max(logs) - min(logs)), (math.log10(MIN_AXIS_RATIO) - max(logs) + min(logs)) / 2)
    low, high = min(logs) - margin, max(logs) + margin
    labels = _ticks(axis, named, low, high)
    ticks = {"tickvals": list(labels), "ticktext": list(map(plain, labels.values()))}
    slant = {"tickangle": -30} if sum(map(len, labels.values())) > MAX_UPRIGHT_CHARACTERS and named else {}
    return common | ticks | slant | {"type": "log", "range": [low, high], "ticklabeloverflow": "allow"}


def _hover(chart: Chart, line: Line, point: Point) -> str:
    lines = [line.label, point.label]
    if not chart.x.ticks:
        lines.append(
            chart.x.names[round(point.x)] if chart.x.names else f"{chart.x.label}: {chart.x.show(point.x)}"
        )
    lines.append(f"{chart.y.label}: {chart.y.show(point.y)}{', estimated' if point.is_estimated else ''}")
    if point.low < point.high:
        lines.append(f"interval: {chart.y.show(point.low)} to {chart.y.show(point.high)}")
    return "<br>".join(plain(each) for each in lines if each)


def _traces(chart: Chart, styles: dict[str, Style]) -> Iterator[dict[str, Any]]:
    """Yield a trace for each line. Estimates have hollow markers and dotted lines, and guides have none."""
    drawn, in_legend = Counter[str | None](), set()
    size = 3 if any(len(line.points) > MAX_JOINED_POINTS for line in chart.lines) else 7
    for number, line in enumerate(chart.lines):
        points, style = line.points, styles[line.target] if line.target else None
        shift = SPREAD * ((number + 0.5) / len(chart.lines) - 0.5) if chart.x.names else 0
        is_joined = line.is_joined and len(points) <= MAX_JOINED_POINTS and not chart.x.names
        dash = "dot" if all(x.is_estimated for x in points) else DASHES[drawn[line.target] % len(DASHES)]
        trace: dict[str, Any] = {
            "name": plain(line.label),
            "legendgroup": line.label,
            "showlegend": line.label not in in_legend,
            "x": [point.x + shift for point in points],
            "y": [point.y for point in points],
            "mode": "lines",
            "line": {"color": style.colour if style else INK, "width": 1.6 if style else 1, "dash": dash},
            "text": [_hover(chart, line, point) for point in points],
            "hovertemplate": "%{text}<extra></extra>",
        }
        if style:
            # A line of many computed points is a curve, and has a marker only at its start.
            is_curve = is_joined and not any(point.label for point in points) and len(points) > MAX_TICKS
            sizes = [size, *[0] * (len(points) - 1)] if is_curve else size
            symbols = [f"{style.marker}-open" if x.is_estimated else style.marker for x in points]
            errors = {"array": [x.high - x.y for x in points], "arrayminus": [x.y - x.low for x in points]}
            trace["mode"] = "lines+markers" if is_joined else "markers"
            trace["marker"] = {"color": style.colour, "symbol": symbols, "size": sizes, "opacity": 1}
            trace["marker"]["line"] = {"width": [1.5 if x.is_estimated else 0 for x in points]}
            trace["error_y"] = errors | {"color": style.colour, "thickness": 1, "width": 0}
        drawn[line.target] += 1
        in_legend.add(line.label)
        yield trace


def _marks(chart: Chart, x_range: Sequence[float]) -> dict[str, Any]:
    """Return a dashed vertical line for each mark, with its label on the side that has more room."""
    shapes, annotations, lines_above = [], [], 0
    for label, x in chart.marks:
        lines = textwrap.wrap(label, MAX_MARK_CHARACTERS)
        line = {"color": INK, "width": 1, "dash": "dash"}
        shapes.append({"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "line": line})
        side = "left" if math.log10(x) < sum(x_range) / 2 else "right"
        position = {
            "x": math.log10(x),
            "xanchor": side,
            "yref": "paper",
            "y": 1,
            "yshift": -14 * (lines_above % 6),
        }
        text = {"text": "<br>".join(map(plain, lines)), "align": side}
        annotations.append(position | text | {"showarrow": False, "yanchor": "top"})
        lines_above += len(lines)
    return {"shapes": shapes, "annotations": annotations}


def plot(chart: Chart, paired: Sequence[Chart], styles: dict[str, Style]) -> Plot:
    """Return the chart's plot. It gets the same axes as the `paired` charts, which include itself."""
    points = [point for each in paired for line in each.lines for point in line.points]
    x_values = [*(point.x for point in points), *(x for each in paired for _, x in each.marks)]
    y_values = [
        value
        for x in points
        for value in (max(x.low, x.y / MAX_SHOWN_SPREAD), min(x.high, x.y * MAX_SHOWN_SPREAD))
    ]
    x_axis = _axis(chart.x, x_values, {x: name for each in paired for x, name in each.x.ticks.items()})
    longest_legend = max(({line.label for line in each.lines} for each in paired), key=len)
    settings = layout(HEIGHT, list(longest_legend)) | _marks(chart, x_axis["range"])
    settings |= {"xaxis": x_axis, "yaxis": _axis(chart.y, y_values, {})}
    names = ", ".join(dict.fromkeys(line.label for line in chart.lines))
    axes = " against ".join(filter(None, [chart.y.label, chart.x.label]))
    figure = {"data": list(_traces(chart, styles)), "layout": settings}
    return Plot(chart.title, chart.caption, f"{chart.title}: {axes}, for {names}", figure)
