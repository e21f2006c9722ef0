"""What is saved by making one program of many operations."""

from breakeven.core.units import format_bytes, format_seconds
from breakeven.experiments.charts import BYTE_RATE, TIME, Axis, Chart, Finding, by_name, lines, rate
from breakeven.experiments.definitions import FUSED_WORKLOADS, FUSIONS
from breakeven.experiments.device_rows import DeviceRows, fastest, largest_case, listed, moved, shape, speed
from breakeven.results.row import Row, seconds

LAUNCHING = {"default": "eager", "graph": "one CUDA graph", "compiled": "one compiled program"}


def _impl(row: Row) -> str:
    return row.impl


def _has(rows: list[Row], first: str, *others: str) -> bool:
    """Whether the first implementation is there, and one to compare it with."""
    impls = set(map(_impl, rows))
    return first in impls and not impls.isdisjoint(others)


def fusion(evidence: DeviceRows) -> Finding | None:
    parts, charts = [], []
    for name in FUSED_WORKLOADS:
        if rows := largest_case(evidence.on_host_clock(name), lambda own: _has(own, *FUSIONS)):
            best = fastest(rows, _impl)
            gains = (
                f"{impl} is {speed(best[impl], best['unfused'])}" for impl in FUSIONS[1:] if impl in best
            )
            parts.append(f"{name.rpartition('.')[2]} {listed(gains)}")
            charts.append(by_name(rows[0].case, rows, _impl, FUSIONS, BYTE_RATE, rate(moved)))
    return Finding(f"Against the fastest unfused form, {'; '.join(parts)}.", charts) if parts else None


def attention(evidence: DeviceRows) -> Finding | None:
    every = [row for row in evidence.on_host_clock("attention") if row.impl in ("unfused", "fused")]
    if not (rows := largest_case(every, lambda own: _has(own, "unfused", "fused"))):
        return None
    fused, unfused = (fastest(rows, _impl)[impl] for impl in ("fused", "unfused"))
    heads, tokens, width = shape(fused)
    series = [row for row in every if row.dtype == fused.dtype and shape(row)[::2] == (heads, width)]
    title, axis = f"{heads} heads of {width}, {fused.dtype}", Axis("tokens", base=4)
    charts = [Chart(title, axis, TIME, lines(series, lambda row: shape(row)[1], detail=_impl))]
    if weighed := [row for row in series if row.peak_bytes]:
        curves = lines(weighed, lambda row: shape(row)[1], lambda row, time: row.peak_bytes or 0, _impl)
        charts.append(
            Chart(f"{title}: peak memory", axis, Axis("extra memory", format_bytes, base=32), curves)
        )
    memory = ""
    if fused.peak_bytes is not None and unfused.peak_bytes is not None:
        taken, spared = format_bytes(fused.peak_bytes), format_bytes(unfused.peak_bytes)
        memory = f", and takes {taken} of extra memory in place of {spared}"
    return Finding(
        f"At {tokens} tokens in {fused.dtype}, fused attention against writing the scores out is "
        f"{speed(fused, unfused)}{memory}.",
        charts,
    )


def launches(evidence: DeviceRows) -> Finding | None:
    if not (rows := largest_case(evidence.on_host_clock("sequence"), lambda own: _has(own, *LAUNCHING))):
        return None
    best = fastest(rows, _impl)
    eager, count = best["default"], 2 * shape(rows[0])[1]
    gains = (f"{LAUNCHING[x]} is {speed(best[x], eager)}" for x in ("graph", "compiled") if x in best)
    return Finding(
        f"{count} eager operations on {shape(eager)[0]} elements take "
        f"{format_seconds(seconds(eager) / count)} each at best ({eager.target}), and against that "
        f"{listed(gains)}.",
        [by_name(eager.case, rows, lambda row: LAUNCHING.get(row.impl, ""), LAUNCHING.values())],
    )
