"""Decide whether an output is accurate, in the same way for every kind of workload.

No check uses BLAS, because its threads would keep spinning during the next measurement.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from breakeven.core.arrays import HostArray
from breakeven.core.cases import Shape
from breakeven.core.dtypes import DType

# A chunk of this many elements is small enough that its temporaries stay in cache.
CHUNK = 2**15


def chunks(*arrays: HostArray) -> Iterator[list[HostArray]]:
    """Return an iterator over matching flat slices of the arrays, as one list per chunk."""
    flat = [array.reshape(-1) for array in arrays]
    return ([each[start : start + CHUNK] for each in flat] for start in range(0, flat[0].size, CHUNK))


def is_finite(array: HostArray) -> bool:
    return all(np.isfinite(chunk).all() for (chunk,) in chunks(array))


class WrongOutput(Exception):
    """The output is wrong, whatever its error may be. The message says how."""


@dataclass(frozen=True)
class Verdict:
    """A verdict holds an output's error against FP64. `fault` says why the output is inaccurate, if it is."""

    error: float
    fault: str | None = None
    notes: tuple[str, ...] = ()


class AccuracyChecker(ABC):
    """Each kind of workload measures the error in its own way, and this class gives the verdict on it."""

    limit: float

    @abstractmethod
    def error(self, output: Any) -> float:
        """Return the error against FP64. Raise WrongOutput if the output cannot be compared."""

    @abstractmethod
    def inspect(self, output: Any, error: float) -> Sequence[str]:
        """Raise WrongOutput for a fault that the error does not show. Return any notes for the row."""

    def __call__(self, output: Any) -> Verdict:
        error = math.inf
        try:
            if not math.isfinite(measured := self.error(output)):
                raise WrongOutput("an output holds NaN or infinity, or is not zero where it should be")
            error = measured
            notes = self.inspect(output, error)
            if error > self.limit:
                raise WrongOutput(f"the error is above its limit of {self.limit:.2g}")
        except WrongOutput as fault:
            return Verdict(error, str(fault))
        return Verdict(error, None, tuple(notes))


def require_array(output: HostArray, shape: Shape, dtype: DType) -> None:
    """Raise WrongOutput unless the output has this shape and dtype, and only finite values."""
    if output.shape != shape:
        raise WrongOutput(f"the output has the shape {output.shape}, not {shape}")
    if output.dtype != dtype.numpy:
        raise WrongOutput(f"the output is {output.dtype}, not {dtype.storage}")
    if not is_finite(output):
        raise WrongOutput("the output holds NaN or infinity, or was not all written")


def squared_distance(array: HostArray, reference: HostArray) -> float:
    """Return the sum of the squared differences, computed in float64."""
    differences = (actual.astype(np.float64) - exact for actual, exact in chunks(array, reference))
    return sum(float(np.einsum("i,i", each, each)) for each in differences)


def same_bits(first: HostArray, second: HostArray) -> bool:
    bits = f"u{first.itemsize}"
    return all(np.array_equal(a.view(bits), b.view(bits)) for a, b in chunks(first, second))
