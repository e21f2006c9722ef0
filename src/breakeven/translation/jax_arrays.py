"""Wrap jax's immutable arrays so that they can be assigned to, through views too, as numpy's can.

Under `jax.jit` the wrapper runs only while the function is traced, and so costs nothing per call.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from breakeven.core.arrays import Array
from breakeven.core.errors import Unsupported
from breakeven.translation.common import Partition

# These functions and methods give a view of their first argument.
VIEWS = (
    "diagonal",
    "expand_dims",
    "flip",
    "moveaxis",
    "ravel",
    "reshape",
    "squeeze",
    "swapaxes",
    "transpose",
)
SCANS = ("cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "nancumprod", "nancumsum")
ARITHMETIC = (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
)


# An assignment becomes a kernel of its own, which takes as long to compile as this many operations that fuse.
ASSIGNMENT_COST = 8


class TooManyOperations(Exception):
    """Python's loops have unrolled into a program that would take too long to compile."""


def unwrapped(value: Any) -> Any:
    """Return the value with jax's arrays in place of the wrappers within it."""
    if isinstance(value, Partition):
        value = value.whole()
    if isinstance(value, MutableArray):
        return value.value
    if isinstance(value, slice):
        return slice(*(x if x is None else operator.index(x) for x in (value.start, value.stop, value.step)))
    if isinstance(value, dict):
        return {key: unwrapped(each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(map(unwrapped, value))
    return value.item() if isinstance(value, np.floating | np.integer) else value


def wrapped(result: Any) -> Any:
    if isinstance(result, tuple | list):
        return getattr(result, "_make", type(result))(map(wrapped, result))
    return MutableArray(result) if isinstance(result, jax.Array) or hasattr(result, "todense") else result


def with_numpy_dtype(name: str, array: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords of a call. In a running sum, numpy widens integers that jax would let wrap."""
    dtype = getattr(array, "dtype", None)
    if name not in SCANS or "dtype" in keywords or dtype is None or dtype.kind not in "biu":
        return keywords
    return keywords | {"dtype": jax.dtypes.canonicalize_dtype(np.cumsum(np.zeros(1, dtype)).dtype)}


def _index(key: Any) -> Any:
    parts = unwrapped(key if isinstance(key, tuple) else (key,))
    return tuple(jnp.asarray(each) if isinstance(each, list) else each for each in parts)


def _is_basic(index: tuple[Any, ...]) -> bool:
    """Return whether numpy gives a view for this index."""
    return all(getattr(each, "ndim", 0) == 0 for each in index)


class MutableArray:
    """Holds a jax array, which an assignment replaces. A view reads from its base, and writes to it."""

    __array_ufunc__ = None  # numpy's operators then defer to ours
    remaining: ClassVar[float] = float("inf")  # how many more operations the current trace may have

    def __init__(
        self,
        value: Array,
        base: "MutableArray | None" = None,
        read: Callable[[Array], Array] = lambda whole: whole,
        index: Any = None,
    ) -> None:
        MutableArray.remaining -= 1
        if MutableArray.remaining < 0:
            raise TooManyOperations
        self._value, self._base, self._read, self._index = value, base, read, index
        self._read_from, self._key = base.value if base is not None else None, None

    @property
    def value(self) -> Array:
        if self._base is not None and (whole := self._base.value) is not self._read_from:
            self._value, self._read_from = self._read(whole), whole
        return self._value

    def assign(self, value: Any) -> None:
        """Replace all the elements."""
        value = jnp.broadcast_to(jnp.asarray(value).astype(self.dtype), self.shape)
        if self._base is None:
            self._value = value
            MutableArray.remaining -= ASSIGNMENT_COST
            return
        whole = self._base.value
        if self._index is not None:
            self._base.assign(whole.at[self._index].set(value))
        else:
            positions = self._read(jnp.arange(whole.size).reshape(whole.shape))
            self._base.assign(whole.ravel().at[positions].set(value).reshape(whole.shape))

    def view(self, read: Callable[[Array], Array]) -> "MutableArray":
        return MutableArray(read(self.value), self, read)

    def __getitem__(self, key: Any) -> "MutableArray":
        index = _index(key)
        part = self.value[index]
        if not (part.ndim and _is_basic(index)):
            return MutableArray(part)
        view = MutableArray(part, self, lambda whole: whole[index], index)
        view._key = key
        return view

    def __setitem__(self, key: Any, given: Any) -> None:
        if isinstance(given, MutableArray) and given._base is self and given._key is key:
            return  # the second half of `x[key] += y`, whose view has written already
        index, value = _index(key), jnp.asarray(unwrapped(given)).astype(self.dtype)
        if len(index) == 1 and getattr(index[0], "dtype", None) == np.bool_ and not value.ndim:
            mask = index[0].reshape(index[0].shape + (1,) * (self.ndim - index[0].ndim))
            self.assign(jnp.where(mask, value, self.value))
        else:
            self.assign(self.value.at[index].set(value))

    @property
    def shape(self) -> tuple[int, ...]:
        return self._value.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        self._value, self._base = self.value.reshape(shape), None

    @property
    def dtype(self) -> Any:
        return self._value.dtype

    @property
    def T(self) -> "MutableArray":
        return self.view(lambda whole: (whole.to_bcoo() if hasattr(whole, "to_bcoo") else whole).T)

    @property
    def flat(self) -> "MutableArray":
        return self.view(jnp.ravel)

    @property
    def real(self) -> "MutableArray":
        return MutableArray(self.value.real)

    @real.setter
    def real(self, part: Any) -> None:
        self.assign(unwrapped(part) + (self.value - self.value.real))

    @property
    def imag(self) -> "MutableArray":
        return MutableArray(self.value.imag)

    @imag.setter
    def imag(self, part: Any) -> None:
        self.assign(self.value.real + 1j * unwrapped(part))

    def fill(self, value: Any) -> None:
        self.assign(unwrapped(value))

    def sort(self, axis: int = -1) -> None:
        self.assign(jnp.sort(self.value, axis))

    def dot(self, other: Any) -> Any:
        is_sparse = hasattr(self.value, "todense")
        return self @ other if is_sparse else wrapped(jnp.dot(self.value, unwrapped(other)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self.value, name)
        if not callable(found):
            return wrapped(found)
        if name in VIEWS:
            return lambda *given, **more: self.view(lambda x: getattr(x, name)(*unwrapped(given), **more))
        return lambda *given, **more: wrapped(
            found(
                *_index(given),
                **(unwrapped(more) if given[1:] else with_numpy_dtype(name, self, unwrapped(more))),
            )
        )

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator["MutableArray"]:
        return (self[position] for position in range(len(self)))

    def __jax_array__(self) -> Array:
        return self.value

    def __array__(self, *arguments: object, **keywords: object) -> None:
        raise Unsupported("it hands jax's arrays to numpy, or to a library that works on numpy's")


def _define_operators() -> None:
    def define(name: str, function: Callable[..., Any]) -> None:
        setattr(MutableArray, f"__{name}__", lambda *operands: wrapped(function(*unwrapped(operands))))

    def in_place(function: Callable[..., Any]) -> Callable[..., Any]:
        def update(array: MutableArray, other: Any) -> Any:
            result = function(array.value, unwrapped(other))
            if not array.shape:  # numpy's scalars are immutable
                return wrapped(result)
            array.assign(result)
            return array

        return update

    for name in ARITHMETIC:
        function = getattr(operator, f"__{name}__")
        define(name, function)
        define(f"r{name}", lambda a, b, function=function: function(b, a))
        setattr(MutableArray, f"__i{name}__", in_place(function))
    for name in ("lt", "le", "eq", "ne", "gt", "ge", "neg", "pos", "abs", "invert", "index"):
        define(name, getattr(operator, name))
    for convert in (bool, int, float, complex, round, format):
        define(convert.__name__, convert)


_define_operators()
