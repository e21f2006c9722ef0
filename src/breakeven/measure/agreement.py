"""Say whether the results of two callables agree, whichever libraries made them."""

import math
import sys
from typing import Any

import ml_dtypes
import numpy as np

from breakeven.core.units import plural
from breakeven.measure.waiting import library_of, parts

UNEQUAL = "its values are not equal"


def _on_host(value: Any) -> Any:
    library = library_of(value)
    if library == "torch" and hasattr(value, "detach"):
        value = value.detach().cpu().to_dense()
    if library in ("torch", "mlx") and str(getattr(value, "dtype", "")).endswith("bfloat16"):
        wide = (
            value.float().numpy()
            if library == "torch"
            else np.array(value.astype(sys.modules["mlx.core"].float32))
        )
        return wide.astype(ml_dtypes.bfloat16)
    if library == "cupy":
        return value.get()
    if library == "pandas" and hasattr(value, "axes"):
        return value.copy()
    is_array = (
        isinstance(value, float | complex) or hasattr(value, "__array__") or hasattr(value, "__dlpack__")
    )
    return np.asarray(value).copy() if is_array else value


def snapshot(result: object) -> list[Any]:
    """Return copies of a result's parts, which no later call can overwrite."""
    return list(map(_on_host, parts(result)))


def _of_tables(first: Any, second: Any) -> str | None:
    if len(first.axes) != len(second.axes) or not all(
        x.equals(y) for x, y in zip(first.axes, second.axes, strict=True)
    ):
        return "its index or its columns are not the same"
    tables = (each if each.ndim > 1 else each.to_frame() for each in (first, second))
    for ours, theirs in zip(*([column for _, column in each.items()] for each in tables), strict=True):
        if not ours.isna().equals(theirs.isna()):
            return "other values are missing"
        if how := _of_arrays(ours.dropna().to_numpy(), theirs.dropna().to_numpy()):
            return how
    return None


def _of_arrays(first: Any, second: Any) -> str | None:
    if first.shape != second.shape:
        return f"its shape is {second.shape}, not {first.shape}"
    if not (floats := [x.dtype for x in (first, second) if x.dtype.kind in "fcV"]):
        is_missing = (first != first) & (second != second)
        return None if np.all((first == second) | is_missing) else UNEQUAL
    # A sum in another order loses more digits, but libraries add 16-bit floats up in 32 bits.
    precision = max(float(ml_dtypes.finfo(each).eps) for each in floats)
    limit = 4 * precision if precision > 1e-4 else math.sqrt(precision)
    first, second = (x.astype(complex if x.dtype.kind == "c" else float) for x in (first, second))
    sizes = np.abs(first[np.isfinite(first) & (first != 0)])
    typical = float(np.median(sizes)) if sizes.size else 0.0
    if wrong := np.count_nonzero(~np.isclose(second, first, limit, limit * typical, equal_nan=True)):
        return f"{wrong:,} of its {first.size:,} values {'is' if wrong == 1 else 'are'} not the same"
    return None


def _of_parts(first: Any, second: Any) -> str | None:
    if all(library_of(each) == "pandas" and hasattr(each, "axes") for each in (first, second)):
        return _of_tables(first, second)
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return _of_arrays(np.asarray(first), np.asarray(second))
    has_equality = any("__eq__" in vars(each) for each in type(first).__mro__[:-1])
    return UNEQUAL if has_equality and first != second else None


def difference(first: list[Any], second: list[Any]) -> str | None:
    """Say how the second snapshot differs by more than rounding can explain, if it does."""
    if len(first) != len(second):
        return f"it has {plural(len(second), 'part')}, not {len(first)}"
    return next(filter(None, map(_of_parts, first, second)), None)
