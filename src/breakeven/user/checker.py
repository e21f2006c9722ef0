"""Measures the error of the user's outputs, of which there may be any number, of any dtype."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from breakeven.core.arrays import HostArray
from breakeven.user.reference import IDLING, UserCaseData, as_real, is_view, is_whole
from breakeven.workloads.accuracy import AccuracyChecker, WrongOutput


def _error(output: HostArray, exact: HostArray) -> float:
    """Whole numbers may be indices, where one that differs is no worse for differing by much."""
    ours, theirs = output.astype(np.float64).reshape(-1), exact.astype(np.float64).reshape(-1)
    differing, finite = ours != theirs, np.isfinite(theirs)
    if not (np.isfinite(ours) == finite).all() or differing[~finite].any():
        return math.inf
    if not differing.any():
        return 0.0
    scale = np.abs(theirs[finite]).max() or math.nan  # or large values would overflow when squared
    gaps, values = (ours[finite] - theirs[finite]) / scale, theirs[finite] / scale
    relative = math.sqrt(np.einsum("i,i", gaps, gaps) / np.einsum("i,i", values, values))
    relative = math.inf if math.isnan(relative) else relative
    return min(relative, float(differing.mean())) if is_whole(exact) else relative


class UserChecker(AccuracyChecker):
    """The error is that of the worst output, so that a large output cannot hide a small one."""

    def __init__(self, data: UserCaseData, inputs: Sequence[HostArray], limit: float) -> None:
        self.data, self.inputs, self.limit = data, inputs, limit
        self.expected = [each.load() for each in data.reference]

    def error(self, output: Any) -> float:
        outputs = [as_real(np.asarray(each)) for each in output]
        for number, (used, stored) in enumerate(zip(self.inputs, self.data.streams, strict=True), start=1):
            if used.tobytes() != stored.load().tobytes():
                raise WrongOutput(f"it overwrites its input {number}, which the plain function does not")
        if outputs and all(is_view(each, self.inputs) for each in outputs):
            raise WrongOutput(IDLING)
        if (ours := [x.shape for x in outputs]) != (theirs := [x.shape for x in self.expected]):
            raise WrongOutput(f"its outputs have the shapes {ours}, not {theirs}")
        with np.errstate(all="ignore"):
            # An output that should be zero is measured against 1.
            return max(
                _error(array.astype(np.float64) + 1, exact + 1)
                if at in self.data.cancelled
                else _error(array, exact)
                for at, (array, exact) in enumerate(zip(outputs, self.expected, strict=True))
            )

    def inspect(self, output: Any, error: float) -> Sequence[str]:
        # A Python number is float64 whatever computed it, so only arrays show their dtype.
        dtype, arrays = self.data.case.dtype, [as_real(np.asarray(x)) for x in output if hasattr(x, "dtype")]
        others = {each.dtype for each in arrays if not is_whole(each)} - {dtype.numpy}
        if coarse := [each for each in others if each.itemsize <= dtype.itemsize]:
            raise WrongOutput(f"it returns {coarse[0]}, not {dtype.storage}")
        widening = "a wider scalar, array or cast within it may have slowed it"
        return [*self.data.notes, *(f"it returns {each}, not {dtype.storage}: {widening}" for each in others)]
