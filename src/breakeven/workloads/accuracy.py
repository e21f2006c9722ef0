"""Judges an output against its FP64 reference. Without BLAS, whose threads would go on spinning."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from breakeven import workloads
from breakeven.core.arrays import HostArray
from breakeven.core.cases import Case
from breakeven.workloads.store import Reference, parts_of

# Small enough that the temporaries stay in cache.
CHUNK = 2**15


@dataclass(frozen=True)
class Verdict:
    error: float
    fault: str | None = None
    notes: tuple[str, ...] = ()


def _chunks(*arrays: HostArray) -> Iterator[list[HostArray]]:
    flat = [array.reshape(-1) for array in arrays]
    return ([each[start : start + CHUNK] for each in flat] for start in range(0, flat[0].size, CHUNK))


def is_finite(array: HostArray) -> bool:
    return all(np.isfinite(chunk).all() for (chunk,) in _chunks(array))


def _squared_distance(array: HostArray, reference: HostArray) -> float:
    differences = (ours.astype(np.float64) - exact for ours, exact in _chunks(array, reference))
    return sum(float(np.einsum("i,i", each, each)) for each in differences)


def _same_bits(first: HostArray, second: HostArray) -> bool:
    bits = f"u{first.itemsize}"
    return all(np.array_equal(a.view(bits), b.view(bits)) for a, b in _chunks(first, second))


class ArrayChecker:
    def __init__(self, case: Case, inputs: Sequence[HostArray], reference: Reference) -> None:
        self.case, self.inputs, self.norm = case, inputs, reference.norm
        self.workload = workloads.installed()[case.workload]
        self.indices = [part.output for part in parts_of(case.workload, case.shape)]
        self.expected = [stored.load() for stored in reference.parts]

    def __call__(self, output: HostArray) -> Verdict:
        shape, dtype = self.workload.output(self.case.shape), self.case.dtype.result
        if output.shape != shape:
            return Verdict(math.inf, f"the output has the shape {output.shape}, not {shape}")
        if output.dtype != dtype.numpy:
            return Verdict(math.inf, f"the output is {output.dtype}, not {dtype.storage}")
        if not is_finite(output):
            return Verdict(math.inf, "the output holds NaN or infinity, or was not all written")
        pieces = [output[index] for index in self.indices]
        distance = math.sqrt(sum(map(_squared_distance, pieces, self.expected)))
        error = distance / self.norm if self.norm else math.inf if distance else 0.0
        return Verdict(error, self._fault(output, error))

    def _fault(self, output: HostArray, error: float) -> str | None:
        limit = self.workload.error_limit(self.case.shape, self.case.dtype)
        if error > limit:
            return f"the error is above its limit of {limit:.2g}"
        # A sum that happens to be small would otherwise let a kernel that did nothing pass.
        rounding = self.case.dtype.roundoff * self.norm
        if not any(chunk.any() for (chunk,) in _chunks(output)) and error * self.norm > rounding:
            return "the output is all zeros"
        if self.workload.is_copy and np.may_share_memory(output, self.inputs[0]):
            return "the output is an alias of the input, not a copy"
        if self.workload.is_copy and not _same_bits(output, self.inputs[0]):
            return "the copy is not bit-exact"
        return None
