"""These findings say what is saved by running many operations as one program."""

from breakeven.core.units import format_bytes, format_seconds
from breakeven.experiments.definitions import FUSED_WORKLOADS, FUSIONS
from breakeven.findings import charts
from breakeven.findings.charts import BYTE_RATE, TIME, Axis, Chart, Finding
from breakeven.findings.device_rows import DeviceRows, bytes_moved, fastest, largest_case, shape
from breakeven.findings.phrases import listed, speed
from breakeven.results.row import Row, seconds

LAUNCH_LABELS = {"default": "eager", "graph": "one CUDA graph", "compiled": "one compiled program"}
EXTRA_MEMORY = Axis("extra memory", format_bytes, base=32)


def _impl(row: Row) -> str:
    return row.impl


def _can_compare(rows: list[Row], baseline: str, *others: str) -> bool:
    """Return whether the rows include the baseline implementation and at least one of the others."""
    impls = set(map(_impl, rows))
    return baseline in impls and not impls.isdisjoint(others)


def fusion(device: DeviceRows) -> Finding | None:
    """Compare each workload's compiled and hand-written implementations with its unfused one."""
    parts, plots = [], []
    for name in FUSED_WORKLOADS:
        if rows := largest_case(device.resident(name), lambda case: _can_compare(case, *FUSIONS)):
            best = fastest(rows, _impl)
            unfused = best["unfused"]
            gains = (f"{impl} is {speed(best[impl], unfused)}" for impl in FUSIONS[1:] if impl in best)
            parts.append(f"{name.rpartition('.')[2]} {listed(gains)}")
            chart = charts.by_name(rows[0].case, rows, _impl, FUSIONS, BYTE_RATE, charts.rate(bytes_moved))
            plots.append(chart)
    return Finding(f"Against the fastest unfused form, {'; '.join(parts)}.", plots) if parts else None


def _tokens(row: Row) -> int:
    return shape(row)[1]


def attention(device: DeviceRows) -> Finding | None:
    """Compare the time and the peak memory of fused attention with those of unfused attention."""
    all_rows = [row for row in device.resident("attention") if row.impl in ("unfused", "fused")]
    if not (rows := largest_case(all_rows, lambda case: _can_compare(case, "unfused", "fused"))):
        return None
    fused, unfused = (fastest(rows, _impl)[impl] for impl in ("fused", "unfused"))
    heads, tokens, width = shape(fused)
    series = [row for row in all_rows if row.dtype == fused.dtype and shape(row)[::2] == (heads, width)]
    title, axis = f"{heads} heads of {width}, {fused.dtype}", Axis("tokens", base=4)
    plots = [Chart(title, axis, TIME, charts.lines(series, _tokens, detail=_impl))]
    if with_memory := [row for row in series if row.peak_bytes]:
        curves = charts.lines(with_memory, _tokens, lambda row, time: row.peak_bytes or 0, _impl)
        plots.append(Chart(f"{title}: peak memory", axis, EXTRA_MEMORY, curves))
    memory = ""
    if fused.peak_bytes is not None and unfused.peak_bytes is not None:
        fused_bytes, unfused_bytes = format_bytes(fused.peak_bytes), format_bytes(unfused.peak_bytes)
        memory = f", and takes {fused_bytes} of extra memory in place of {unfused_bytes}"
    return Finding(
        f"At {tokens} tokens in {fused.dtype}, fused attention against writing the scores out is "
        f"{speed(fused, unfused)}{memory}.",
        plots,
    )


def launches(device: DeviceRows) -> Finding | None:
    """Compare a sequence of eager operations with one CUDA graph and with one compiled program."""
    rows = largest_case(device.resident("sequence"), lambda case: _can_compare(case, *LAUNCH_LABELS))
    if not rows:
        return None
    best = fastest(rows, _impl)
    eager, count = best["default"], 2 * shape(rows[0])[1]
    gains = (f"{LAUNCH_LABELS[x]} is {speed(best[x], eager)}" for x in ("graph", "compiled") if x in best)
    chart = charts.by_name(eager.case, rows, lambda x: LAUNCH_LABELS.get(x.impl, ""), LAUNCH_LABELS.values())
    return Finding(
        f"{count} eager operations on {shape(eager)[0]} elements take "
        f"{format_seconds(seconds(eager) / count)} each at best ({eager.target}), and against that "
        f"{listed(gains)}.",
        [chart],
    )
