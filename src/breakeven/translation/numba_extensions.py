"""Teach numba some common forms of numpy's functions that it lacks. Importing this module registers them.

They are reductions with `axis` and `keepdims`, a histogram's `density`, and products of arrays of different
dtypes. numba makes the last common, because a Python number widens a float32 array there.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.cpython.unsafe.tuple import tuple_setitem
from numba.extending import overload, register_jitable

REDUCTIONS = (np.sum, np.prod, np.mean, np.var, np.std, np.max, np.amax, np.min, np.amin, np.any, np.all)


@register_jitable
def _blocks(x: Any, axes: Any) -> Any:
    """Return the array with three axes, of which the middle one is to be reduced, and the first such axis."""
    first, last, before, length = x.ndim, 0, 1, 1
    for axis in axes:
        first, last, length = min(first, axis % x.ndim), max(last, axis % x.ndim), length * x.shape[axis]
    if last - first >= len(axes):
        raise NotImplementedError("numba reduces only over axes that are next to each other")
    for axis in range(first):
        before *= x.shape[axis]
    return np.ascontiguousarray(x).reshape(before, length, x.size // (before * length)), first


def _add_axis_forms(function: Callable[..., Any]) -> None:
    @overload(function, prefer_literal=True)
    def with_axis(x: Any, axis: Any, keepdims: Any = False) -> Any:
        is_one = isinstance(axis, types.Integer)
        keeps = getattr(keepdims, "literal_value", getattr(keepdims, "value", keepdims))
        if not (isinstance(x, types.Array) and (is_one or isinstance(axis, types.UniTuple))):
            return None
        if not isinstance(keeps, bool) or (function is np.sum and is_one and not keeps):
            return None  # numba has that sum itself
        count, dtype = 1 if is_one else len(axis), function(np.ones(1, str(x.dtype))).dtype
        dimensions = x.ndim if keeps else x.ndim - count
        as_tuple = register_jitable((lambda axis: (axis,)) if is_one else (lambda axis: axis))

        def to_number(x: Any, axis: Any, keepdims: Any = False) -> Any:
            return function(x)

        def to_array(x: Any, axis: Any, keepdims: Any = False) -> Any:
            blocks, first = _blocks(x, as_tuple(axis))
            result, shape = np.empty((blocks.shape[0], blocks.shape[2]), dtype), x.shape[:dimensions]
            for i in range(blocks.shape[0]):
                for j in range(blocks.shape[2]):
                    result[i, j] = function(blocks[i, :, j])
            for at in range(first, first + count if keeps else dimensions):
                shape = tuple_setitem(shape, at, 1 if keeps else x.shape[at + count])
            return result.reshape(shape)

        return to_array if dimensions else to_number


def _add_mixed_product(function: Callable[..., Any]) -> None:
    @overload(function)
    def mixed(a: Any, b: Any) -> Any:
        if not (isinstance(a, types.Array) and isinstance(b, types.Array) and a.dtype != b.dtype):
            return None
        dtype = np.result_type(str(a.dtype), str(b.dtype))

        def promoted(a: Any, b: Any) -> Any:
            return np.asarray(a, dtype) @ np.asarray(b, dtype)

        return promoted


@overload(np.histogram, prefer_literal=True)
def _histogram_with_density(a: Any, bins: Any = 10, range: Any = None, density: Any = None) -> Any:
    if density is None or isinstance(density, types.Omitted):
        return None  # numba has that form itself
    is_density = getattr(density, "literal_value", None)

    def as_density(a: Any, bins: Any = 10, range: Any = None, density: Any = None) -> Any:
        counts, edges = np.histogram(a, bins, range)
        return counts / np.diff(edges) / counts.sum(), edges

    def as_counts(a: Any, bins: Any = 10, range: Any = None, density: Any = None) -> Any:
        return np.histogram(a, bins, range)

    return None if is_density is None else as_density if is_density else as_counts


for reduction in REDUCTIONS:
    _add_axis_forms(reduction)
for product in (operator.matmul, np.dot):
    _add_mixed_product(product)
