"""The recurrence x ← ax + b gives any amount of dependent work, and has a closed form to check it against."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from breakeven.core.arrays import Array, HostArray
from breakeven.core.cases import Case, Shape
from breakeven.core.dtypes import FLOAT32, DType
from breakeven.workloads import ArrayWorkload, SweepLimits

from . import checks

# Each step adds one roundoff to the error limit, as errors need not cancel. Uncapped, it would check nothing.
MAX_ROUNDINGS = 2**13
MAX_FLOAT32_STEPS = 2**17


def constants(steps: int) -> tuple[float, float]:
    """Return a and b. Both are exact in float32, and the last step changes x about as much as the first."""
    steps = min(steps, 2**23)  # with more, a would round to 1
    return float(np.float32(1 - 0.5 / steps)), float(np.float32(1 / steps))


def closed_form(x: HostArray, steps: int, sign: int = 1) -> HostArray:
    """Return x after this many steps, without iterating. A `sign` of -1 replaces a with -a."""
    a, b = constants(steps)
    a *= sign
    return x * a**steps + b * (steps if a == 1 else (1 - a**steps) / (1 - a))


def iterated(x: Array, steps: int, a: Array, b: Array) -> Array:
    for _ in range(steps):
        x = x * a + b
    return x


def _refusal(case: Case) -> str | None:
    if case.dtype != FLOAT32 or case.shape[1] <= MAX_FLOAT32_STEPS:
        return None
    return f"float32 would round away too much of each step's change: use at most {MAX_FLOAT32_STEPS} steps"


def workload(
    name: str, axes: str, sweep: Callable[[SweepLimits, DType], list[Shape]], **details: Any
) -> ArrayWorkload:
    """Return a workload that runs the recurrence. Its shape is a vector's length and the number of steps."""
    defaults: dict[str, Any] = {
        "inputs": lambda shape: [shape[:1]],
        "reference": closed_form,
        "dtypes": (FLOAT32,),
        "scopes": ("kernel", "resident"),
    }
    return ArrayWorkload(
        name=name,
        axes=axes,
        sweep=sweep,
        output=lambda shape: shape[:1],
        flops=lambda shape: 2 * math.prod(shape),
        keywords=lambda shape: {"steps": shape[1]},
        error_limit=lambda shape, dtype: checks.error_limit(dtype, 8 + min(shape[1], MAX_ROUNDINGS)),
        expected_norm=lambda x, *others, steps: math.sqrt(x.size) / 2,
        refusal=_refusal,
        in_suite=False,
        **defaults | details,
    )
