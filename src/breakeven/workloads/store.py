"""Inputs and FP64 references: made once a run, in a nameless file that every worker reads."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from breakeven import workloads
from breakeven.core.arrays import ORDINARY_OFFSET, HostArray, empty_at
from breakeven.core.cases import Case, Shape
from breakeven.core.dtypes import FLOAT64, DType, numpy_dtype
from breakeven.workloads import Part

SEED = 20_240_229
CHUNK = 2**20


@dataclass(frozen=True)
class StoredArray:
    descriptor: int
    offset: int
    shape: Shape
    storage: str
    is_shared: bool = False  # by many cases, and so worth keeping in memory

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * numpy_dtype(self.storage).itemsize

    def load(self) -> HostArray:
        array = empty_at(ORDINARY_OFFSET, math.prod(self.shape), numpy_dtype(self.storage))
        with os.fdopen(self.descriptor, "rb", closefd=False) as file:
            file.seek(self.offset)
            if file.readinto(array.view(np.uint8).data) != array.nbytes:
                raise OSError("the stored inputs are incomplete")
        return array.reshape(self.shape)


@dataclass(frozen=True)
class Reference:
    parts: list[StoredArray]  # as in `parts_of`
    norm: float  # what the error is relative to


@dataclass(frozen=True)
class ReferenceFacts:
    """What running the user's code in float64 has shown."""

    resident: list[int]
    changed: list[int]  # the positions of the inputs that it overwrites
    cancelled: list[int]  # those of the outputs that are zero but for rounding
    weights: int
    notes: list[str]


@dataclass(frozen=True)
class CaseData:
    streams: list[StoredArray]  # each input is the start of one
    reference: Reference
    findings: ReferenceFacts | None = None


def parts_of(name: str, shape: Shape) -> list[Part]:
    workload = workloads.installed()[name]
    return workload.parts(shape) or [Part(..., (...,) * len(workload.inputs(shape)))]


class ArrayStore:
    """Every case's n-th input is the start of the n-th seeded stream, so prepare the largest first."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._streams: dict[int, HostArray] = {}
        self._rounded: dict[tuple[int, str], StoredArray] = {}
        self._latest_own: dict[tuple[int, str], tuple[HostArray, StoredArray]] = {}
        self._references: dict[tuple[object, ...], Reference] = {}

    def case_data(self, case: Case) -> CaseData:
        workload = workloads.installed()[case.workload]
        own = workload.special_inputs(case) if workload.special_inputs else {}
        streams = [
            self._own(position, own[position], case.dtype)
            if position in own
            else self._stream(position, shape, case.dtype)
            for position, shape in enumerate(workload.inputs(case.shape))
        ]
        return CaseData(streams, self._reference(case, own))

    def append(self, array: HostArray, dtype: DType) -> StoredArray:
        """Only fractions are rounded to the dtype."""
        flat, is_whole = array.reshape(-1), array.dtype.kind in "biu"
        with os.fdopen(self.descriptor, "wb", closefd=False) as file:
            offset = file.seek(0, os.SEEK_END)
            for start in range(0, flat.size, CHUNK):
                chunk = flat[start : start + CHUNK]
                file.write((chunk.copy() if is_whole else dtype.stored(chunk)).view(np.uint8).data)
        return StoredArray(
            self.descriptor, offset, array.shape, array.dtype.name if is_whole else dtype.storage
        )

    def _own(self, position: int, array: HostArray, dtype: DType) -> StoredArray:
        """The very array that the case before had is not stored again."""
        key = position, dtype.storage
        if key not in self._latest_own or self._latest_own[key][0] is not array:
            self._latest_own[key] = array, self.append(array, dtype)
        return self._latest_own[key][1]

    def standard_normal(self, position: int, shape: Shape) -> HostArray:
        count = math.prod(shape)
        if len(self._streams.get(position, ())) < count:
            self._streams[position] = np.random.default_rng([SEED, position]).standard_normal(count)
        return self._streams[position][:count].reshape(shape)

    def _stream(self, position: int, shape: Shape, dtype: DType) -> StoredArray:
        key = position, dtype.storage
        if key not in self._rounded or math.prod(self._rounded[key].shape) < math.prod(shape):
            self._rounded[key] = replace(
                self.append(self.standard_normal(position, shape), dtype), is_shared=True
            )
        return self._rounded[key]

    def _reference(self, case: Case, own: Mapping[int, HostArray]) -> Reference:
        name, shape, workload = case.workload, case.shape, workloads.installed()[case.workload]
        key = workload.reference, workload.special_inputs, shape, case.params  # all copies share one
        if key not in self._references:
            inputs = [
                own[position] if position in own else self.standard_normal(position, size)
                for position, size in enumerate(workload.inputs(shape))
            ]
            keywords = workload.keywords(shape)
            stored, norms, expected = [], [], []
            for part in parts_of(name, shape):
                pieces: list[Any] = [array[index] for array, index in zip(inputs, part.inputs, strict=True)]
                values = np.asarray(workload.reference(*pieces, **keywords), np.float64)
                stored.append(self.append(values, FLOAT64))
                norms.append(float(np.linalg.norm(values)))
                expected.append(workload.expected_norm(*pieces, **keywords))
            self._references[key] = Reference(stored, max(math.hypot(*norms), math.hypot(*expected)))
        return self._references[key]
