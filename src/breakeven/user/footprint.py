"""Find the part of a large input that a call reads or writes, such as one row of a cache.

Only that part is renewed between calls. Going over all of it would push the call's own data and code
out of the processor's caches.
"""

import time
from collections.abc import Callable

import numpy as np

from breakeven.core.arrays import HostArray
from breakeven.user.variation import Part

# Renewing this many elements disturbs no cache.
SMALL_PART = 2**13
SEARCH_S = 2.0  # for one input


def differs(first: HostArray, second: HostArray) -> HostArray:
    """Return where two arrays of one shape differ. NaN equals NaN."""
    return (first != second) & ((first == first) | (second == second))


def written_part(before: HostArray, after: HostArray) -> Part | None:
    """Return the smallest block that holds every change, or None if there is none."""
    if before.shape != after.shape:
        return ...
    if not (changed := differs(before, after)).any():
        return None
    if before.size <= SMALL_PART:
        return ...
    axes = range(changed.ndim)
    spans = (np.flatnonzero(changed.any(axis=tuple(x for x in axes if x != axis))) for axis in axes)
    return tuple(slice(int(span[0]), int(span[-1]) + 1) for span in spans)


def read_part(array: HostArray, matters: Callable[[Part], bool]) -> Part:
    """Return a block outside which nothing `matters` to the answer, by bisecting each axis from both ends."""
    bounds, deadline = [[0, size] for size in array.shape], time.monotonic() + SEARCH_S

    def block(axis: int = -1, start: int = 0, end: int = 0) -> tuple[slice, ...]:
        return tuple(slice(start, end) if at == axis else slice(*x) for at, x in enumerate(bounds))

    for axis, length in enumerate(array.shape):
        ends, step = bounds[axis], length // 2
        while step and array[block()].size > SMALL_PART and time.monotonic() < deadline:
            if ends[1] - ends[0] > step and not matters(block(axis, ends[1] - step, ends[1])):
                ends[1] -= step
            if ends[1] - ends[0] > step and not matters(block(axis, ends[0], ends[0] + step)):
                ends[0] += step
            if 4 * step <= ends[1] - ends[0]:  # a finer step would gain less than it costs
                break
            step //= 2
    return ... if array[block()].size == array.size else block()
