"""Draw a plot with matplotlib, and turn it into inline SVG whose text stays text."""

import io
import itertools
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from breakeven.output.layout import printable
from breakeven.output.page.style import Style

SETTINGS: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "legend.fontsize": 8,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 4.5,
    "hatch.linewidth": 0.6,
}
WIDTH, HEIGHT = 4.7, 3.3
MAX_JOINED_POINTS = 100  # more are drawn without a line between them
MAX_VECTOR_POINTS = 2000  # more are stored as pixels
DASHES = ("-", "--", ":", "-.")
INK = "#333333"
METADATA = ("Creator", "Date", "Format", "Type")
# Plots share a page, so the ids within each must differ.
_salts = itertools.count()


class Plot(NamedTuple):
    """Holds a finished plot, ready for the page."""

    title: str
    caption: str
    svg: str


def log_ticks(axis: Axis, label: Callable[[float], str]) -> None:
    """Put ticks on a logarithmic axis and format them with `label`. A short axis gets 1, 2 and 5."""
    low, high = sorted(axis.get_view_interval())
    if high < 1.001 * low:  # a lone point, on an axis of no length
        axis.set_view_interval(low := low / 2, high := high * 2, ignore=True)
    axis.set_minor_locator(NullLocator())
    is_fine = high < 100 * low and getattr(axis.get_transform(), "base", 10) >= 10
    axis.get_major_locator().set_params(subs=(1, 2, 5) if is_fine else (1,))  # type: ignore[call-arg]
    axis.set_major_formatter(FuncFormatter(lambda value, position: re.sub(r"\.0+\b", "", label(value))))


class Canvas:
    """Holds one plot while it is being drawn, and collects the entries of its legend."""

    def __init__(self, height: float = HEIGHT, logarithmic: bool = True) -> None:
        self.figure = Figure((WIDTH, height), layout="constrained")
        self.axes = self.figure.add_subplot()
        self._legend: dict[str, Any] = {}
        if logarithmic:
            self.axes.set(xscale="log", yscale="log")
            self.axes.grid(True)

    def add_to_legend(self, label: str, artist: Any) -> None:
        self._legend.setdefault(printable(label), artist)

    def line(self, label: str, style: Style, x: Sequence[float], y: Sequence[float], **extra: Any) -> None:
        """Draw points in a target's style. `extra` holds further keywords for matplotlib's `plot`."""
        if len(x) > MAX_JOINED_POINTS:
            extra |= {"linestyle": "none", "markersize": 2, "rasterized": len(x) > MAX_VECTOR_POINTS}
        self.add_to_legend(label, *self.axes.plot(x, y, color=style.colour, marker=style.marker, **extra))

    def mark(self, label: str, x: float, line: int = 0) -> None:
        """Draw a dashed vertical line, with its label on the side that has more room.

        `line` moves the label down by that many lines of text.
        """
        self.axes.axvline(x, color=INK, linestyle="--", linewidth=0.9)
        is_left = self.axes.transLimits.transform(self.axes.transScale.transform((x, 1)))[0] < 0.5
        self.axes.annotate(
            printable(label),
            (x, 1),
            (4 if is_left else -4, -10 - 11 * line),
            xycoords=("data", "axes fraction"),
            textcoords="offset points",
            ha="left" if is_left else "right",
            fontsize=8,
            in_layout=False,
        )

    def plot(self, title: str, caption: str = "") -> Plot:
        """Add the legend, and return the finished plot."""
        columns = 2 if max(map(len, self._legend)) > 14 else 5 if len(self._legend) == 5 else 4
        # The labels are set afterwards, because matplotlib would drop one that starts with an underscore.
        legend = self.figure.legend(
            self._legend.values(), ["x"] * len(self._legend), loc="outside lower center", ncols=columns
        )
        for text, label in zip(legend.get_texts(), self._legend, strict=True):
            text.set_text(label)
        drawn = io.StringIO()
        with warnings.catch_warnings(), matplotlib.rc_context({"svg.hashsalt": str(next(_salts))}):
            warnings.simplefilter("ignore", UserWarning)  # about missing glyphs, which the browser has
            self.figure.savefig(drawn, format="svg", dpi=150, metadata=dict.fromkeys(METADATA))
        head, _, body = drawn.getvalue().partition("<svg ")[2].partition(">")
        view = re.findall(r'viewBox="[^"]*"', head)[0]
        # matplotlib's group ids would repeat from plot to plot, and its comments only repeat the text.
        body = re.sub(r"<!--.*?-->|<style.*?</style>", "", body).replace('<g id="', '<g class="')
        return Plot(title, caption, f'<svg role="img" {view}>{body}')
