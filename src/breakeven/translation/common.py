"""This module holds the parts of numpy that are translated in the same way for torch and for jax."""

import functools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

import numpy as np

from breakeven.core.arrays import Array

# These say something about dtypes or shapes, and so stay numpy's own.
HOST_FUNCTIONS = ("dtype", "errstate", "finfo", "iinfo", "isscalar", "issubdtype", "ndindex", "s_", "seterr")
# With plain numbers, such as the sizes of a shape, these give a plain number. So does every ufunc.
SCALAR_FUNCTIONS = ("amax", "amin", "clip", "max", "min", "prod", "round", "sum")
# These ufuncs have the functions of these names as their `reduce` and `accumulate`.
REDUCTIONS = {
    "add": ("sum", "cumsum"),
    "multiply": ("prod", "cumprod"),
    "maximum": ("max", "cummax"),
    "minimum": ("min", "cummin"),
}
SCALAR_TYPES = frozenset(np.dtype(code).type for code in "?bBhHiIlLqQefdFD")
EVERYTHING = slice(None)


def is_host_name(name: str) -> bool:
    """Return whether this name of numpy's is a constant, a scalar type, or a function of those."""
    value = vars(np).get(name, ...)
    is_type = isinstance(value, type) and issubclass(value, np.generic)
    return name in HOST_FUNCTIONS or is_type or value is None or isinstance(value, float)


def is_scalar_type(value: Any) -> bool:
    """Return whether this is one of numpy's classes of numbers that is also a dtype, such as `np.uint8`."""
    return isinstance(value, type) and value in SCALAR_TYPES


@functools.cache
def _casting(kind: type) -> type:
    """Return a scalar type that also casts another library's arrays, as `np.uint8(x)` does numpy's."""

    def make(_: type, value: Any = 0) -> Any:
        is_array = hasattr(value, "astype") and not isinstance(value, np.generic | np.ndarray)
        return value.astype(kind) if is_array else kind(value)

    methods = {
        "__call__": make,
        "__instancecheck__": lambda _, value: isinstance(value, kind),
        "__subclasscheck__": lambda _, other: issubclass(other, kind),
        "__eq__": lambda cls, other: other is cls or kind == other,
        "__hash__": lambda _: hash(kind),
    }
    return type("ScalarType", (type,), methods)(kind.__name__, (kind,), {})


def host_value(name: str) -> Any:
    """Return what stands for a name that `is_host_name`."""
    return _casting(value) if is_scalar_type(value := getattr(np, name)) else value


def are_numbers(values: Iterable[Any]) -> bool:
    """Return whether all of these are plain numbers, or tuples or lists of them."""
    return all(
        are_numbers(x) if isinstance(x, tuple | list) else isinstance(x, int | float | complex | np.generic)
        for x in values
    )


def host_number(name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Return the result of a call that turns plain numbers into a number, or None for any other call."""
    function = vars(np).get(name)
    if (isinstance(function, np.ufunc) or name in SCALAR_FUNCTIONS) and are_numbers(arguments):
        result = getattr(np, name)(*arguments, **keywords)
        return result.item() if isinstance(result, np.generic) else None
    return None


def ndarray_class(empty: Callable[..., Array], array_class: type) -> type:
    """Return what stands for `np.ndarray`, which makes an empty array and is the class of all arrays."""
    methods = {
        "__call__": lambda _, *arguments, **keywords: empty(*arguments, **keywords),
        "__instancecheck__": lambda _, value: isinstance(value, array_class),
    }
    return type("ArrayClass", (type,), methods)("ndarray", (), {})


def stride_tricks(sliding_window_view: Callable[..., Array]) -> SimpleNamespace:
    """Return what stands for `np.lib`."""
    return SimpleNamespace(stride_tricks=SimpleNamespace(sliding_window_view=sliding_window_view))


def _shape(size: Any) -> tuple[int, ...]:
    return () if size is None else tuple(map(int, size)) if isinstance(size, tuple | list) else (int(size),)


class Generator(ABC):
    """Offers the common calls of `numpy.random` and of its generators, from another library's generator."""

    @abstractmethod
    def default_rng(self, seed: int | None = None) -> "Generator":
        """Return a new generator of the same kind."""

    @abstractmethod
    def _normal(self, shape: tuple[int, ...]) -> Array: ...

    @abstractmethod
    def _uniform(self, shape: tuple[int, ...]) -> Array: ...

    @abstractmethod
    def _integers(self, low: int, high: int, shape: tuple[int, ...]) -> Array: ...

    @abstractmethod
    def _permutation(self, count: int) -> Array: ...

    def RandomState(self, seed: int | None = None) -> "Generator":
        return self.default_rng(seed)

    def seed(self, seed: int | None = None) -> None:
        vars(self).update(vars(self.default_rng(seed)))

    def standard_normal(self, size: Any = None, dtype: Any = None) -> Array:
        return self._normal(_shape(size))

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Array:
        return self._normal(_shape(getattr(loc + scale, "shape", ()) if size is None else size)) * scale + loc

    def random(self, size: Any = None, dtype: Any = None) -> Array:
        return self._uniform(_shape(size))

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Array:
        return self._uniform(_shape(size)) * (high - low) + low

    def randn(self, *shape: int) -> Array:
        return self._normal(shape)

    def rand(self, *shape: int) -> Array:
        return self._uniform(shape)

    def integers(self, low: int, high: int | None = None, size: Any = None) -> Array:
        return self._integers(*((0, low) if high is None else (low, high)), _shape(size))

    randint = integers

    def permutation(self, x: Any) -> Array:
        return self._permutation(x) if isinstance(x, int) else x[self._permutation(len(x))]

    def choice(self, x: Any, size: Any = None, replace: bool = True) -> Array:
        count, shape = x if isinstance(x, int) else len(x), _shape(size)
        if replace:
            chosen = self._integers(0, count, shape)
        else:
            chosen = self._permutation(count)[: math.prod(shape)].reshape(shape)
        return chosen if isinstance(x, int) else x[chosen]


class Partition:
    """Stands for the result of `partition` or `argpartition`, which is computed only when it is used.

    Nearly always only one end of it is, and a top-k finds that end with far less work than a sort.
    """

    def __init__(self, shape: Any, axis: int, top: Callable[[int, bool], Array]) -> None:
        """`top(count, largest)` gives that many extreme values or their indices, the smallest first."""
        self.shape, self._axis, self._top, self._whole = shape, axis % len(shape), top, None

    def whole(self) -> Array:
        if self._whole is None:
            self._whole = self._top(self.shape[self._axis], False)
        return self._whole

    def __getitem__(self, key: Any) -> Array:
        parts = key if isinstance(key, tuple) else (key,)
        if parts[0] is ...:
            parts = (EVERYTHING,) * (len(self.shape) - len(parts) + 1) + parts[1:]
        *before, last = parts
        if (
            isinstance(last, slice)
            and len(before) == self._axis
            and all(isinstance(x, slice) and x == EVERYTHING for x in before)
        ):
            start, stop, step = last.indices(length := self.shape[self._axis])
            if step == 1 and start < stop and (start == 0 or stop == length):
                return self._top(stop - start, start > 0)
        if isinstance(last, int) and len(parts) == len(self.shape) == 1:
            position = range(length := self.shape[0])[last]
            is_low = 2 * position < length
            return self._top(position + 1, False)[-1] if is_low else self._top(length - position, True)[0]
        return self.whole()[key]

    def __len__(self) -> int:
        return self.shape[0]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.whole(), name)


def _define_operators() -> None:
    def define(name: str) -> None:
        function = getattr(operator, name)
        setattr(Partition, f"__{name}__", lambda self, other: function(self.whole(), other))
        setattr(Partition, f"__r{name}__", lambda self, other: function(other, self.whole()))

    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lt", "le", "gt", "ge"):
        define(name)


_define_operators()
