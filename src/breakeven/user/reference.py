"""Run the user's code in float64, to get its reference and to find what would make its times misleading."""

import contextlib
import functools
import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from breakeven.core.arrays import HostArray
from breakeven.core.cases import Case, Shape
from breakeven.core.dtypes import FLOAT64
from breakeven.core.operands import Operand, format_operands
from breakeven.user.errors import UserCodeError
from breakeven.workloads.store import SEED, ArrayStore, CaseData

# Two runs may differ by this much, because threads add their parts up in any order.
RERUN_TOLERANCE = 1e-6
NEAR_ZERO = 1e-9
NO_WORK = "it returns only its inputs, or views of them, so there is no work to time"
CACHED_RESULT = "it hands out an earlier result again, so only its cache would be timed"


def as_real(array: HostArray) -> HostArray:
    """Return a complex array as real and imaginary parts along a new last axis, and any other as it is."""
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


def is_integral(array: HostArray) -> bool:
    """Return whether the array holds integers or booleans."""
    return array.dtype.kind in "biu"


def is_view(array: HostArray, others: Sequence[HostArray]) -> bool:
    """Return whether the array may share memory with any of the others."""
    return any(np.may_share_memory(array, each) for each in others)


def _agree(first: Sequence[HostArray], second: Sequence[HostArray], tolerance: float) -> bool:
    """Return whether two lists of outputs match. The tolerance is relative to each output's largest value."""

    def close(a: HostArray, b: HostArray) -> bool:
        scale = np.abs(a[np.isfinite(a)].astype(np.complex128)).max(initial=0)
        return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=tolerance * scale)

    return len(first) == len(second) and all(map(close, first, second))


def _check_values(outputs: Sequence[HostArray]) -> None:
    """Raise UserCodeError if the outputs are all empty, are not numbers, or hold NaN."""
    if not any(each.size for each in outputs):
        raise UserCodeError("it returns nothing: return its result, even one that it wrote into an input")
    for each in outputs:
        if each.dtype.kind not in "biufc":
            raise UserCodeError(f"it returns an array of {each.dtype}, not of numbers")
        if np.isnan(each).any():
            raise UserCodeError(
                "its FP64 result holds NaN: inputs given by their sizes are standard normal, and so half "
                "negative. Give your own arrays; or if NaN is meant, return a mask"
            )


@dataclass(frozen=True)
class UserCaseData(CaseData):
    """Adds to a case's data what running the user's code in float64 has shown."""

    resident: list[int]  # the positions of the inputs that stay on the device
    changed: list[int]  # the positions of the inputs that it overwrites
    cancelled: list[int]  # the positions of the outputs that are zero except for rounding
    notes: list[str]


class ReferenceRun:
    """Runs a UserWorkload at one shape. Raises UserCodeError if the code cannot be measured honestly."""

    def __init__(
        self, workload: Any, shape: Shape, store: ArrayStore, inputs: Sequence[HostArray | Shape]
    ) -> None:
        self.workload, self.shape, self.store = workload, shape, store
        self.inputs = [
            store.standard_normal(position, each) if isinstance(each, tuple) else each
            for position, each in enumerate(inputs)
        ]
        # Every call gets the same arrays, as it does when it is timed, so that a cache would recognise them.
        self._working = [each.copy() for each in self.inputs]
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            returned = self.workload.exact(self.shape, self._working)
        _check_values(returned)
        pairs = enumerate(zip(self._working, self.inputs, strict=True))
        self.changed = [position for position, pair in pairs if not np.array_equal(*pair, equal_nan=True)]
        views = [is_view(each, self._working) for each in returned]
        if all(views) and not self.changed:
            raise UserCodeError(NO_WORK)
        self.outputs = [each.copy() for each in returned]
        self._check_repeatable([each for each, view in zip(returned, views, strict=True) if not view])
        self._check_depends_on_inputs()
        self.cancelled = self._cancelled_outputs()
        float_dtypes = {x.dtype.name for x in map(as_real, returned) if not is_integral(x)}
        narrow = min(float_dtypes - {"float64"}, default="")
        remarks = {
            "it prints, which is in its time unless jax compiles it": printed.getvalue(),
            "it overwrites an input, so each call is given a copy, which is in its time": self.changed,
            f"it returns {narrow} even for float64 inputs, so its reference is no finer": narrow,
        }
        self.notes = [remark for remark, holds in remarks.items() if holds]
        self.reference = [store.append(as_real(each), FLOAT64) for each in self.outputs]

    def _rerun(self, inputs: Sequence[HostArray]) -> list[HostArray]:
        """Copy these values into the arrays of the first call, and call the code on them again."""
        for working, values in zip(self._working, inputs, strict=True):
            working[...] = values
        return self.workload.exact(self.shape, self._working)

    def _check_repeatable(self, fresh_outputs: Sequence[HostArray]) -> None:
        """Raise UserCodeError if a second call gives another answer, or hands out a cached one.

        `fresh_outputs` are the outputs of the first call that are not views of an input.
        """
        again = self._rerun(self.inputs)
        if not _agree(self.outputs, again, RERUN_TOLERANCE):
            raise UserCodeError(
                "it gives another answer on the same inputs, so none can be checked: pass random numbers "
                "and state in as inputs"
            )
        if fresh_outputs and all(each.flags.writeable and is_view(each, again) for each in fresh_outputs):
            for each in fresh_outputs:  # a reused buffer is filled again, but a cached result is not
                each[...] = 1
            if not _agree(self.outputs, self._rerun(self.inputs), RERUN_TOLERANCE):
                raise UserCodeError(CACHED_RESULT)

    def _rerun_with_noise(self, scale: float, amplitude: float) -> list[HostArray] | None:
        """Return the outputs for float inputs that are scaled and have noise added.

        Return None if the code raises, which also shows that it looks at its inputs.
        """
        noise = np.random.default_rng(SEED)
        others = [x if is_integral(x) else scale * x + amplitude * noise.random(x.shape) for x in self.inputs]
        with contextlib.suppress(Exception):
            return self._rerun(others)
        return None

    def _check_depends_on_inputs(self) -> None:
        """Raise UserCodeError if the answer stays exactly the same on very different inputs."""
        if all(map(is_integral, self.inputs)) or all(map(is_integral, self.outputs)):
            return  # such an answer may rightly stay the same
        answers = (self._rerun_with_noise(*each) for each in [(0.5, 0.5), (-1e3, 1e3)])
        if all(each is not None and _agree(self.outputs, each, 0) for each in answers):
            raise UserCodeError(
                "it gives the same answer on other inputs: it ignores them, or keeps an earlier result"
            )

    def _cancelled_outputs(self) -> list[int]:
        """Return the positions of the outputs that are zero except for rounding.

        The mean of centred values is an example. Such an output is tiny, and changes by more than 1% when the
        inputs change very slightly.
        """
        floats = {position: x for position, x in enumerate(self.outputs) if not is_integral(x)}
        tiny = [position for position, x in floats.items() if np.abs(x).max(initial=0) < NEAR_ZERO]
        nudged = tiny and self._rerun_with_noise(1 + 1e-9, 1e-12)
        if not nudged or len(nudged) != len(self.outputs):
            return []
        return [position for position in tiny if not _agree([floats[position]], [nudged[position]], 0.01)]

    def case_data(self, case: Case) -> UserCaseData:
        """Store the inputs in the case's dtype. The outputs' bytes are counted in that dtype too."""
        streams = [self.store.append(each, case.dtype) for each in self.inputs]
        resident, weights = self.workload.resident(self.shape), self.workload.weights()
        operands = [Operand(each.shape, position in resident) for position, each in enumerate(streams)]
        if weights:
            operands.append(Operand((weights,), True))
        storage = case.dtype.storage
        outputs = (replace(x, storage=storage) if x.storage == "float64" else x for x in self.reference)
        written = sum(each.nbytes for each in outputs)
        columns = {
            "bytes": sum(each.nbytes for each in streams) + weights * case.dtype.itemsize + written,
            "bytes_in": sum(each.nbytes for position, each in enumerate(streams) if position not in resident),
            "bytes_out": written,
            "inputs": format_operands(operands),
        }
        facts = resident, self.changed, self.cancelled, self.notes
        return UserCaseData(case, streams, [each.shape for each in streams], self.reference, columns, *facts)

    @functools.cached_property
    def flops(self) -> int | None:
        """Return the FLOPs of one call, or None if they cannot be counted."""
        with contextlib.suppress(Exception):
            return self.workload.flops(self.shape, [each.copy() for each in self.inputs])
        return None


@functools.lru_cache(maxsize=1)  # all the dtypes of a shape share one run
def run_reference(workload: Any, shape: Shape, store: ArrayStore) -> ReferenceRun:
    with np.errstate(all="ignore"):
        return ReferenceRun(workload, shape, store, workload.inputs(shape))
