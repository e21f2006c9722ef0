"""Allocate host arrays at a chosen alignment, so that a time does not depend on where an array lands."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = Any  # an array of any library
HostArray: TypeAlias = np.ndarray[Any, Any]
# operation(*inputs, out) returns the result: `out` itself, unless the library's arrays are immutable.
Operation: TypeAlias = Callable[..., Array]

CACHE_LINE = 64
# glibc starts every large numpy array this many bytes past a cache line, so a user's data starts there too.
# jax would use an aligned array without copying it, so its upload would look free.
MALLOC_OFFSET = 16


class SparseLayout(NamedTuple):
    """Describes a sparse matrix. Its arrays are the values, and then two of indices, in scipy's order."""

    format: str  # csr, csc or coo
    shape: tuple[int, ...]
    scipy_class: str  # `*` multiplies the elements of a csr_array, but is the product of a csr_matrix


def empty_at(offset: int, count: int, dtype: np.dtype[Any]) -> HostArray:
    """Return an uninitialised vector of `count` elements that starts `offset` bytes past a cache line."""
    size = count * dtype.itemsize
    raw = np.empty(size + CACHE_LINE, np.uint8)
    start = (offset - raw.ctypes.data) % CACHE_LINE
    return raw[start : start + size].view(dtype)


def host_copy(source: HostArray) -> HostArray:
    """Return a copy that has the layout of the original, and the alignment of a user's large array."""
    axes = sorted(range(source.ndim), key=lambda axis: -abs(source.strides[axis]))
    flat = empty_at(MALLOC_OFFSET, source.size, source.dtype)
    copy = flat.reshape([source.shape[axis] for axis in axes]).transpose([*map(axes.index, range(len(axes)))])
    copy[...] = source
    return copy
