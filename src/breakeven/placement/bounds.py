"""What holds an operation back on a target, and what would help."""

from breakeven.costmodel.index import ResultIndex
from breakeven.placement.cost import Cost, Parts

REMEDIES = {
    "transfer": "keep the data on the device between operations",
    "launch": "batch or fuse operations, so that each launch does more",
    "memory": "fuse operations, reuse outputs or use a narrower dtype, so that fewer bytes move",
    "compute": "only a lower precision or more arithmetic units will help",
    "work": "cut its arithmetic or its bytes: with no count of FLOPs, the rows do not say which",
}


def bound(index: ResultIndex, cost: Cost, parts: Parts) -> tuple[str, float]:
    """A key of REMEDIES, and its share of the time."""
    profile, shape = cost.profile, cost.shape
    intensity = profile.workload.flops(shape) / profile.workload.bytes_moved(shape, profile.dtype)
    roofline, footprint = (
        index.rooflines[profile.location.device],
        profile.workload.footprint(shape, profile.dtype),
    )
    is_dense = roofline.is_compute_bound(profile.dtype.name, intensity, footprint)
    seconds = dict.fromkeys(REMEDIES, 0.0) | {"transfer": parts.upload + parts.download}
    seconds["launch"] += parts.launch or 0
    is_uncounted = not intensity and not profile.workload.implementations
    seconds["work" if is_uncounted else "compute" if is_dense else "memory"] += parts.compute
    seconds["transfer" if profile.is_accelerator else "memory"] += parts.other
    name = max(seconds, key=lambda each: seconds[each])
    return name, seconds[name] / parts.seconds
