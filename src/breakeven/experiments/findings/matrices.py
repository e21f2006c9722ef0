"""What a GEMM's dtype, shape and batch do to its speed."""

from breakeven.core.dtypes import DTYPES, parse_dtype
from breakeven.core.units import format_bytes, format_rate, three_digits
from breakeven.experiments.charts import FLOP_RATE, TIME, Axis, Chart, Finding, by_name, lines, rate
from breakeven.experiments.definitions import BATCHES, GEMM_KERNELS, TILE_STEPS
from breakeven.experiments.device_rows import (
    DeviceRows,
    fastest,
    flops,
    largest_case,
    listed,
    moved,
    narrowest,
    shape,
    speed,
)
from breakeven.results import rates
from breakeven.results.row import Row, grouped, seconds

ACCEPTED_ERROR = 0.01
SMALLEST_TILE = 64
MIN_BATCHES = 4
# The largest batch over a batch of 1, in time, while the weights' bytes are all that counts.
BARELY_SLOWER = 1.25


def _is_vendor_s(row: Row) -> bool:
    return row.impl == "default"


def _sparsity(evidence: DeviceRows) -> tuple[list[str], list[Chart]]:
    impls = {"default": "dense", "compressed": "2:4 compressed"}
    if not (rows := largest_case(evidence.of("sparse"), lambda own: {x.impl for x in own} >= set(impls))):
        return [], []
    best = fastest(rows, lambda row: row.impl)
    said = (
        f"2:4 sparse {rows[0].dtype} weights against dense are {speed(best['compressed'], best['default'])}"
    )
    return [said], [by_name(rows[0].case, rows, lambda row: impls.get(row.impl, ""), impls.values())]


def precision(evidence: DeviceRows) -> Finding | None:
    checked = evidence.of("gemm", where=lambda row: _is_vendor_s(row) and row.error is not None)
    shapes = [
        own for own in grouped(checked, lambda x: x.shape).values() if "float32" in {x.dtype for x in own}
    ]
    rows: list[Row] = max(shapes, key=lambda own: (len({x.dtype for x in own}), own[0].size), default=[])
    best = fastest(rows, lambda row: row.dtype)
    if not (lower := [row for row in best.values() if row.dtype not in ("float64", "float32")]):
        return None
    parts: list[str] = []
    for side, is_accepted in (("within", True), ("beyond", False)):
        if own := [row for row in lower if ((row.error or 0) <= ACCEPTED_ERROR) == is_accepted]:
            row = min(own, key=seconds)
            limit = "it" if parts else f"an error of {ACCEPTED_ERROR:g}"
            parts.append(
                f"the fastest {side} {limit}, {row.dtype} ({row.error:.2g}), is {speed(row, best['float32'])}"
            )
    sparse, more = _sparsity(evidence)
    exact = [row for row in rows if row.error and row.dtype != "float64"]
    errors = Axis("error against FP64", "{:.0e}".format)
    charts = [
        by_name(f"gemm {rows[0].shape}", rows, lambda x: x.dtype, map(str, DTYPES), FLOP_RATE, rate(flops)),
        Chart(
            "Speed against error",
            errors,
            TIME,
            lines(exact, lambda x: x.error or 0),
            [("limit", ACCEPTED_ERROR)],
        ),
    ]
    said = "; ".join([", and ".join(parts), *sparse])
    return Finding(f"Of the lower precisions against float32 at {rows[0].shape}, {said}.", charts + more)


def _own_kernels(evidence: DeviceRows) -> tuple[list[str], list[Chart]]:
    if not (
        rows := largest_case(evidence.of("gemm"), lambda own: {x.impl for x in own} >= set(GEMM_KERNELS))
    ):
        return [], []
    best, names = (
        fastest(rows, lambda row: row.impl),
        {"naive": "naive", "tiled": "tiled", "default": "vendor"},
    )
    said = listed(f"the {impl} one is {speed(best[impl], best['default'])}" for impl in GEMM_KERNELS[:-1])
    chart = by_name(
        rows[0].case, rows, lambda x: names.get(x.impl, ""), names.values(), FLOP_RATE, rate(flops)
    )
    return [f"against the vendor's {rows[0].dtype} kernel, {said}"], [chart]


def tiles(evidence: DeviceRows) -> Finding | None:
    squares = evidence.of("gemm", where=lambda row: _is_vendor_s(row) and len(set(shape(row))) == 1)
    sides = {(row.dtype, shape(row)[0]) for row in squares}
    edges = {(dtype, x) for dtype, x in sides if x % SMALLEST_TILE == 0 and (dtype, x + 1) in sides}
    near = [row for row in squares if any((row.dtype, shape(row)[0] - step) in edges for step in TILE_STEPS)]
    if not near:
        return None
    rows = narrowest(near)
    best = fastest(rows, lambda row: shape(row)[0])
    steps = [
        f"{edge + 1} against {edge} is {speed(best[edge + 1], best[edge], flops)}"
        for edge in sorted(side for dtype, side in edges if dtype == rows[0].dtype)
    ]
    charts = [
        by_name(
            f"Square gemm, {dtype}",
            own,
            lambda row: str(shape(row)[0]),
            map(str, sorted(shape(row)[0] for row in own)),
            FLOP_RATE,
            rate(flops),
        )
        for dtype, own in grouped(near, lambda row: row.dtype).items()
    ]
    kernels, more = _own_kernels(evidence)
    said = "; ".join([listed(steps), *kernels])
    return Finding(f"For each FLOP of a square {rows[0].dtype} GEMM, a side of {said}.", charts + more)


def _weight_bytes(row: Row) -> int:
    return shape(row)[1] * shape(row)[2] * parse_dtype(row.dtype).itemsize


def _is_decoding(row: Row) -> bool:
    is_past_cache = _weight_bytes(row) >= rates.CACHE_MULTIPLE * rates.cache_bytes(row)
    return _is_vendor_s(row) and shape(row)[0] <= BATCHES[-1] and is_past_cache


def decoding(evidence: DeviceRows) -> Finding | None:
    series = [
        row
        for own in grouped(
            evidence.of("gemm", where=_is_decoding), lambda x: (x.dtype, shape(x)[1:])
        ).values()
        if 1 in (batches := {shape(row)[0] for row in own}) and len(batches) >= MIN_BATCHES
        for row in own
    ]
    if not series:
        return None
    rows = max(grouped(narrowest(series), lambda row: shape(row)[1:]).values(), key=len)
    best = fastest(rows, lambda row: shape(row)[0])
    most = max(best, key=lambda batch: batch / seconds(best[batch]))
    one_s, top_rate = seconds(best[1]), most / seconds(best[most])
    # Where the arithmetic, at its best pace, takes as long as reading the weights.
    turn = top_rate * one_s
    growth = seconds(best[max(best)]) / one_s
    has_turned = growth >= BARELY_SLOWER
    ending = "is memory-bound throughout"
    if has_turned:  # with no batch well past the turn, the arithmetic may be faster than it was seen to be
        ending = f"is compute-bound from a batch of about {turn:.0f}{' or more' * (growth < 2)}"
    curves = lines(rows, lambda row: shape(row)[0], rate(lambda row: shape(row)[0]))
    marks = [("compute-bound", turn)] * has_turned
    return Finding(
        f"Through {format_bytes(_weight_bytes(rows[0]))} of {rows[0].dtype} weights, a batch of 1 gives "
        f"{three_digits(1 / one_s)} tokens a second ({format_rate(moved(best[1]) / one_s, 'B')}) and "
        f"one of {most} gives {three_digits(top_rate)}; the work {ending}.",
        [Chart(f"One layer, {rows[0].dtype}", Axis("batch", base=4), Axis("tokens a second"), curves, marks)],
    )
