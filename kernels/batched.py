"""A batched GEMM computes many small products at once, as attention does.

It is written in the same way as a user's own workload.
"""

from typing import Any

from breakeven.core.arrays import Array
from breakeven.user.function import workload


@workload(
    name="batched.gemm",
    inputs={"a": "batch m k", "b": "batch k n"},
    shapes=[
        *("2x16x16x16", "12x128x32x128", "384x128x64x128", "96x128x128x64", "16x512x512x64"),
        *("12x1x64x128", "384x1x128x64", "256x1x128x1024"),
    ],
)
def batched_gemm(xp: Any, a: Array, b: Array) -> Array:
    return a @ b
