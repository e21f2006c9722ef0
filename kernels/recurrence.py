"""x ← ax + b, over and over: any amount of dependent work, with a closed form to check it against."""

import math

import numpy as np

from breakeven.cases import Shape
from breakeven.dtypes import DType
from breakeven.workloads import Array, HostArray

from . import checks

# Roundings need not cancel here, but a limit that grew without end would check nothing.
MOST_ROUNDINGS = 2**13


def constants(steps: int) -> tuple[float, float]:
    """Exact in float32, and such that the last step changes x about as much as the first."""
    return float(np.float32(1 - 0.5 / steps)), float(np.float32(1 / steps))


def closed_form(x: HostArray, steps: int, sign: int = 1) -> HostArray:
    a, b = constants(steps)
    a *= sign
    return x * a**steps + b * (steps if a == 1 else (1 - a**steps) / (1 - a))


def iterated(x: Array, steps: int, a: Array, b: Array) -> Array:
    for _ in range(steps):
        x = x * a + b
    return x


def keywords(shape: Shape) -> dict[str, int]:
    return {"steps": shape[-1]}


def error_limit(shape: Shape, dtype: DType) -> float:
    return checks.error_limit(dtype, roundings=8 + min(shape[-1], MOST_ROUNDINGS))


def expected_norm(x: HostArray, *others: HostArray, steps: int) -> float:
    return math.sqrt(x.size) / 2
