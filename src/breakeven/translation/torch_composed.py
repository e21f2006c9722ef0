"""This module builds the functions of numpy that torch lacks, from the ones that it has."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from breakeven.core.arrays import Array


def _like(x: Array, values: Any) -> Array:
    """Return the values as a tensor on the device of `x`, in its dtype if that is a float."""
    return torch.as_tensor(values, dtype=x.dtype if x.is_floating_point() else None, device=x.device)


def apply_along_axis(function: Callable[..., Array], axis: int, x: Array, *more: Any) -> Array:
    lines = torch.movedim(x, axis, -1)
    results = torch.stack([function(line, *more) for line in lines.reshape(-1, lines.shape[-1])])
    results = results.reshape(lines.shape[:-1] + results.shape[1:])
    new_axes = range(x.ndim - 1, results.ndim)
    return torch.movedim(results, [*new_axes], [axis % x.ndim + at for at in range(len(new_axes))])


def cov(x: Array, y: Array = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Array:
    variables = [each if rowvar or each.ndim == 1 else each.t() for each in (x, y) if each is not None]
    correction = int(not bias) if ddof is None else ddof
    return torch.cov(variables[0] if y is None else torch.vstack(variables), correction=correction)


def corrcoef(x: Array, y: Array = None, rowvar: bool = True) -> Array:
    covariance = cov(x, y, rowvar)
    spread = covariance.diagonal().sqrt()
    return covariance / spread[:, None] / spread


def digitize(x: Array, bins: Any, right: bool = False) -> Array:
    return torch.bucketize(x, _like(x, bins), right=not right)


def histogram(
    x: Array, bins: Any = 10, range: Any = None, density: bool = False, weights: Array = None
) -> tuple[Array, Array]:
    """Count with calls that exist on a GPU too, which `torch.histogram` does not."""
    if isinstance(bins, int):
        low, high = map(float, range or torch.aminmax(x))
        bins = np.linspace(*((low - 0.5, high + 0.5) if low == high else (low, high)), bins + 1)
    edges, values = _like(x, bins), x.reshape(-1)
    places = torch.bucketize(values, edges, right=True) - (values == edges[-1]).long()
    counts = torch.bincount(places, None if weights is None else weights.reshape(-1), len(edges) + 1)[1:-1]
    return counts / torch.diff(edges) / counts.sum() if density else counts, edges


def interp(x: Array, xp: Any, fp: Any) -> Array:
    known, values = _like(x, xp), _like(x, fp)
    right = torch.searchsorted(known, x.contiguous()).clamp(1, len(known) - 1)
    share = (x - known[right - 1]) / (known[right] - known[right - 1])
    return torch.lerp(values[right - 1], values[right], share.clamp(0, 1))


def logsumexp(x: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return torch.logsumexp(x, tuple(range(x.ndim)) if axis is None else axis, keepdims)


def pad(x: Array, pad_width: Any, mode: str = "constant", *, constant_values: float = 0) -> Array:
    widths = np.broadcast_to(pad_width, (x.ndim, 2))
    if mode == "constant":
        return torch.nn.functional.pad(x, widths[::-1].ravel().tolist(), value=constant_values)
    if mode not in ("edge", "reflect", "symmetric", "wrap"):
        raise NotImplementedError(f"torch has nothing like the padding mode {mode}")
    for axis, width in enumerate(widths):
        positions = np.pad(np.arange(x.shape[axis]), width, mode)  # type: ignore[call-overload]
        x = torch.index_select(x, axis, torch.as_tensor(positions, device=x.device))
    return x


def polyfit(x: Array, y: Array, deg: int) -> Array:
    powers = torch.linalg.vander(x, N=deg + 1).flip(-1)
    return torch.linalg.lstsq(powers, y.reshape(len(y), -1)).solution.reshape(deg + 1, *y.shape[1:])


def polyval(coefficients: Any, x: Array) -> Array:
    result = torch.zeros_like(x)
    for each in coefficients:
        result = result * x + each
    return result


def select(conditions: Any, choices: Any, default: Any = 0) -> Array:
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        default = torch.where(condition, choice, default)
    return default


def sliding_window_view(x: Array, window_shape: Any, axis: Any = None) -> Array:
    axes = np.arange(x.ndim) if axis is None else np.atleast_1d(axis) % x.ndim
    for each, size in zip(axes, np.atleast_1d(window_shape), strict=True):
        x = x.unfold(int(each), int(size), 1)
    return x


def trapezoid(y: Array, x: Any = None, dx: float = 1.0, axis: int = -1) -> Array:
    return torch.trapezoid(y, dx=dx, dim=axis) if x is None else torch.trapezoid(y, _like(y, x), dim=axis)


def nanmax(x: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return torch.amax(x.masked_fill(x.isnan(), -math.inf), () if axis is None else axis, keepdims)


def nanmin(x: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return -nanmax(-x, axis, keepdims=keepdims)


class Joiner:
    """Stands for `np.r_` or `np.c_`, for tensors and numbers."""

    def __init__(self, join: Callable[..., Array]) -> None:
        self._join = join

    def __getitem__(self, parts: tuple[Any, ...]) -> Array:
        first = next(each for each in parts if isinstance(each, Tensor))
        return self._join([torch.atleast_1d(torch.as_tensor(x, device=first.device)) for x in parts])


# These stand for the names of numpy that they have.
COMPOSED: dict[str, Any] = {
    each.__name__: each
    for each in (
        *(apply_along_axis, corrcoef, cov, digitize, histogram, interp, nanmax, nanmin),
        *(pad, polyfit, polyval, select, trapezoid),
    )
} | {"c_": Joiner(torch.column_stack), "r_": Joiner(torch.cat)}
