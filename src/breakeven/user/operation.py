"""The user's code on a target: it makes its own outputs, any number of them, of any dtype."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from breakeven.backends.base import Backend, Call
from breakeven.core.arrays import Array, HostArray, Operation
from breakeven.core.errors import Unsupported
from breakeven.user.reference import KEEPING, UserCaseData, is_view
from breakeven.user.trees import leaves
from breakeven.workloads.accuracy import AccuracyChecker, Verdict
from breakeven.workloads.operation import BoundOperation
from breakeven.workloads.spec import Workload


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
        data: UserCaseData,
        repeat: int,
        is_handwritten: bool,
    ) -> None:
        if data.changed and not backend.immutable:
            operation = _on_copies(operation, data.changed, backend.namespace().copy)
        super().__init__(backend, workload, operation, hosts, (), repeat)
        self.weights = {at: backend.wait(backend.upload(hosts[at])) for at in data.resident}
        self.is_handwritten = is_handwritten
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

    def check(self, checker: AccuracyChecker, output: Any) -> Verdict:
        """Also catch a hand-written implementation that caches, as the reference run cannot."""
        verdict = checker(output)
        may_cache = self.is_handwritten and not (verdict.fault or self.backend.immutable)
        return (
            replace(verdict, fault=KEEPING)
            if may_cache and checker(self._after_spoiling()).fault
            else verdict
        )

    def _after_spoiling(self) -> Any:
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
