"""The plots that show rows as they are: time against size, bandwidth, and error against speed."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from breakeven import workloads
from breakeven.core.units import format_bytes, format_rate, format_seconds
from breakeven.output.decisions import RIVALS
from breakeven.output.page.canvas import INK, MAX_JOINED, Canvas, Plot, log_ticks
from breakeven.output.page.style import Style
from breakeven.placement.sizes import Crossover
from breakeven.placement.survey import Series, Survey
from breakeven.results.ranking import deciding_scopes
from breakeven.results.row import Row, grouped, label, seconds

DASHES = ("-", "--", ":", "-.")
MAX_NAMED_SIZES = 10
# Of the axis: names nearer than this overlap.
CROWDED = 0.06


def _valid(machine: Survey) -> list[Row]:
    return [
        row for row in machine.rows if row.can_win and row.repeat == 1 and row.workload not in machine.probes
    ]


def _in_deciding_scope(rows: list[Row]) -> list[Row]:
    """Keep each target's rows of its most complete scope."""
    scopes = deciding_scopes((row.target, row.scope) for row in rows)
    return [row for row in rows if row.scope == scopes[row.target]]


def provenance(rows: Iterable[Row]) -> str:
    sources = sorted({row.source for row in rows} & {"estimated", "published"})
    return f"These times are {' and '.join(sources)}, not measured by breakeven." if sources else ""


def _lines(rows: list[Row], styles: dict[str, Style]) -> Iterator[tuple[str, Style, str, list[Row]]]:
    """A label, a style, a dash and rows by size, for each contender."""
    is_mixed, drawn = len({row.scope for row in rows}) > 1, defaultdict[str, int](int)
    by_label = grouped(rows, lambda row: label(row) + f" ({row.scope})" * is_mixed)
    order = list(styles)
    for legend, own in sorted(by_label.items(), key=lambda pair: (order.index(pair[1][0].target), pair[0])):
        target = own[0].target
        yield legend, styles[target], DASHES[drawn[target] % len(DASHES)], sorted(own, key=lambda x: x.size)
        drawn[target] += 1


def _positions(rows: list[Row]) -> dict[str, float]:
    """Each shape's place on the axis: its size, or its rank where the names would collide."""
    sizes = {row.shape: float(row.size) for row in sorted(rows, key=lambda row: (row.size, row.shape))}
    gaps = [math.log(b / a) for a, b in itertools.pairwise(sizes.values())]
    if 1 < len(sizes) <= MAX_NAMED_SIZES and min(gaps) <= CROWDED * sum(gaps):
        return {shape: 10.0**rank for rank, shape in enumerate(sizes)}
    return sizes


def _mark_crossovers(canvas: Canvas, crossovers: Iterable[Crossover], at: dict[str, float]) -> None:
    """The first accelerator to beat the CPU, and the final winner. The verdicts list the rest."""
    inside = [(at[x.first], x) for x in crossovers if x.first in at and at[x.first] > min(at.values())]
    earliest = {each.against: (x, each) for x, each in sorted(inside, key=lambda pair: -pair[0])}
    for line, (x, each) in enumerate(earliest.values()):
        if each.low in at and each.high in at:
            canvas.axes.axvspan(at[each.low], at[each.high], color=INK, alpha=0.07, linewidth=0)
        canvas.mark(f"{each.target} over {RIVALS[each.against]}" + " (unclear)" * (not each.high), x, line)


def _size_ticks(canvas: Canvas, at: dict[str, float]) -> None:
    if len(at) > MAX_NAMED_SIZES:
        log_ticks(canvas.axes.xaxis, "{:.0e}".format)
        canvas.axes.set_xlabel("the product of the shape's sizes")
    else:
        canvas.axes.minorticks_off()
        canvas.axes.set_xticks(list(at.values()), list(at), rotation=28, ha="right", fontsize=8)


def time_against_size(machine: Survey, styles: dict[str, Style]) -> Iterator[Plot]:
    computing = [row for row in _valid(machine) if not row.workload.startswith("transfer.")]
    crossovers = {sweep.name: sweep.crossovers() for sweep in machine.sweeps}
    for key, members in grouped(computing, lambda row: Series.of(row)[:3]).items():
        name, rows, canvas = ", ".join(filter(None, key)), _in_deciding_scope(members), Canvas()
        at = _positions(rows)
        for legend, style, dash, own in _lines(rows, styles):
            x, y = [at[row.shape] for row in own], list(map(seconds, own))
            canvas.line(legend, style, x, y, linestyle=dash)
            if len(own) <= MAX_JOINED:
                low, high = zip(
                    *((x.ci_low_s or seconds(x), x.ci_high_s or seconds(x)) for x in own), strict=True
                )
                canvas.axes.vlines(x, low, high, color=style.colour, linewidth=1)
        _mark_crossovers(canvas, crossovers.get(name, []), at)
        _size_ticks(canvas, at)
        log_ticks(canvas.axes.yaxis, format_seconds)
        canvas.axes.set_ylabel(" or ".join(sorted({row.scope for row in rows})) + " time")
        yield canvas.plot(name, provenance(rows))


def _in_one_dtype(rows: list[Row]) -> list[Row]:
    """The others only repeat the same byte counts."""
    by_dtype = grouped(rows, lambda row: row.dtype)
    return by_dtype.get("float32") or by_dtype[rows[0].dtype]


def _rates_against_size(rows: list[Row], styles: dict[str, Style], rate: Callable[[Row], float]) -> Canvas:
    canvas = Canvas()
    for legend, style, dash, own in _lines(rows, styles):
        x = [row.size_bytes for row in own]
        canvas.line(legend, style, x, list(map(rate, own)), linestyle=dash)
        low = [rate(row) * seconds(row) / (row.ci_high_s or seconds(row)) for row in own]
        high = [rate(row) * seconds(row) / (row.ci_low_s or seconds(row)) for row in own]
        canvas.axes.vlines(x, low, high, color=style.colour, linewidth=1)
    canvas.axes.set_xscale("log", base=32)
    log_ticks(canvas.axes.xaxis, format_bytes)
    log_ticks(canvas.axes.yaxis, lambda each: format_rate(each, "B"))
    return canvas


def bandwidth(machine: Survey, styles: dict[str, Style]) -> Iterator[Plot]:
    # `request` is a round trip, and copies between ranks stand with the collectives.
    copies = [
        row
        for row in _valid(machine)
        if row.workload.startswith("transfer.") and row.scope not in ("cold", "request") and not row.busbw
    ]
    for name, members in sorted(grouped(copies, lambda row: row.workload).items()):
        rows = _in_deciding_scope(_in_one_dtype(members))
        canvas = _rates_against_size(rows, styles, lambda row: row.size_bytes / seconds(row))
        canvas.axes.set(xlabel="size of the copy", ylabel="bytes delivered")
        on_cpu = any(row.on_cpu for row in rows)
        remark = "On a CPU this is a copy within memory, and small ones stay in the cache." * on_cpu
        yield canvas.plot(name, f"{remark} {provenance(rows)}")


def slowest_pairs(rows: list[Row]) -> list[Row]:
    """One row for each contender and size, whichever two ranks it is of."""
    unpaired = [row._replace(params=re.sub(r"(peer|rank)=\d+;", "", row.params)) for row in rows]
    return [max(own, key=seconds) for own in grouped(unpaired, lambda x: (label(x), x.size)).values()]


def bus_bandwidth(machine: Survey, styles: dict[str, Style]) -> Iterator[Plot]:
    joint = [row for row in machine.rows if row.busbw and row.can_win]
    for (name, repeat), members in grouped(joint, lambda row: (row.workload, row.repeat)).items():
        rows = _in_one_dtype(members)
        canvas = _rates_against_size(slowest_pairs(rows), styles, lambda row: row.busbw or 0)
        canvas.axes.set(xlabel="size", ylabel="bus bandwidth")
        remark = "The slowest pair at each size." * ("peer=" in rows[0].params)
        yield canvas.plot(name + f", {repeat} in a row" * (repeat > 1), f"{remark} {provenance(rows)}")


def error_against_speed(machine: Survey, styles: dict[str, Style]) -> Iterator[Plot]:
    """For each workload that ran in several dtypes, at the largest shape that has the most of them."""
    checked = [row for row in _valid(machine) if row.error and math.isfinite(row.error)]
    cases = [
        max(
            grouped(own, lambda row: row.shape).values(),
            key=lambda rows: (len({row.dtype for row in rows}), rows[0].size),
        )
        for name, own in grouped(checked, lambda row: row.workload).items()
        if not getattr(workloads.installed().get(name), "is_copy", False)
    ]
    for case in [rows for rows in cases if len({row.dtype for row in rows}) > 1] or cases[:1]:
        rows, canvas = _in_deciding_scope(case), Canvas()
        for legend, style, _, own in _lines(rows, styles):
            own.sort(key=lambda row: row.error or 0)
            canvas.line(legend, style, [x.error or 0 for x in own], list(map(seconds, own)), linestyle=":")
        canvas.axes.margins(0.12, 0.2)
        by_error = sorted(grouped(rows, lambda row: row.dtype).values(), key=lambda own: own[0].error or 0)
        for line, own in enumerate(by_error):
            canvas.mark(own[0].dtype, max(row.error or 0 for row in own), line % 3)
        log_ticks(canvas.axes.xaxis, "{:.0e}".format)
        log_ticks(canvas.axes.yaxis, format_seconds)
        scopes = " or ".join(sorted({row.scope for row in rows}))
        canvas.axes.set(xlabel="error against FP64", ylabel=f"{scopes} time")
        yield canvas.plot(f"{rows[0].workload} {rows[0].shape}", provenance(rows))
