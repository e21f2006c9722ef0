"""Turn a function's arguments into the dense arrays that are stored and uploaded, and back again.

A number is passed as it is, and a sparse matrix travels as the three arrays that it consists of.
"""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from breakeven.core.arrays import Array, HostArray, SparseLayout
from breakeven.core.cases import Shape
from breakeven.core.errors import BadInput


class Constant(NamedTuple):
    """Stands for an argument that is a plain number."""

    value: Any


class Sparse(NamedTuple):
    """Stands for a sparse matrix, whose three arrays begin at the position `start`."""

    layout: SparseLayout
    start: int


# A slot says where an argument comes from. A dense array's is its position among the arrays.
Slot: TypeAlias = int | Constant | Sparse


class Inputs(NamedTuple):
    """Holds the inputs of one call. A shape in place of an array stands for standard normal values."""

    arrays: list[HostArray | Shape]
    resident: list[int]  # the positions of the arrays that stay on the device between requests
    slots: tuple[Slot, ...] = ()  # one for each argument of a function


def is_integral(array: HostArray) -> bool:
    """Return whether the array holds integers or booleans."""
    return array.dtype.kind in "biu"


def widened(array: HostArray) -> HostArray:
    """Return the array in float64 or complex128, with its layout. Integers and booleans are kept."""
    return array if is_integral(array) else array.astype(complex if array.dtype.kind == "c" else float)


def _as_scipy(given: Any) -> Any:
    """Return a sparse matrix of torch, jax or cupy as one of scipy's, and anything else as it is."""
    library = type(given).__module__.partition(".")[0]
    if library == "cupyx":
        return given.get()
    if library == "torch" and "sparse" in str(given.layout):
        entries = given.detach().cpu().to_sparse_coo().coalesce()
        values, indices = host_array(entries.values()), entries.indices().numpy()
        format_name = str(given.layout).removeprefix("torch.sparse_")
    elif library == "jax" and hasattr(given, "todense"):
        entries, format_name = (given.to_bcoo(), "csr") if hasattr(given, "to_bcoo") else (given, "coo")
        values, indices = widened(np.asarray(entries.data)), np.asarray(entries.indices).T
    else:
        return given
    import scipy.sparse

    return scipy.sparse.coo_array((values, tuple(indices)), tuple(given.shape)).asformat(format_name)


def host_array(given: Any) -> HostArray:
    """Return a dense array of any library as a numpy array."""
    if hasattr(given, "detach"):
        return (given.float() if "bfloat16" in str(given.dtype) else given).numpy(force=True)
    return given.get() if type(given).__module__.startswith("cupy") else np.asarray(given)


def parse_value(name: str, given: Any) -> Any:
    """Return an input as a Python number, a numpy array or a scipy matrix, with its floats in float64."""
    if hasattr(given := _as_scipy(given), "tocsr"):
        if given.ndim != 2:
            raise BadInput(f"the sparse input {name} must be a matrix")
        if given.format == "coo":  # sorted and without duplicates, or torch would do that in every call
            return given.tocsr().tocoo()
        return given if given.format in ("csr", "csc") else given.tocsr()
    array = host_array(given)
    if array.dtype.kind not in "biufc" and array.dtype.name != "bfloat16":
        raise BadInput(f"the input {name} must hold real numbers or complex ones, not {array.dtype}")
    return widened(array) if hasattr(given, "__len__") else widened(array).item()


def flattened(values: Sequence[Any], resident: Sequence[bool]) -> Inputs:
    """Return the inputs for these arguments, which are the results of `parse_value`, or else shapes."""
    arrays: list[HostArray | Shape] = []
    slots: list[Slot] = []
    staying: list[int] = []
    for value, stays in zip(values, resident, strict=True):
        start = len(arrays)
        if hasattr(value, "tocsr"):
            indices = (value.row, value.col) if value.format == "coo" else (value.indices, value.indptr)
            arrays += [widened(value.data), *indices]
            slots.append(Sparse(SparseLayout(value.format, value.shape, type(value).__name__), start))
        elif isinstance(value, tuple | np.ndarray):
            arrays.append(value)
            slots.append(start)
        else:
            slots.append(Constant(value))
        staying += range(start, len(arrays)) if stays else []
    return Inputs(arrays, staying, tuple(slots))


def _sparse_getter(slot: Sparse, make: Callable[..., Array]) -> Callable[[Sequence[Array]], Array]:
    """Return a function that makes the matrix, unless its arrays are those of the call before."""
    latest: list[Any] = [None] * 4

    def get(arrays: Sequence[Array]) -> Array:
        parts = arrays[slot.start : slot.start + 3]
        if any(map(operator.is_not, parts, latest)):
            latest[:] = *parts, make(slot.layout, *parts)
        return latest[-1]

    return get


def with_arguments(
    function: Callable[..., Any],
    slots: Sequence[Slot],
    sparse: Callable[..., Array],
    number: Callable[[Any], Any] = lambda value: value,
) -> Callable[..., Any]:
    """Return a function of the arrays that calls this one with its own arguments, within the clock."""
    if all(isinstance(each, int) for each in slots):
        return function
    others = [each for each in slots if not isinstance(each, int)]
    matrices = [_sparse_getter(each, sparse) for each in others if isinstance(each, Sparse)]
    numbers = tuple(number(each.value) for each in others if isinstance(each, Constant))
    # The arguments are picked from the matrices, the numbers and the arrays, which are joined in that order.
    counters = {Sparse: itertools.count(), Constant: itertools.count(len(matrices))}
    positions = [len(others) + x if isinstance(x, int) else next(counters[type(x)]) for x in slots]
    pick = operator.itemgetter(*positions) if positions[1:] else operator.itemgetter(slice(1))
    if matrices:
        return lambda *arrays: function(*pick((*(get(arrays) for get in matrices), *numbers, *arrays)))
    return lambda *arrays: function(*pick(numbers + arrays))


def returning_inputs(function: Callable[..., Any], positions: Sequence[int]) -> Callable[..., Any]:
    """Return a function that gives the arrays at these positions, where this one returns nothing."""

    def call(*arrays: Array) -> Any:
        result = function(*arrays)
        return [arrays[position] for position in positions] if result is None else result

    return call
