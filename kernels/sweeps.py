"""These functions choose the sizes of the memory-bound workloads. Only the largest depends on the machine."""

import itertools

from breakeven.core.cases import Shape
from breakeven.core.dtypes import FLOAT32, DType
from breakeven.core.host import CACHE_MULTIPLE
from breakeven.workloads import SweepLimits

# This is far beyond any accelerator's cache, and makes the cost of a launch negligible.
ACCELERATOR_FOOTPRINT = 2**30
# The quick suite goes that far only for its bandwidth figure. This is still four times an H100's cache.
QUICK_ACCELERATOR_FOOTPRINT = 2**28
ROW_LENGTH, SHORT_ROW_LENGTH = 1024, 64


def largest(limits: SweepLimits, dtype: DType, arrays: int, is_brief: bool = False) -> int:
    """Return the element count at which this many arrays are well past the cache, and fill an accelerator."""
    filling = QUICK_ACCELERATOR_FOOTPRINT if is_brief and limits.is_quick_suite else ACCELERATOR_FOOTPRINT
    footprint = max(CACHE_MULTIPLE * limits.cache_bytes, min(filling, limits.accelerator_bytes // 32))
    counts = (factor * 2**power for power in itertools.count(19) for factor in (2, 3))
    return next(count for count in counts if count * arrays * dtype.itemsize >= footprint)


def vectors(
    limits: SweepLimits, dtype: DType, arrays: int, dense: bool = False, fills: bool = False
) -> list[Shape]:
    """Return the lengths for a workload of this many vectors.

    `dense` adds two lengths to a short sweep, and `fills` takes even a short one to the largest footprint.
    """
    top = largest(limits, dtype, arrays, is_brief=not fills)
    if limits.full and dtype == FLOAT32:
        counts = {top, *(4**power for power in range(3, 20))}
    else:
        # The cost model needs a point on each plateau: a size that is bound by the launch, one that fits
        # the cache, and the largest that the allocator serves without fresh pages.
        counts = {4**5, 4**9, 4**11, top}
        if dense and (dtype == FLOAT32 or limits.accelerator_bytes):
            counts |= {4**7, 4**12 if top > 4**13 else 4**10}
    return [(count,) for count in sorted(counts) if count <= top]


def copies(limits: SweepLimits, dtype: DType) -> list[Shape]:
    """Return the lengths for a copy. Nobody places a copy, so the smallest and largest are mostly enough."""
    sizes = vectors(limits, dtype, 2)
    return sizes if limits.full and dtype == FLOAT32 else [sizes[0], sizes[-1]]


def transfers(limits: SweepLimits, dtype: DType) -> list[Shape]:
    """Return the lengths for a transfer.

    With an accelerator many are needed, because every plan crosses the link at sizes of its own. Without one,
    the smallest and the largest are mostly enough.
    """
    sizes = vectors(limits, dtype, 2, dense=True)
    if limits.accelerator_bytes:
        return [(1,), *sizes]
    return sizes if limits.full and dtype == FLOAT32 else [sizes[0], sizes[-1]]


def rows(limits: SweepLimits, dtype: DType) -> list[Shape]:
    counts = [count for (count,) in vectors(limits, dtype, 2) if count >= ROW_LENGTH]
    # A GPU has other kernels for short rows.
    short = [4**9, 4**11] if (limits.full and dtype == FLOAT32) or limits.accelerator_bytes else []
    return [
        *((count // ROW_LENGTH, ROW_LENGTH) for count in counts),
        *((count // SHORT_ROW_LENGTH, SHORT_ROW_LENGTH) for count in short),
    ]


def row_series(shape: Shape) -> str:
    """Return the name of the series that a shape of `rows` belongs to."""
    count, length = shape
    return "short rows" if length <= SHORT_ROW_LENGTH and count >= ROW_LENGTH else ""
