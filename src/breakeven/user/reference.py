"""Runs the user's code in float64: for its reference, and to find what would make its times a lie."""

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

# Two runs may differ by this much, as threads add up in any order.
REPEATABLE = 1e-6
TINY = 1e-9
IDLING = "it returns only its inputs, or views of them, so there is no work to time"
KEEPING = "it hands out an earlier result again, so only its cache would be timed"


def as_real(array: HostArray) -> HostArray:
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


def is_whole(array: HostArray) -> bool:
    return array.dtype.kind in "biu"


def is_view(array: HostArray, others: Sequence[HostArray]) -> bool:
    return any(np.may_share_memory(array, each) for each in others)


def _agree(first: Sequence[HostArray], second: Sequence[HostArray], within: float) -> bool:
    def close(a: HostArray, b: HostArray) -> bool:
        scale = np.abs(a[np.isfinite(a)].astype(np.complex128)).max(initial=0)
        return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=within * scale)

    return len(first) == len(second) and all(map(close, first, second))


def _check_values(outputs: Sequence[HostArray]) -> None:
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
    """Adds what running the user's code in float64 has shown."""

    resident: list[int]  # the positions of the inputs that stay on the device
    changed: list[int]  # the positions of the inputs that it overwrites
    cancelled: list[int]  # the positions of the outputs that are zero except for rounding
    notes: list[str]


class ReferenceRun:
    """Runs a UserWorkload at one shape. Raises UserCodeError if the code cannot be measured honestly."""

    def __init__(self, workload: Any, shape: Shape, store: ArrayStore) -> None:
        self.workload, self.shape, self.store = workload, shape, store
        self.inputs = [
            store.standard_normal(position, each) if isinstance(each, tuple) else each
            for position, each in enumerate(workload.inputs(shape))
        ]
        # The same arrays in every call, as when it is timed: a cache would know them again.
        self._working = [each.copy() for each in self.inputs]
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            returned = self.workload.exact(self.shape, self._working)
        _check_values(returned)
        pairs = enumerate(zip(self._working, self.inputs, strict=True))
        self.changed = [position for position, pair in pairs if not np.array_equal(*pair, equal_nan=True)]
        views = [is_view(each, self._working) for each in returned]
        if all(views) and not self.changed:
            raise UserCodeError(IDLING)
        self.outputs = [each.copy() for each in returned]
        self._check_repeatable([each for each, view in zip(returned, views, strict=True) if not view])
        self._check_attentive()
        self.cancelled = self._cancelled()
        narrow = min(
            {x.dtype.name for x in map(as_real, returned) if not is_whole(x)} - {"float64"}, default=""
        )
        remarks = {
            "it prints, which is in its time unless jax compiles it": printed.getvalue(),
            "it overwrites an input, so each call is given a copy, which is in its time": self.changed,
            f"it returns {narrow} even for float64 inputs, so its reference is no finer": narrow,
        }
        self.notes = [remark for remark, holds in remarks.items() if holds]
        self.reference = [store.append(as_real(each), FLOAT64) for each in self.outputs]

    def _again(self, inputs: Sequence[HostArray]) -> list[HostArray]:
        for working, values in zip(self._working, inputs, strict=True):
            working[...] = values
        return self.workload.exact(self.shape, self._working)

    def _check_repeatable(self, made: Sequence[HostArray]) -> None:
        again = self._again(self.inputs)
        if not _agree(self.outputs, again, REPEATABLE):
            raise UserCodeError(
                "it gives another answer on the same inputs, so none can be checked: pass random numbers "
                "and state in as inputs"
            )
        if made and all(each.flags.writeable and is_view(each, again) for each in made):
            for each in made:  # a buffer of its own would be filled anew
                each[...] = 1
            if not _agree(self.outputs, self._again(self.inputs), REPEATABLE):
                raise UserCodeError(KEEPING)

    def _with_noise(self, kept: float, added: float) -> list[HostArray] | None:
        """None if it raises, which shows that it looks at its inputs."""
        noise = np.random.default_rng(SEED)
        others = [x if is_whole(x) else kept * x + added * noise.random(x.shape) for x in self.inputs]
        with contextlib.suppress(Exception):
            return self._again(others)
        return None

    def _check_attentive(self) -> None:
        if all(map(is_whole, self.inputs)) or all(map(is_whole, self.outputs)):
            return  # such an answer may rightly stay the same
        answers = (self._with_noise(*each) for each in [(0.5, 0.5), (-1e3, 1e3)])
        if all(each is not None and _agree(self.outputs, each, 0) for each in answers):
            raise UserCodeError(
                "it gives the same answer on other inputs: it ignores them, or keeps an earlier result"
            )

    def _cancelled(self) -> list[int]:
        """The outputs that are zero but for rounding, such as the mean of centred values."""
        tiny = [
            at for at, x in enumerate(self.outputs) if not is_whole(x) and np.abs(x).max(initial=0) < TINY
        ]
        nudged = tiny and self._with_noise(1 + 1e-9, 1e-12)
        if not nudged or len(nudged) != len(self.outputs):
            return []
        return [at for at in tiny if not _agree([self.outputs[at]], [nudged[at]], 0.01)]

    def case_data(self, case: Case) -> UserCaseData:
        """Store the inputs in the case's dtype. The outputs' bytes are counted in that dtype too."""
        streams = [self.store.append(each, case.dtype) for each in self.inputs]
        resident, weights = self.workload.resident(self.shape), self.workload.weights()
        operands = [Operand(each.shape, position in resident) for position, each in enumerate(streams)]
        if weights:
            operands.append(Operand((weights,), True))
        outputs = (
            replace(x, storage=case.dtype.storage) if x.storage == "float64" else x for x in self.reference
        )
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
        with contextlib.suppress(Exception):
            return self.workload.flops(self.shape, [each.copy() for each in self.inputs])
        return None


@functools.lru_cache(maxsize=1)  # all the dtypes of a shape share one run
def run_reference(workload: Any, shape: Shape, store: ArrayStore) -> ReferenceRun:
    with np.errstate(all="ignore"):
        return ReferenceRun(workload, shape, store)
