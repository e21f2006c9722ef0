"""The user's code on a target: it makes its own outputs, any number of them, of any dtype."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from breakeven import workloads
from breakeven.backends.base import Backend, Call
from breakeven.core.arrays import Array, HostArray, Operation
from breakeven.core.cases import Case
from breakeven.core.errors import Unsupported
from breakeven.user.reference import IDLING, as_real, is_view, is_whole
from breakeven.user.trees import leaves
from breakeven.workloads import Workload
from breakeven.workloads.accuracy import Verdict
from breakeven.workloads.operation import BoundOperation
from breakeven.workloads.store import CaseData, ReferenceFacts


def _on_copies(operation: Operation, changed: Sequence[int], copy: Callable[[Array], Array]) -> Operation:
    return lambda *arrays: operation(*(copy(x) if at in changed else x for at, x in enumerate(arrays)))


class UserOperation(BoundOperation):
    fills_output = False

    def __init__(
        self,
        backend: Backend,
        workload: Workload,
        operation: Operation,
        hosts: Sequence[HostArray],
        findings: ReferenceFacts,
        repeat: int,
    ) -> None:
        if findings.changed and not backend.immutable:
            operation = _on_copies(operation, findings.changed, backend.namespace().copy)
        super().__init__(backend, workload, operation, hosts, (), repeat)
        self.weights = {at: backend.wait(backend.upload(hosts[at])) for at in findings.resident}
        self.output, self.fetch = lambda: None, self._fetch

    def _download(self, leaf: Any) -> Any:
        if isinstance(leaf, int | float | complex):
            return leaf
        if isinstance(leaf, np.ndarray) and self.backend.xp is not np:
            raise Unsupported("it returns a numpy array, so numpy did the work: write xp for np")
        return self.backend.download(leaf)

    def _fetch(self, result: Any) -> Any:
        return list(map(self._download, leaves(result)))

    def reusable_output(self) -> None:
        return None

    def poisoned(self, out: Array) -> Array:
        return out

    def launch(self, inputs: Sequence[Array], out: Array) -> Call:
        return functools.partial(self.operation, *inputs, None)

    def after_spoiling(self) -> Any:
        """The outputs of a call, once those of the call before have been overwritten."""
        for leaf in leaves(self.backend.wait(self.launch(self.inputs_in_place(), None)())):
            is_input = any(leaf is each for each in self.weights.values())
            if getattr(leaf, "ndim", 0) and not (is_input or is_view(self._download(leaf), self.hosts)):
                with contextlib.suppress(ValueError, RuntimeError):  # it is read-only
                    leaf[...] = 1
        return self._fetch(self.launch(self.inputs_in_place(), None)())

    def request(self) -> Call:
        operation, fetch, further = self.operation, self._fetch, range(self.repeat - 1)
        arguments: list[Array] = [*(self.weights.get(at, host) for at, host in enumerate(self.hosts)), None]
        # A jitted function uploads its own arguments, several times faster than device_put.
        is_implicit = self.backend.immutable and not further
        moving, upload = [] if is_implicit else self.moving, self.backend.upload

        def request() -> Any:
            placed = arguments.copy()
            for at in moving:
                placed[at] = upload(placed[at])
            for _ in further:
                operation(*placed)
            return fetch(operation(*placed))

        return request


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


class UserChecker:
    """The error is that of the worst output, so that a large one cannot hide a small one."""

    def __init__(self, case: Case, data: CaseData) -> None:
        self.case, self.data = case, data
        self.inputs = [each.load() for each in data.streams]
        self.expected = [each.load() for each in data.reference.parts]

    def _errors(self, outputs: Sequence[HostArray]) -> Iterator[float]:
        """Where an output should be zero, it is measured against 1."""
        assert self.data.findings
        for position, (ours, exact) in enumerate(zip(outputs, self.expected, strict=True)):
            is_cancelled = position in self.data.findings.cancelled
            yield _error(ours.astype(np.float64) + 1, exact + 1) if is_cancelled else _error(ours, exact)

    def _mismatch(self, outputs: Sequence[HostArray]) -> str | None:
        for position, (used, stored) in enumerate(zip(self.inputs, self.data.streams, strict=True), start=1):
            if used.tobytes() != stored.load().tobytes():
                return f"it overwrites its input {position}, which the plain function does not"
        if outputs and all(is_view(each, self.inputs) for each in outputs):
            return IDLING
        if (ours := [x.shape for x in outputs]) != (theirs := [x.shape for x in self.expected]):
            return f"its outputs have the shapes {ours}, not {theirs}"
        return None

    def __call__(self, returned: Any) -> Verdict:
        outputs = [as_real(np.asarray(each)) for each in returned]
        if mismatch := self._mismatch(outputs):
            return Verdict(math.inf, mismatch)
        dtype = self.case.dtype
        with np.errstate(all="ignore"):
            error = max(self._errors(outputs))
        limit = workloads.find(self.case.workload).error_limit(self.case.shape, dtype)
        # A Python number is float64 whatever made it.
        arrays = [as_real(np.asarray(each)) for each in returned if hasattr(each, "dtype")]
        others = {each.dtype for each in arrays if not is_whole(each)} - {dtype.numpy}
        if coarse := [each for each in others if each.itemsize <= dtype.itemsize]:
            return Verdict(error, f"it returns {coarse[0]}, not {dtype.storage}")
        if error > limit:
            said = "an output holds NaN or infinity, or is not zero where it should be"
            return Verdict(
                error, said if error == math.inf else f"the error is above its limit of {limit:.2g}"
            )
        assert self.data.findings
        widening = "a wider scalar, array or cast within it may have slowed it"
        notes = [f"it returns {each}, not {dtype.storage}: {widening}" for each in others]
        return Verdict(error, None, (*self.data.findings.notes, *notes))
