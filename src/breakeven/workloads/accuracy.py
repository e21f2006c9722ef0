"""Decide whether an output is accurate, in the same way for every kind of workload.

No check uses BLAS, because its threads would keep spinning during the next measurement.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from breakeven.core.arrays import HostArray
from breakeven.core.cases import Shape
from breakeven.core.dtypes import DType

# A chunk of this many elements is small enough that its temporaries stay in cache.
CHUNK = 2**15
# A single value is wrong if it is off by this many error limits, of its own size or of the typical one.
LIMITS_PER_VALUE = 10
NOT_FINITE = "an output holds NaN or infinity, or is not zero where it should be"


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
    is_numerical: bool = False  # the fault is in the values, and not in the output's form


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
                return Verdict(error, NOT_FINITE, is_numerical=True)
            error = measured
            notes = self.inspect(output, error)
        except WrongOutput as fault:
            return Verdict(error, str(fault))
        if error > self.limit:
            return Verdict(error, f"the error is above its limit of {self.limit:.2g}", is_numerical=True)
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


def wrong_values(array: HostArray, reference: HostArray, limit: float, typical: float) -> dict[int, float]:
    """Return the relative error of each wrong value, by its flat position.

    The error is a norm, in which a few such values vanish among many right ones.
    """
    found: dict[int, float] = {}
    allowed = LIMITS_PER_VALUE * limit
    for number, (actual, exact) in enumerate(chunks(array, reference)):
        gaps = np.abs(actual.astype(np.float64) - exact)
        if (suspects := np.flatnonzero(gaps > allowed * typical)).size:
            ratios = gaps[suspects] / np.maximum(np.abs(exact[suspects]), typical or np.finfo(float).tiny)
            wrong = ratios > allowed
            found.update(
                zip((suspects[wrong] + number * CHUNK).tolist(), ratios[wrong].tolist(), strict=True)
            )
    return found


def wrong_values_fault(wrong: Mapping[int, float], shape: Shape, output: str = "its output") -> str:
    """Say how many values are wrong, and where the worst is. The values themselves may be private."""
    worst = max(wrong, key=wrong.__getitem__)
    place = ", ".join(map(str, np.unravel_index(worst, shape)))
    verb = "are" if len(wrong) > 1 else "is"
    return (
        f"{len(wrong):,} of the {math.prod(shape):,} values of {output} {verb} wrong, though the error is "
        f"within its limit: the worst, at [{place}], has a relative error of {wrong[worst]:.2g}"
    )


def same_bits(first: HostArray, second: HostArray) -> bool:
    bits = f"u{first.itemsize}"
    return all(np.array_equal(a.view(bits), b.view(bits)) for a, b in chunks(first, second))
