"""A finding, and its plots as data. The report draws them."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from breakeven.core.units import format_bytes, format_rate, format_seconds
from breakeven.experiments.device_rows import fastest
from breakeven.results.row import Row, grouped, seconds


class Axis(NamedTuple):
    """Logarithmic, or else one place for each of `names`."""

    label: str
    show: Callable[[float], str] = "{:,.10g}".format
    names: Sequence[str] = ()
    base: int = 10


class Point(NamedTuple):
    x: float
    y: float
    low: float
    high: float


class Line(NamedTuple):
    label: str
    target: str | None  # None for a guide, such as a roof
    points: list[Point]
    is_joined: bool = True


class Chart(NamedTuple):
    title: str
    x: Axis
    y: Axis
    lines: list[Line]
    marks: Sequence[tuple[str, float]] = ()


class Finding(NamedTuple):
    sentence: str
    charts: Sequence[Chart]
    table: Sequence[Sequence[str]] = ()


TIME = Axis("time", format_seconds)
FLOP_RATE = Axis("arithmetic", lambda rate: format_rate(rate, "FLOP"))
BYTE_RATE = Axis("bytes read and written", lambda rate: format_rate(rate, "B"))
FOOTPRINT = Axis("footprint", format_bytes, base=32)


def point(row: Row, x: float, y: Callable[[Row, float], float]) -> Point:
    """`y` makes a value of a row and a time, so that the interval's ends go the same way."""
    ends = (y(row, time or seconds(row)) for time in (row.ci_low_s, row.ci_high_s))
    return Point(x, y(row, seconds(row)), *sorted(ends))


def rate(work: Callable[[Row], float]) -> Callable[[Row, float], float]:
    return lambda row, time: work(row) / time


def lines(
    rows: Iterable[Row],
    x: Callable[[Row], float],
    y: Callable[[Row, float], float] = lambda row, time: time,
    detail: Callable[[Row], str] = lambda row: "",
) -> list[Line]:
    """One for each target, and for each `detail` of it."""
    return [
        Line(
            f"{target} {more}".strip(),
            target,
            sorted(point(row, at, y) for at, row in fastest(own, x).items()),
        )
        for (target, more), own in sorted(grouped(rows, lambda row: (row.target, detail(row))).items())
    ]


def by_name(
    title: str,
    rows: Sequence[Row],
    name: Callable[[Row], str],
    order: Iterable[str],
    y_axis: Axis = TIME,
    y: Callable[[Row, float], float] = lambda row, time: time,
) -> Chart:
    """With those of `order` that the rows have along the axis."""
    names = [each for each in dict.fromkeys(order) if each in set(map(name, rows))]
    shown = [row for row in rows if name(row) in names]
    return Chart(title, Axis("", names=names), y_axis, lines(shown, lambda row: names.index(name(row)), y))
