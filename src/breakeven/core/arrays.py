"""Host arrays at a chosen alignment, so that the allocator's luck does not decide a time."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # of any library
HostArray: TypeAlias = np.ndarray[Any, Any]
# operation(*inputs, out) returns the result: `out` itself, unless the library's arrays are immutable.
Operation: TypeAlias = Callable[..., Array]

CACHE_LINE = 64
# Where glibc puts every large numpy array, and so what a user's data looks like. jax would take an
# aligned array as it is, and call that a transfer.
ORDINARY_OFFSET = 16


def empty_at(offset: int, count: int, dtype: np.dtype[Any]) -> HostArray:
    """An unwritten vector that starts `offset` bytes past a cache line."""
    size = count * dtype.itemsize
    raw = np.empty(size + CACHE_LINE, np.uint8)
    start = (offset - raw.ctypes.data) % CACHE_LINE
    return raw[start : start + size].view(dtype)
