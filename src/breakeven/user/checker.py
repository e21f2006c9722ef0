"""Measure the error of the user's outputs. There may be any number of them, and of any dtype."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from breakeven.core.arrays import HostArray
from breakeven.user.reference import NO_WORK, UserCaseData, as_real, is_integral, is_view
from breakeven.workloads.accuracy import AccuracyChecker, WrongOutput


def _error(output: HostArray, exact: HostArray) -> float:
    """Return the relative error of one output, or infinity if a NaN or an infinity does not match.

    Integers may be indices, where a large difference is no worse than a small one. Their error is therefore
    at most the share of the elements that differ.
    """
    actual, expected = output.astype(np.float64).reshape(-1), exact.astype(np.float64).reshape(-1)
    differing, finite = actual != expected, np.isfinite(expected)
    if not (np.isfinite(actual) == finite).all() or differing[~finite].any():
        return math.inf
    if not differing.any():
        return 0.0
    scale = np.abs(expected[finite]).max() or math.nan  # unscaled, large values would overflow when squared
    gaps, values = (actual[finite] - expected[finite]) / scale, expected[finite] / scale
    relative = math.sqrt(np.einsum("i,i", gaps, gaps) / np.einsum("i,i", values, values))
    relative = math.inf if math.isnan(relative) else relative
    return min(relative, float(differing.mean())) if is_integral(exact) else relative


class UserChecker(AccuracyChecker):
    """Reports the error of the worst output, so that a large output cannot hide a wrong small one."""

    def __init__(self, data: UserCaseData, inputs: Sequence[HostArray], limit: float) -> None:
        self.data, self.inputs, self.limit = data, inputs, limit
        self.expected = [each.load() for each in data.reference]

    def error(self, output: Any) -> float:
        outputs = [as_real(np.asarray(each)) for each in output]
        for number, (used, stored) in enumerate(zip(self.inputs, self.data.streams, strict=True), start=1):
            if used.tobytes() != stored.load().tobytes():
                raise WrongOutput(f"it overwrites its input {number}, which the plain function does not")
        if outputs and all(is_view(each, self.inputs) for each in outputs):
            raise WrongOutput(NO_WORK)
        return self.distance(outputs)

    def distance(self, outputs: Sequence[HostArray]) -> float:
        """Return the error of the worst of these real arrays. Raise WrongOutput if their shapes are wrong."""
        if (shapes := [x.shape for x in outputs]) != (expected_shapes := [x.shape for x in self.expected]):
            raise WrongOutput(f"its outputs have the shapes {shapes}, not {expected_shapes}")
        pairs = list(zip(outputs, self.expected, strict=True))
        with np.errstate(all="ignore"):
            for position in self.data.cancelled:  # an output that should be zero is measured against 1
                pairs[position] = outputs[position].astype(np.float64) + 1, self.expected[position] + 1
            return max(_error(array, exact) for array, exact in pairs)

    def inspect(self, output: Any, error: float) -> Sequence[str]:
        """Reject a float output in another dtype that is no wider than the case's, and note a wider one."""
        # A Python number is float64 whatever computed it, so only arrays show their dtype.
        dtype, arrays = self.data.case.dtype, [as_real(np.asarray(x)) for x in output if hasattr(x, "dtype")]
        others = {each.dtype for each in arrays if not is_integral(each)} - {dtype.numpy}
        if coarse := [each for each in others if each.itemsize <= dtype.itemsize]:
            raise WrongOutput(f"it returns {coarse[0]}, not {dtype.storage}")
        widening = "a wider scalar, array or cast within it may have slowed it"
        return [*self.data.notes, *(f"it returns {each}, not {dtype.storage}: {widening}" for each in others)]
