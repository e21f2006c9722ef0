"""This module is the `xp` of code that was written for torch: torch itself, with some of numpy's names."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from breakeven.core.arrays import Array
from breakeven.core.rebinding import Rebinder

ALIASES = {"copy": "clone", "power": "pow", "max": "amax", "min": "amin"}
CONSTRUCTORS = ("empty", "eye", "linspace", "logspace", "ones", "zeros")
# In torch these functions take only tensors, but in numpy they take plain numbers too.
UNARY = ("abs", "cos", "exp", "floor", "log", "log2", "sin", "sqrt", "tanh")
BINARY = ("maximum", "minimum")


class Namespace:
    """This is the `xp` for torch. Where a name means something else in torch, it has numpy's meaning here.

    New arrays get the case's device and dtype.
    """

    def __init__(self, device: Any, dtype: Any) -> None:
        self._device, self._dtype = device, dtype
        constructors = {name: functools.partial(self._create, getattr(torch, name)) for name in CONSTRUCTORS}
        unary = {name: self._unary(getattr(torch, name)) for name in UNARY}
        binary = {name: self._binary(getattr(torch, name)) for name in BINARY}
        vars(self).update(constructors | unary | binary)

    def __getattr__(self, name: str) -> Any:
        found = getattr(torch, ALIASES.get(name, name))
        setattr(self, name, found)  # cached, because the next look-up is timed
        return found

    def _create(self, make: Callable[..., Array], *arguments: Any, dtype: Any = None, **more: Any) -> Array:
        """Call one of torch's constructors, with the case's dtype and device as the defaults."""
        return make(*arguments, dtype=dtype or self._dtype, **{"device": self._device} | more)

    def _unary(self, function: Callable[..., Array]) -> Callable[..., Array]:
        """Wrap a function of one tensor so that it also takes a plain number."""

        def apply(x: Any, **more: Any) -> Any:
            if isinstance(x, int | float):
                return function(torch.tensor(x, dtype=torch.float64)).item()
            return function(x, **more)

        return apply

    def _binary(self, function: Callable[..., Array]) -> Callable[..., Array]:
        """Wrap torch.maximum or torch.minimum so that one of the two arguments may be a plain number."""
        keyword = "min" if function is torch.maximum else "max"

        def apply(a: Any, b: Any, **more: Any) -> Array:
            a, b = (b, a) if isinstance(a, int | float) else (a, b)
            if isinstance(b, int | float):
                return torch.clamp(a, **{keyword: b}, **more)
            return function(a, b, **more)

        return apply

    def asarray(self, values: Any, dtype: Any = None) -> Array:
        needs_dtype = dtype is None and isinstance(values, float | list | tuple)
        if needs_dtype and np.asarray(values).dtype.kind == "f":
            dtype = self._dtype
        return torch.as_tensor(values, dtype=dtype, device=self._device)

    def array(self, values: Any, dtype: Any = None, *, copy: bool | None = True) -> Array:
        array = self.asarray(values, dtype)
        return array.clone() if copy and array is values else array

    def where(self, condition: Array, *choices: Any) -> Array:
        if choices and all(isinstance(each, int | float) for each in choices) and float in map(type, choices):
            return torch.where(condition, self.full((), float(choices[0])), choices[1])
        return torch.where(condition, *choices)

    def arange(self, *bounds: Any, dtype: Any = None) -> Array:
        is_integer = all(isinstance(each, int) for each in bounds)
        return self._create(torch.arange, *bounds, dtype=dtype or (torch.int64 if is_integer else None))

    def full(self, shape: Any, value: Any, dtype: Any = None) -> Array:
        dtype = dtype or (self._dtype if isinstance(value, float) else None)
        shape = (shape,) if isinstance(shape, int) else shape
        return torch.full(shape, value, dtype=dtype, device=self._device)

    def dot(self, a: Any, b: Any) -> Array:
        if not (getattr(a, "ndim", 0) and getattr(b, "ndim", 0)):
            return a * b
        return a @ b if b.ndim <= 2 else torch.tensordot(a, b, ([-1], [-2]))

    def astype(self, x: Array, dtype: Any) -> Array:
        return x.to(dtype)

    def expand_dims(self, x: Array, axis: int) -> Array:
        return torch.unsqueeze(x, axis)

    def transpose(self, x: Array, axes: Any = None) -> Array:
        return torch.permute(x, tuple(reversed(range(x.ndim)) if axes is None else axes))

    def sort(self, x: Array, axis: int = -1) -> Array:
        return torch.sort(x, axis).values

    def var(self, x: Array, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
        return torch.var(x, axis, correction=ddof, keepdim=keepdims)

    def std(self, x: Array, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
        return torch.std(x, axis, correction=ddof, keepdim=keepdims)

    def median(self, x: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
        """Select the middle values. `torch.quantile` would sort, and `torch.median` gives only the lower."""
        values, along = (x.reshape(-1), 0) if axis is None else (x, axis)
        lower = torch.median(values, along, keepdims).values
        upper = lower if values.shape[along] % 2 else -torch.median(-values, along, keepdims).values
        middle = (lower + upper) / 2
        return middle.reshape((1,) * x.ndim) if axis is None and keepdims else middle

    def cumsum(self, x: Array, axis: int | None = None) -> Array:
        return torch.cumsum(x.reshape(-1), 0) if axis is None else torch.cumsum(x, axis)

    def take_along_axis(self, x: Array, indices: Array, axis: int = -1) -> Array:
        return torch.take_along_dim(x, indices, axis)


def with_tensors_on(function: Callable[..., Any], device: Any, dtype: Any) -> Callable[..., Any]:
    """Return a copy of the function whose global tensors and modules have this device and dtype."""

    def convert(value: Any) -> Any:
        if isinstance(value, torch.nn.Module):
            return copy.deepcopy(value).requires_grad_(False).to(device, dtype)
        if isinstance(value, torch.Tensor):
            return value.detach().to(device, dtype if value.is_floating_point() else value.dtype)
        return value

    return Rebinder(function, convert).rebound(function)
