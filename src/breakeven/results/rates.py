"""Compute rates from a row's counts and its time. The result file stores only a collective's rates."""

from breakeven import workloads
from breakeven.core.cases import parse_shape
from breakeven.core.dtypes import parse_dtype
from breakeven.core.host import CACHE_MULTIPLE, LARGE_CACHE_BYTES
from breakeven.results.row import Row
from breakeven.workloads.collective import CollectiveWorkload

# Above this many FLOPs per byte, arithmetic is the rate of interest.
COMPUTE_BOUND = 4


def counts(row: Row) -> tuple[int, int]:
    """Return the FLOPs and bytes of one operation, from the row or else its workload. Unknown ones are 0."""
    is_stated = row.bytes and row.flops is not None
    workload = None if is_stated else workloads.counted().get(row.workload)
    if not (workload and workload.takes(shape := parse_shape(row.shape))):
        return row.flops or 0, row.bytes or 0
    flops = row.flops or workload.flops(shape)
    return flops, row.bytes or workload.bytes_moved(shape, parse_dtype(row.dtype))


def _per_second(count: int | None, row: Row) -> float | None:
    return count * row.repeat / row.median_s if count and row.median_s and row.can_win else None


def flops_per_second(row: Row) -> float | None:
    return _per_second(counts(row)[0], row)


def bytes_per_second(row: Row) -> float | None:
    return _per_second(counts(row)[1], row)


def cache_bytes(row: Row) -> int:
    return row.device_cache_bytes or LARGE_CACHE_BYTES


def footprint(row: Row) -> int:
    """Return the bytes of the row's inputs and output, however often each of them is read or written."""
    return (row.bytes_in or 0) + (row.bytes_out or 0) or counts(row)[1]


def is_past_cache(row: Row) -> bool:
    """Return whether the row's data is so large that its bytes per second count as memory bandwidth."""
    return footprint(row) >= CACHE_MULTIPLE * cache_bytes(row)


def with_bandwidths(row: Row) -> Row:
    """Fill in a collective's `algbw` and `busbw` from its size, ranks and time. Leave other rows alone."""
    workload = workloads.installed().get(row.workload) if "ranks=" in row.params else None
    if not (isinstance(workload, CollectiveWorkload) and row.axes.count("ranks")):
        return row
    rate = _per_second(row.size_bytes, row)
    return row._replace(algbw=rate, busbw=rate and rate * workload.bus_share(row.axes.count("ranks")))
