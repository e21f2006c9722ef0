"""Rates follow from a row's counts and its time, so the file does not store them."""

from breakeven.results.row import Row

# A smaller footprint is served partly from cache, and says little about memory.
CACHE_MULTIPLE = 4
# For a device that does not report its own, such as a TPU.
LARGE_CACHE_BYTES = 2**28
# Above this many FLOPs a byte, arithmetic is the rate of interest.
COMPUTE_BOUND = 4


def _per_second(count: int | None, row: Row) -> float | None:
    return count * row.repeat / row.median_s if count and row.median_s and row.can_win else None


def flops_per_second(row: Row) -> float | None:
    return _per_second(row.flops, row)


def bytes_per_second(row: Row) -> float | None:
    return _per_second(row.bytes, row)


def cache_bytes(row: Row) -> int:
    return row.device_cache_bytes or LARGE_CACHE_BYTES


def is_past_cache(row: Row) -> bool:
    """Whether the row's bytes a second may be called memory bandwidth."""
    footprint = (row.bytes_in or 0) + (row.bytes_out or 0)
    return footprint >= CACHE_MULTIPLE * cache_bytes(row)
