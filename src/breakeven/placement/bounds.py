"""What holds an operation back on a target, and what would help."""

from breakeven.costmodel.index import ResultIndex
from breakeven.costmodel.profile import Profile
from breakeven.placement.cost import Cost, Parts
from breakeven.results.rates import COMPUTE_BOUND, counts

REMEDIES = {
    "transfer": "keep the data on the device between operations",
    "launch": "batch or fuse operations, so that each launch does more",
    "memory": "fuse operations, reuse outputs or use a narrower dtype, so that fewer bytes move",
    "compute": "only a lower precision or more arithmetic units will help",
    "work": "cut its arithmetic or its bytes: with no count of FLOPs, the rows do not say which",
}
# FLOPs a byte, for a file that has no rows on both sides of the ridge.
USUAL_RIDGE = 10


def _ridge(index: ResultIndex, profile: Profile) -> float:
    """The target's best FLOP/s in this dtype, over its bytes a second at its largest streaming row."""
    peak, largest = 0.0, (0, 0.0)
    for row in index.rows:
        workload = index.known.get(row.workload)
        if row.target != profile.target or not (row.can_win and row.median_s and workload):
            continue
        if row.scope not in ("kernel", "resident") or not workload.stays_on_device:
            continue
        (flops, moved), per_second = counts(row), row.repeat / row.median_s
        if flops <= COMPUTE_BOUND * moved:
            largest = max(largest, (moved.bit_length(), moved * per_second))
        elif row.dtype == profile.dtype.name:
            peak = max(peak, flops * per_second)
    return max(COMPUTE_BOUND, peak / largest[1]) if peak and largest[1] else USUAL_RIDGE


def bound(index: ResultIndex, cost: Cost, parts: Parts) -> tuple[str, float]:
    """A key of REMEDIES, and its share of the time."""
    profile, shape = cost.profile, cost.shape
    intensity = profile.workload.flops(shape) / profile.workload.bytes_moved(shape, profile.dtype)
    is_dense = intensity > COMPUTE_BOUND and intensity >= _ridge(index, profile)
    seconds = dict.fromkeys(REMEDIES, 0.0) | {"transfer": parts.upload + parts.download}
    seconds["launch"] += parts.launch or 0
    is_uncounted = not intensity and not profile.workload.implementations
    seconds["work" if is_uncounted else "compute" if is_dense else "memory"] += parts.compute
    seconds["transfer" if profile.is_accelerator else "memory"] += parts.other
    name = max(seconds, key=lambda each: seconds[each])
    return name, seconds[name] / parts.seconds
