"""This module defines the built-in kind of workload, which takes seeded arrays and returns one array."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from breakeven.core.arrays import HostArray
from breakeven.core.cases import Case, Shape
from breakeven.core.dtypes import FLOAT64, DType
from breakeven.core.params import NO_PARAMS, Params
from breakeven.devices.runtime import Runtime
from breakeven.workloads import accuracy
from breakeven.workloads.accuracy import AccuracyChecker, WrongOutput
from breakeven.workloads.operation import BoundOperation
from breakeven.workloads.runnable import RunnableWorkload
from breakeven.workloads.spec import CountedWorkload, SweepLimits
from breakeven.workloads.store import ArrayStore, CaseData, StoredArray

MAX_SHORT_FLOPS, MAX_SHORT_ELEMENTS = 2**32, 2**24


@dataclass(frozen=True)
class Part:
    """A part holds the index of a piece of the output, and the indices of the inputs that determine it."""

    output: Any
    inputs: tuple[Any, ...]


@dataclass(frozen=True)
class ArrayCaseData(CaseData):
    """This is the stored data of an array workload's case. Its reference has one array per checked part."""

    norm: float  # what the error is relative to


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ArrayWorkload(CountedWorkload, RunnableWorkload):
    """An array workload computes one array from seeded inputs, and is checked against an FP64 reference.

    Each implementation is a function that takes a back end and a case, and returns the operation.
    """

    sweep: Callable[[SweepLimits, DType], list[Shape]]
    reference: Callable[..., Any]  # takes float64 inputs, and returns the float64 result
    error_limit: Callable[[Shape, DType], float]
    # Returns the keyword arguments of `reference`: what it cannot tell from the sizes of its inputs.
    keywords: Callable[[Shape], dict[str, int]] = lambda shape: {}
    # Returns the inputs that are not standard normal, by position. Integers keep their own dtype.
    special_inputs: Callable[[Case], Mapping[int, HostArray]] | None = None
    # Returns the expected norm of the result, for a reference that can cancel to zero.
    expected_norm: Callable[..., float] = lambda *inputs, **keywords: 0.0
    # Returns the parts to check, where the whole reference would take too much time or memory.
    parts: Callable[[Shape], list[Part] | None] = lambda shape: None
    full_cold: Shape | None = None  # a shape that gets a `cold` row in the full suite only
    draws_most_power: bool = False  # the largest case of the sweep is also timed under sustained load
    is_copy: bool = False  # the output must be bit-exact, and must not be an alias of the input

    def columns(self, case: Case) -> dict[str, Any]:
        shape, dtype = case.shape, case.dtype
        return {
            "error_limit": self.error_limit(shape, dtype) if dtype in self.dtypes else None,
            "flops": self.flops(shape),
            "bytes": self.bytes_moved(shape, dtype),
            "bytes_in": self.bytes_in(shape, dtype),
            "bytes_out": self.bytes_out(shape, dtype),
        }

    def error_growth(self, shape: Shape, known: Shape, dtype: DType) -> float:
        return max(1, self.error_limit(shape, dtype) / self.error_limit(known, dtype))

    def suite_shapes(self, limits: SweepLimits, dtype: DType) -> list[Shape]:
        return self.sweep(limits, dtype)

    def cold_shapes(self, named: list[Shape], dtype: DType, full: bool) -> list[Shape]:
        shape = self.typical_shape or (self.full_cold if full else None)
        return [shape] if shape and not named and dtype == self.quick_dtypes[0] else []

    def sustained_shapes(self, limits: SweepLimits, dtype: DType) -> list[Shape]:
        return [max(self.sweep(limits, dtype), key=self.flops)] if self.draws_most_power else []

    def suite_dtypes(self, named: list[Shape], full: bool) -> tuple[DType, ...]:
        """Leave out the quick suite's second dtype if the user names a shape, as they want that one case."""
        return self.quick_dtypes[:1] if named and not full else super().suite_dtypes(named, full)

    def size(self, shape: Shape) -> tuple[int, ...]:
        return self.flops(shape), self.elements_moved(shape)

    def is_short(self, shape: Shape) -> bool:
        return self.flops(shape) <= MAX_SHORT_FLOPS and self.elements_moved(shape) <= MAX_SHORT_ELEMENTS

    def reserve(self, store: ArrayStore, case: Case) -> None:
        if not self.special_inputs:
            for position, shape in enumerate(self.inputs(case.shape)):
                store.shared_stream(position, shape, case.dtype)

    def checked_parts(self, shape: Shape) -> list[Part]:
        """Return the parts of the output to compare with the reference. The default is all of it."""
        return self.parts(shape) or [Part(..., (...,) * len(self.inputs(shape)))]

    def prepare(self, store: ArrayStore, case: Case) -> CaseData:
        special, shapes = self.special_inputs(case) if self.special_inputs else {}, self.inputs(case.shape)
        streams = [
            store.append_once(position, special[position], case.dtype)
            if position in special
            else store.shared_stream(position, shape, case.dtype)
            for position, shape in enumerate(shapes)
        ]
        key = self.reference, self.special_inputs, case.shape, case.params  # all copy workloads share it
        if key not in store.references:
            inputs = [
                special[position] if position in special else store.standard_normal(position, shape)
                for position, shape in enumerate(shapes)
            ]
            store.references[key] = self._store_reference(store, case.shape, inputs)
        reference, norm = store.references[key]
        return ArrayCaseData(case, streams, shapes, reference, {}, norm)

    def _store_reference(
        self, store: ArrayStore, shape: Shape, inputs: Sequence[HostArray]
    ) -> tuple[list[StoredArray], float]:
        """Store the FP64 result of each checked part. Return them, and the norm that divides the error."""
        stored, norms, expected = [], [], []
        for part in self.checked_parts(shape):
            pieces = [array[index] for array, index in zip(inputs, part.inputs, strict=True)]
            values = np.asarray(self.reference(*pieces, **self.keywords(shape)), np.float64)
            stored.append(store.append(values, FLOAT64))
            norms.append(float(np.linalg.norm(values)))
            expected.append(self.expected_norm(*pieces, **self.keywords(shape)))
        return stored, max(math.hypot(*norms), math.hypot(*expected))

    def bind(
        self,
        backend: Runtime,
        impl: str,
        data: CaseData,
        inputs: Sequence[HostArray],
        repeat: int,
        params: Params = NO_PARAMS,
    ) -> BoundOperation:
        operation = self.implementation(backend.target, impl)(backend, data.case)
        return BoundOperation(backend, self, operation, inputs, self.output(data.case.shape), repeat)

    def checker(self, data: CaseData, inputs: Sequence[HostArray], impl: str = "default") -> AccuracyChecker:
        assert isinstance(data, ArrayCaseData)
        return ArrayChecker(self, data, inputs)


class ArrayChecker(AccuracyChecker):
    """This checker measures the distance from the reference, relative to the reference's expected norm."""

    def __init__(self, workload: ArrayWorkload, data: ArrayCaseData, inputs: Sequence[HostArray]) -> None:
        self.workload, self.case, self.inputs, self.norm = workload, data.case, inputs, data.norm
        self.limit = workload.error_limit(self.case.shape, self.case.dtype)
        self.indices = [part.output for part in workload.checked_parts(self.case.shape)]
        self.expected = [stored.load() for stored in data.reference]

    def error(self, output: HostArray) -> float:
        accuracy.require_array(output, self.workload.output(self.case.shape), self.case.dtype.result)
        pieces = [output[index] for index in self.indices]
        distance = math.sqrt(sum(map(accuracy.squared_distance, pieces, self.expected)))
        if self.norm:
            return distance / self.norm
        return math.inf if distance else 0.0

    def inspect(self, output: HostArray, error: float) -> Sequence[str]:
        # A sum that happens to be small would otherwise let a kernel that did nothing pass.
        if error > self.case.dtype.roundoff and not any(chunk.any() for (chunk,) in accuracy.chunks(output)):
            raise WrongOutput("the output is all zeros")
        if self.workload.is_copy and np.may_share_memory(output, self.inputs[0]):
            raise WrongOutput("the output is an alias of the input, not a copy")
        if self.workload.is_copy and not accuracy.same_bits(output, self.inputs[0]):
            raise WrongOutput("the copy is not bit-exact")
        typical = self.norm / math.sqrt(sum(each.size for each in self.expected) or 1)
        # No value can be further off than all of them together, which spares most outputs this second look.
        if error <= self.limit and error * self.norm > accuracy.LIMITS_PER_VALUE * self.limit * typical:
            for index, exact in zip(self.indices, self.expected, strict=True):
                if wrong := accuracy.wrong_values(output[index], exact, self.limit, typical):
                    name = "its output" if index is ... else "a checked piece of its output"
                    raise WrongOutput(accuracy.wrong_values_fault(wrong, exact.shape, name))
        return []
