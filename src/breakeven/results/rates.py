"""Rates follow from a row's counts and its time, so the file does not store them."""

from breakeven import workloads
from breakeven.cases import parse_shape
from breakeven.dtypes import parse_dtype
from breakeven.results.row import Row

# A smaller footprint is served partly from cache, and says little about memory.
CACHE_MULTIPLE = 4
# For a device that does not report its own, such as a TPU.
LARGE_CACHE_BYTES = 2**28
# Above this many FLOPs a byte, arithmetic is the rate of interest.
COMPUTE_BOUND = 4


def counts(row: Row) -> tuple[int, int]:
    """One operation's FLOPs and bytes: the row's own, or else its workload's; 0 if unknown."""
    if row.bytes or not (workload := workloads.installed().get(row.workload)):
        return row.flops or 0, row.bytes or 0
    if not workload.takes(shape := parse_shape(row.shape)):
        return 0, 0
    return workload.flops(shape), workload.elements_moved(shape) * parse_dtype(row.dtype).itemsize


def _per_second(count: int | None, row: Row) -> float | None:
    return count * row.repeat / row.median_s if count and row.median_s and row.can_win else None


def flops_per_second(row: Row) -> float | None:
    return _per_second(row.flops or counts(row)[0], row)


def bytes_per_second(row: Row) -> float | None:
    return _per_second(counts(row)[1], row)


def cache_bytes(row: Row) -> int:
    return row.device_cache_bytes or LARGE_CACHE_BYTES


def is_past_cache(row: Row) -> bool:
    """Whether the row's bytes a second may be called memory bandwidth."""
    footprint = (row.bytes_in or 0) + (row.bytes_out or 0)
    return footprint >= CACHE_MULTIPLE * cache_bytes(row)
