"""Sizes for the memory-bound workloads. All but the largest are the same on every machine."""

import itertools

from breakeven.cases import Shape
from breakeven.dtypes import DType
from breakeven.results.rates import CACHE_MULTIPLE
from breakeven.workloads import Reach

# Far beyond any accelerator's cache, and enough to make its launch cost vanish.
ACCELERATOR_FOOTPRINT = 2**30
ROW_LENGTH = 1024


def largest(reach: Reach, dtype: DType, arrays: int) -> int:
    """The element count at which this many arrays are well past the cache, and fill an accelerator."""
    footprint = max(
        CACHE_MULTIPLE * reach.cache_bytes, min(ACCELERATOR_FOOTPRINT, reach.accelerator_bytes // 32)
    )
    counts = (factor * 2**power for power in itertools.count(19) for factor in (2, 3))
    return next(count for count in counts if count * arrays * dtype.itemsize >= footprint)


def vectors(reach: Reach, dtype: DType, arrays: int, dense: bool = False) -> list[Shape]:
    top = largest(reach, dtype, arrays)
    if reach.full:
        counts = {top, *(4**power for power in range(3, 20))}
    elif dense:
        counts = {4**4, 4**6, 4**8, 4**9, 4**10, 4**11, top}
        if top > 4**13:  # too wide a gap to place a crossover in
            counts.add(4**12)
    else:
        counts = {4**5, 4**9, top}
    return [(count,) for count in sorted(counts) if count <= top]


def rows(reach: Reach, dtype: DType) -> list[Shape]:
    return [(count // ROW_LENGTH, ROW_LENGTH) for (count,) in vectors(reach, dtype, 2) if count >= ROW_LENGTH]
