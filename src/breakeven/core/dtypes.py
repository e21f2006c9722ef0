"""This module lists the number formats (dtypes), with their names and how their values are stored."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from breakeven.core.errors import unknown


def numpy_dtype(name: str) -> np.dtype[Any]:
    """Return the numpy dtype of this name, which may be one that ml_dtypes adds, such as bfloat16."""
    if not hasattr(np, name):
        import ml_dtypes  # noqa: F401  (registers its types; slow, so only when needed)
    return np.dtype(name)


@dataclass(frozen=True)
class DType:
    """A DType describes one number format, independently of any library."""

    name: str
    storage: str  # the name of the numpy dtype that holds the values
    itemsize: int
    roundoff: float  # the largest relative error of rounding one value
    aliases: tuple[str, ...] = ()
    # An 8-bit format stores each value times `scale`, up to a magnitude of `max_magnitude`.
    scale: int = 1
    max_magnitude: int | None = None

    def __str__(self) -> str:
        return self.name

    @property
    def numpy(self) -> np.dtype[Any]:
        return numpy_dtype(self.storage)

    @property
    def result(self) -> "DType":
        """Return the dtype of an output. That is float32 for 8-bit inputs, because a sum would not fit."""
        return FLOAT32 if self.max_magnitude else self

    def stored(self, values: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        """Return the values rounded to this dtype. An 8-bit dtype scales and clips them first."""
        if self.max_magnitude:
            values = np.clip(values * self.scale, -self.max_magnitude, self.max_magnitude)
        return (np.rint(values) if self.numpy.kind == "i" else values).astype(self.numpy)

    @property
    def accumulator(self) -> "DType":
        """Return the dtype in which sums and intermediate values are kept."""
        return FLOAT64 if self == FLOAT64 else FLOAT32

    @property
    def is_narrow(self) -> bool:
        """Return whether this dtype has fewer than 32 bits."""
        return self.itemsize < FLOAT32.itemsize


FLOAT64 = DType("float64", "float64", 8, 2.0**-53, ("fp64", "f64", "double"))
FLOAT32 = DType("float32", "float32", 4, 2.0**-24, ("fp32", "f32", "single"))
TF32 = DType("tf32", "float32", 4, 2.0**-11, ("tensorfloat32",))
BFLOAT16 = DType("bfloat16", "bfloat16", 2, 2.0**-8, ("bf16",))
FLOAT16 = DType("float16", "float16", 2, 2.0**-11, ("fp16", "f16", "half"))
# The scales suit standard normal values: float8 clips at 7 deviations, and int8 at 4, where it errs least.
FLOAT8 = DType(
    "float8_e4m3", "float8_e4m3fn", 1, 2.0**-4, ("fp8", "e4m3", "fp8_e4m3", "float8_e4m3fn"), 64, 448
)
INT8 = DType("int8", "int8", 1, 2.0**-7, ("i8",), 32, 127)

DTYPES = (FLOAT64, FLOAT32, TF32, BFLOAT16, FLOAT16, FLOAT8, INT8)
FLOATS = (FLOAT64, FLOAT32, BFLOAT16, FLOAT16)


@functools.lru_cache(maxsize=64)
def parse_dtype(text: str) -> DType:
    spelling = text.strip().lower()
    for dtype in DTYPES:
        if spelling == dtype.name or spelling in dtype.aliases:
            return dtype
    raise unknown("dtype", text, (dtype.name for dtype in DTYPES))
