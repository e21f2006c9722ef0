"""The roofline, and how much of the device it takes to reach it."""

from collections.abc import Iterator

from breakeven.core.dtypes import DTYPES
from breakeven.core.units import format_rate, format_share, three_digits
from breakeven.costmodel.roofline import MEMORY, Roof, Roofline, intensity
from breakeven.experiments.charts import (
    BYTE_RATE,
    FLOP_RATE,
    FOOTPRINT,
    Axis,
    Chart,
    Finding,
    Line,
    Point,
    lines,
    rate,
)
from breakeven.experiments.device_rows import DeviceRows, fastest, flops, listed, moved, shape, speed
from breakeven.results import rates
from breakeven.results.row import Row, grouped, label, seconds

# Of the best rate, from which a device counts as full.
FULL = 0.9
SCALED = ("peak.fma", "gemm", "elementwise.triad")


def _roof_chart(roofs: Roofline, dtype: str) -> Chart:
    peak = roofs.peaks[dtype].rate
    cases = [row for row in roofs.rows if row.dtype == dtype and flops(row) and row.repeat == 1]
    best = fastest(cases, lambda row: (row.case, row.target)).values()
    dots = [
        Line(target, target, [Point(intensity(x) or 0, *[flops(x) / seconds(x)] * 3) for x in own], False)
        for target, own in grouped(best, lambda row: row.target).items()
    ]
    places = [each.x for line in dots for each in line.points]
    left, right = min(*places, 0.1), max(*places, 2 * (roofs.ridge(dtype) or 1))
    guides = [
        Line(
            name,
            None,
            [Point(x, *[min(peak, x * roof.rate)] * 3) for x in sorted([left, peak / roof.rate, right])],
        )
        for name, roof in roofs.bandwidths.items()
    ]
    marks = [("ridge", roofs.ridge(dtype) or 1)]
    return Chart(f"Roofline, {dtype}", Axis("FLOPs a byte"), FLOP_RATE, guides + dots, marks)


def _roof_table(roofs: Roofline) -> Iterator[tuple[str, ...]]:
    def source(roof: Roof) -> str:
        return f"{roof.row.workload} {roof.row.shape} on {label(roof.row)}"

    yield "Roof", "Rate", "Ridge", "Reached by"
    for name in (dtype.name for dtype in DTYPES if dtype.name in roofs.peaks):
        ridge = f"{three_digits(roofs.ridge(name) or 0)} FLOP/B"
        yield name, format_rate(roofs.peaks[name].rate, "FLOP"), ridge, source(roofs.peaks[name])
    for name, roof in roofs.bandwidths.items():
        yield name, format_rate(roof.rate, "B"), "", source(roof)


def roofline(evidence: DeviceRows) -> Finding | None:
    roofs = Roofline(evidence.rows)
    dtype = "float32" if "float32" in roofs.peaks else min(roofs.peaks, default="")
    if not (ridge := roofs.ridge(dtype)):
        return None
    charts = [_roof_chart(roofs, dtype)]
    if reads := evidence.of("peak.read"):
        curves = lines(reads, rates.footprint, rate(moved), lambda row: row.impl * (row.impl != "default"))
        marks = [(level.name, level.total) for level in roofs.levels]
        charts.append(Chart("Reading", FOOTPRINT, BYTE_RATE._replace(label="bytes read"), curves, marks))
    peak = roofs.peaks[dtype]
    below_peak = "" if evidence.of("peak.fma") else " in a GEMM, which may be short of the peak,"
    return Finding(
        f"{dtype} reached {format_rate(peak.rate, 'FLOP')}{below_peak} and memory "
        f"{format_rate(roofs.bandwidths[MEMORY].rate, 'B')}, so work from memory needs {three_digits(ridge)} "
        "FLOPs a byte before arithmetic is the limit.",
        charts,
        list(_roof_table(roofs)),
    )


def _resident_threads(evidence: DeviceRows) -> Finding | None:
    series = grouped(evidence.of("peak.fma"), lambda row: (row.dtype, shape(row)[1])).values()
    rows: list[Row] = max(series, key=len, default=[])
    rates_at = {lanes: flops(x) / seconds(x) for lanes, x in fastest(rows, lambda row: shape(row)[0]).items()}
    if len(rates_at) < 3:
        return None
    best, fewest = max(rates_at.values()), min(rates_at)
    full = min(lanes for lanes, each in rates_at.items() if each >= FULL * best)
    verdict = (
        f"Throughput is still rising at {full:,} threads, with {format_rate(best, 'FLOP')}"
        if full == max(rates_at)
        else f"It takes {full:,} threads to reach {FULL:.0%} of {format_rate(best, 'FLOP')}"
    )
    curves = lines(rows, lambda row: shape(row)[0], rate(flops))
    return Finding(
        f"{verdict}, and {fewest:,} reach {format_share(rates_at[fewest] / best)}.",
        [Chart(f"peak.fma, {rows[0].dtype}", Axis("threads", base=16), FLOP_RATE, curves)],
    )


def _shares_cores(row: Row) -> bool:
    return 0 < row.param("cores") < row.param("threads")


def _cores(evidence: DeviceRows) -> Finding | None:
    gains, sharing, charts, steps = [], [], [], set()
    for name in SCALED:
        cases = grouped(evidence.on_host_clock(name, with_pools=True), lambda row: row.case).values()
        rows: list[Row] = max(cases, key=len, default=[])
        apart = fastest((row for row in rows if not _shares_cores(row)), lambda row: row.param("threads"))
        if len(apart) < 2:
            continue
        few, many = min(apart), max(apart)
        steps.add(f"{few} to {many} {'physical cores' if apart[many].param('cores') else 'threads'}")
        gains.append(f"{name} is {speed(apart[many], apart[few])}")
        shared = fastest(filter(_shares_cores, rows), lambda row: row.param("cores"))
        sharing += [f"{name} is {speed(shared[many], apart[many])}"] if many in shared else []
        axis, work = (BYTE_RATE, moved) if name == SCALED[-1] else (FLOP_RATE, flops)
        curves = lines(rows, lambda row: row.param("threads"), rate(work), lambda x: "SMT" * _shares_cores(x))
        charts.append(Chart(rows[0].case, Axis("threads", base=2), axis, curves))
    if len(steps) != 1:
        return None
    smt = f"with every SMT thread as well, {listed(sharing)}" if sharing else "no SMT threads were measured"
    return Finding(f"From {steps.pop()}, {listed(gains)}; {smt}.", charts)


def scaling(evidence: DeviceRows) -> Finding | None:
    return _cores(evidence) if evidence.is_cpu else _resident_threads(evidence)
