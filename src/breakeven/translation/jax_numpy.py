"""This module is what `np` means under jax: `jax.numpy`, on arrays that can be assigned to."""

import contextlib
import dataclasses
import importlib
import math
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from breakeven.core.arrays import Array
from breakeven.translation import common
from breakeven.translation.jax_arrays import VIEWS, MutableArray, unwrapped, with_numpy_dtype, wrapped

# A program of this many operations takes XLA several seconds to compile.
MAX_TRACED_OPERATIONS = 3000
ALIASES = {"ascontiguousarray": "asarray"}


class _Random(common.Generator):
    """Stands for `np.random`, with jax's generator."""

    def __init__(self, dtype: Any, seed: int | None = None) -> None:
        self._dtype, self._seed, self._draws = dtype, int(seed or 0), 0

    def default_rng(self, seed: int | None = None) -> "_Random":
        return _Random(self._dtype, seed)

    def _key(self) -> Array:
        self._draws += 1
        # The barrier keeps the compiler from drawing the numbers once and for all.
        return jax.random.fold_in(jax.lax.optimization_barrier(jax.random.key(self._seed)), self._draws)

    def _normal(self, shape: tuple[int, ...]) -> Array:
        return MutableArray(jax.random.normal(self._key(), shape, self._dtype))

    def _uniform(self, shape: tuple[int, ...]) -> Array:
        return MutableArray(jax.random.uniform(self._key(), shape, self._dtype))

    def _integers(self, low: int, high: int, shape: tuple[int, ...]) -> Array:
        return MutableArray(jax.random.randint(self._key(), shape, low, high))

    def _permutation(self, count: int) -> Array:
        return MutableArray(jax.random.permutation(self._key(), count))


class _Function:
    """Wraps one of jax's functions, or an object such as a ufunc or `mgrid`, to work on mutable arrays."""

    def __init__(self, name: str, function: Any, dtype: Any) -> None:
        self._name, self._function, self._dtype = name, function, dtype

    def __getattr__(self, name: str) -> Any:
        if name == "at":
            return lambda x, *more: x.assign(self._function.at(x.value, *unwrapped(more), inplace=False))
        if name == "accumulate" and self._name in ("add", "multiply"):
            scan = _Function(name := common.REDUCTIONS[self._name][1], getattr(jnp, name), self._dtype)
            return lambda x, axis=0, **more: scan(x, axis, **more)
        return _Function(name, getattr(self._function, name), self._dtype)

    def __getitem__(self, key: Any) -> Any:
        plain = (
            tuple(x if isinstance(x, slice) else unwrapped(x) for x in key) if isinstance(key, tuple) else key
        )
        return wrapped(self._function[plain])

    def __call__(self, *arguments: Any, out: Any = None, **keywords: Any) -> Any:
        if isinstance(ufunc := vars(np).get(self._name), np.ufunc) and len(arguments) > ufunc.nin:
            arguments, out = arguments[:-1], arguments[-1]
        if (number := common.host_number(self._name, arguments, keywords)) is not None:
            return number
        given, keywords = unwrapped(arguments), unwrapped(keywords)
        if given and not given[2:]:
            keywords = with_numpy_dtype(self._name, given[0], keywords)
        if keywords.get("dtype") is not None:  # without this, jax warns each time that it narrows float64
            keywords["dtype"] = jax.dtypes.canonicalize_dtype(keywords["dtype"])
        if self._name in VIEWS and isinstance(arguments[0], MutableArray):
            return arguments[0].view(lambda x: self._function(x, *given[1:], **keywords))
        try:
            result = self._function(*given, **keywords)
        except TypeError:  # numpy takes a list wherever it takes an array
            result = self._function(
                *(jnp.asarray(x) if isinstance(x, list) else x for x in given), **keywords
            )
        if out is not None:
            out.assign(result)
            return out
        if self._name == "asarray" and result is given[0]:
            return arguments[0]
        is_new = common.are_numbers(given) and keywords.get("dtype") is None
        is_float = isinstance(result, jax.Array) and jnp.issubdtype(result.dtype, jnp.floating)
        return wrapped(result.astype(self._dtype) if is_new and is_float else result)


def _windows(x: Array, window_shape: Any, axis: Any = None) -> Array:
    """Return numpy's `sliding_window_view`, as slices that the compiler can fuse with their use."""
    axes = np.arange(x.ndim) if axis is None else np.atleast_1d(axis) % x.ndim
    for each, size in zip(axes.tolist(), np.atleast_1d(window_shape).tolist(), strict=True):
        count = x.shape[each] - size + 1
        x = jnp.stack([jax.lax.slice_in_dim(x, at, at + count, axis=each) for at in range(size)], -1)
    return x


class JaxNumpy:
    """Stands for numpy, or for another package that jax has a version of. New floats get the case's dtype."""

    def __init__(self, dtype: Any, module: ModuleType = jnp) -> None:
        self._dtype, self._module = dtype, module

    def __getattr__(self, name: str) -> Any:
        if self._module is jnp and common.is_host_name(name):
            return common.host_value(name)
        if name == "ndarray":
            return common.ndarray_class(self.empty, MutableArray)
        if name == "lib":
            return common.stride_tricks(_Function("sliding_window_view", _windows, self._dtype))
        if name == "random":
            vars(self)[name] = _Random(self._dtype)
            return vars(self)[name]
        found = getattr(self._module, ALIASES.get(name, name))
        if isinstance(found, ModuleType):
            return JaxNumpy(self._dtype, found)
        return (
            found if isinstance(found, str | type) else _Function(ALIASES.get(name, name), found, self._dtype)
        )

    def argpartition(self, x: Any, kth: Any, axis: int | None = -1) -> common.Partition:
        if axis is None:
            return self.argpartition(x.ravel(), kth)
        values = jnp.moveaxis(unwrapped(x), axis, -1)

        def top(count: int, largest: bool) -> Array:
            reverse = jnp.negative if jnp.issubdtype(values.dtype, jnp.floating) else jnp.invert
            indices = jax.lax.top_k(values if largest else reverse(values), count)[1]
            return MutableArray(jnp.moveaxis(indices[..., ::-1] if largest else indices, -1, axis))

        return common.Partition(x.shape, axis, top)

    def apply_along_axis(self, function: Callable[..., Any], axis: int, x: Any, *more: Any) -> Any:
        def on_line(line: Array) -> Array:
            return unwrapped(function(MutableArray(line), *more))

        return wrapped(jnp.apply_along_axis(on_line, axis, unwrapped(x)))

    def copyto(self, destination: MutableArray, source: Any) -> None:
        destination.assign(unwrapped(source))

    def fill_diagonal(self, x: MutableArray, value: Any) -> None:
        x.assign(jnp.fill_diagonal(x.value, unwrapped(value), inplace=False))

    def packages(self) -> dict[str, Any]:
        """Return what stands for each package that numpy code may import."""
        return {"numpy": self, "scipy": JaxNumpy(self._dtype, importlib.import_module("jax.scipy"))}


def _plain_result(result: Any) -> Any:
    if dataclasses.is_dataclass(result) and not isinstance(result, type):
        return _plain_result({each.name: getattr(result, each.name) for each in dataclasses.fields(result)})
    return unwrapped(result)


def on_mutable_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a pure operation on jax's arrays, which passes its inputs to `function` as mutable ones."""
    return lambda *arrays: _plain_result(function(*(MutableArray(jnp.asarray(each)) for each in arrays)))


@contextlib.contextmanager
def limited_unrolling() -> Iterator[None]:
    """Raise TooManyOperations if what is traced within the block would take too long to compile."""
    MutableArray.remaining = MAX_TRACED_OPERATIONS
    try:
        yield
    finally:
        MutableArray.remaining = math.inf
