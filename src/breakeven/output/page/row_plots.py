"""Plot the rows as they were measured: time against size, bandwidth, and error against speed."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from breakeven import workloads
from breakeven.core.units import format_bytes, format_rate, format_seconds
from breakeven.output.decisions import matchup
from breakeven.output.page.canvas import DASHES, INK, MAX_JOINED_POINTS, Canvas, Plot, log_ticks
from breakeven.output.page.style import Style
from breakeven.placement.sizes import Crossover
from breakeven.placement.survey import Series, Survey
from breakeven.results.conditions import contenders
from breakeven.results.ranking import deciding_scopes
from breakeven.results.row import Row, grouped, label, seconds

MAX_NAMED_SIZES = 10
# The names of two sizes overlap if they are closer than this share of the axis.
MIN_NAME_GAP = 0.06
CPU_COPY = "On a CPU this is a copy within memory, and small ones stay in the cache."


def _valid(survey: Survey) -> list[Row]:
    """Return the rows of single operations that can win, without those that only serve an experiment."""
    return [
        x for x in contenders(survey.rows) if x.can_win and x.repeat == 1 and x.workload not in survey.probes
    ]


def _in_deciding_scope(rows: list[Row]) -> list[Row]:
    """Keep each target's rows of its most complete scope."""
    scopes = deciding_scopes((row.target, row.scope) for row in rows)
    return [row for row in rows if row.scope == scopes[row.target]]


def provenance(rows: Iterable[Row]) -> str:
    """Return a caution if any of the rows is estimated or published, and otherwise an empty string."""
    sources = sorted({row.source for row in rows} & {"estimated", "published"})
    return f"These times are {' and '.join(sources)}, not measured by breakeven." if sources else ""


def _lines(rows: list[Row], styles: dict[str, Style]) -> Iterator[tuple[str, Style, str, list[Row]]]:
    """Yield the label, the style, the dash pattern and the rows in order of size, for each line of a plot."""
    is_mixed, drawn = len({row.scope for row in rows}) > 1, defaultdict[str, int](int)
    by_label = grouped(rows, lambda row: f"{label(row)} ({row.scope})" if is_mixed else label(row))
    order = list(styles)
    for legend in sorted(by_label, key=lambda name: (order.index(by_label[name][0].target), name)):
        target, points = by_label[legend][0].target, sorted(by_label[legend], key=lambda row: row.size)
        yield legend, styles[target], DASHES[drawn[target] % len(DASHES)], points
        drawn[target] += 1


def _positions(rows: list[Row]) -> dict[str, float]:
    """Return each shape's position on the axis: its size, or its rank if the names would overlap."""
    sizes = {row.shape: float(row.size) for row in sorted(rows, key=lambda row: (row.size, row.shape))}
    gaps = [math.log(b / a) for a, b in itertools.pairwise(sizes.values())]
    if 1 < len(sizes) <= MAX_NAMED_SIZES and min(gaps) <= MIN_NAME_GAP * sum(gaps):
        return {shape: 10.0**rank for rank, shape in enumerate(sizes)}
    return sizes


def _mark_crossovers(canvas: Canvas, crossovers: Iterable[Crossover], at: dict[str, float]) -> None:
    """Mark the first size from which a target always beats the CPU, and the first from which one beats all.

    The page's verdicts list the other crossovers.
    """
    inside = [(at[x.first], x) for x in crossovers if x.first in at and at[x.first] > min(at.values())]
    earliest = {each.against: (x, each) for x, each in sorted(inside, key=lambda pair: -pair[0])}
    for line, (x, each) in enumerate(earliest.values()):
        if each.low in at and each.high in at:
            canvas.axes.axvspan(at[each.low], at[each.high], color=INK, alpha=0.07, linewidth=0)
        canvas.mark(matchup(each) if each.high else f"{matchup(each)} (unclear)", x, line)


def _size_ticks(canvas: Canvas, at: dict[str, float]) -> None:
    if len(at) > MAX_NAMED_SIZES:
        log_ticks(canvas.axes.xaxis, "{:.0e}".format)
        canvas.axes.set_xlabel("the product of the shape's sizes")
    else:
        canvas.axes.minorticks_off()
        canvas.axes.set_xticks(list(at.values()), list(at), rotation=28, ha="right", fontsize=8)


def time_against_size(survey: Survey, styles: dict[str, Style]) -> Iterator[Plot]:
    """Yield a plot for each workload, series and dtype, except for the transfers."""
    computing = [row for row in _valid(survey) if not row.workload.startswith("transfer.")]
    crossovers = {sweep.name: sweep.crossovers() for sweep in survey.sweeps}
    for key, members in grouped(computing, lambda row: Series.of(row)[:3]).items():
        name, rows, canvas = ", ".join(filter(None, key)), _in_deciding_scope(members), Canvas()
        at = _positions(rows)
        for legend, style, dash, points in _lines(rows, styles):
            x, y = [at[row.shape] for row in points], list(map(seconds, points))
            canvas.line(legend, style, x, y, linestyle=dash)
            if len(points) <= MAX_JOINED_POINTS:
                low = [row.ci_low_s or seconds(row) for row in points]
                high = [row.ci_high_s or seconds(row) for row in points]
                canvas.axes.vlines(x, low, high, color=style.colour, linewidth=1)
        _mark_crossovers(canvas, crossovers.get(name, []), at)
        _size_ticks(canvas, at)
        log_ticks(canvas.axes.yaxis, format_seconds)
        canvas.axes.set_ylabel(" or ".join(sorted({row.scope for row in rows})) + " time")
        yield canvas.plot(name, provenance(rows))


def _in_one_dtype(rows: list[Row]) -> list[Row]:
    """Keep the rows of one dtype, float32 if possible. The others only repeat the same byte counts."""
    by_dtype = grouped(rows, lambda row: row.dtype)
    return by_dtype.get("float32") or by_dtype[rows[0].dtype]


def _rates_against_size(rows: list[Row], styles: dict[str, Style], rate: Callable[[Row], float]) -> Canvas:
    canvas = Canvas()
    for legend, style, dash, points in _lines(rows, styles):
        x = [row.size_bytes for row in points]
        canvas.line(legend, style, x, list(map(rate, points)), linestyle=dash)
        low = [rate(row) * seconds(row) / (row.ci_high_s or seconds(row)) for row in points]
        high = [rate(row) * seconds(row) / (row.ci_low_s or seconds(row)) for row in points]
        canvas.axes.vlines(x, low, high, color=style.colour, linewidth=1)
    canvas.axes.set_xscale("log", base=32)
    log_ticks(canvas.axes.xaxis, format_bytes)
    log_ticks(canvas.axes.yaxis, lambda each: format_rate(each, "B"))
    return canvas


def bandwidth(survey: Survey, styles: dict[str, Style]) -> Iterator[Plot]:
    """Yield a plot of bandwidth against size for each kind of transfer."""
    # A `request` is a round trip, not one copy. Copies between ranks are plotted with the collectives.
    transfers = (row for row in _valid(survey) if row.workload.startswith("transfer."))
    copies = [row for row in transfers if row.scope not in ("cold", "request") and not row.busbw]
    for name, members in sorted(grouped(copies, lambda row: row.workload).items()):
        rows = _in_deciding_scope(_in_one_dtype(members))
        canvas = _rates_against_size(rows, styles, lambda row: row.size_bytes / seconds(row))
        canvas.axes.set(xlabel="size of the copy", ylabel="bytes delivered")
        remark = CPU_COPY if any(row.on_cpu for row in rows) else ""
        yield canvas.plot(name, f"{remark} {provenance(rows)}")


def slowest_pairs(rows: list[Row]) -> list[Row]:
    """Keep one row per line and size: that of the slowest pair of ranks."""
    unpaired = [row._replace(params=re.sub(r"(peer|rank)=\d+;", "", row.params)) for row in rows]
    return [max(pairs, key=seconds) for pairs in grouped(unpaired, lambda x: (label(x), x.size)).values()]


def bus_bandwidth(survey: Survey, styles: dict[str, Style]) -> Iterator[Plot]:
    """Yield a plot of bus bandwidth against size for each collective and repeat count."""
    collectives = [row for row in survey.rows if row.busbw and row.can_win]
    for (name, repeat), members in grouped(collectives, lambda row: (row.workload, row.repeat)).items():
        rows = _in_one_dtype(members)
        canvas = _rates_against_size(slowest_pairs(rows), styles, lambda row: row.busbw or 0)
        canvas.axes.set(xlabel="size", ylabel="bus bandwidth")
        remark = "The slowest pair at each size." if "peer=" in rows[0].params else ""
        title = f"{name}, {repeat} in a row" if repeat > 1 else name
        yield canvas.plot(title, f"{remark} {provenance(rows)}")


def error_against_speed(survey: Survey, styles: dict[str, Style]) -> Iterator[Plot]:
    """Yield a plot for each workload that ran in several dtypes, or for the first workload if none did.

    It shows the largest of the shapes that have the most dtypes.
    """
    checked = [row for row in _valid(survey) if row.error and math.isfinite(row.error)]
    cases = []
    for name, members in grouped(checked, lambda row: row.workload).items():
        if not getattr(workloads.installed().get(name), "is_copy", False):
            by_shape = grouped(members, lambda row: row.shape).values()
            cases.append(max(by_shape, key=lambda rows: (len({row.dtype for row in rows}), rows[0].size)))
    for case in [rows for rows in cases if len({row.dtype for row in rows}) > 1] or cases[:1]:
        rows, canvas = _in_deciding_scope(case), Canvas()
        for legend, style, _, points in _lines(rows, styles):
            points.sort(key=lambda row: row.error or 0)
            errors = [row.error or 0 for row in points]
            canvas.line(legend, style, errors, list(map(seconds, points)), linestyle=":")
        canvas.axes.margins(0.12, 0.2)
        by_error = sorted(grouped(rows, lambda row: row.dtype).values(), key=lambda each: each[0].error or 0)
        for line, members in enumerate(by_error):
            canvas.mark(members[0].dtype, max(row.error or 0 for row in members), line % 3)
        log_ticks(canvas.axes.xaxis, "{:.0e}".format)
        log_ticks(canvas.axes.yaxis, format_seconds)
        scopes = " or ".join(sorted({row.scope for row in rows}))
        canvas.axes.set(xlabel="error against FP64", ylabel=f"{scopes} time")
        yield canvas.plot(f"{rows[0].workload} {rows[0].shape}", provenance(rows))
