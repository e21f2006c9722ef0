"""Inputs and FP64 references: made once a run, in a nameless file that every worker reads."""

import functools
import math
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from breakeven import workloads
from breakeven.arrays import ORDINARY_OFFSET, empty_at
from breakeven.cases import Case, Shape
from breakeven.dtypes import FLOAT64, DType, parse_dtype
from breakeven.errors import one_line
from breakeven.workloads import HostArray, Part

SEED = 20_240_229
CHUNK = 2**20


@dataclass(frozen=True)
class Stored:
    descriptor: int
    offset: int
    shape: Shape
    dtype: DType

    def load(self) -> HostArray:
        array = empty_at(ORDINARY_OFFSET, math.prod(self.shape), self.dtype.numpy)
        with os.fdopen(self.descriptor, "rb", closefd=False) as file:
            file.seek(self.offset)
            if file.readinto(array.view(np.uint8).data) != array.nbytes:
                raise OSError("the stored inputs are incomplete")
        return array.reshape(self.shape)


@dataclass(frozen=True)
class Reference:
    parts: list[Stored]  # as in `parts_of`
    norm: float  # what the error is relative to


@dataclass(frozen=True)
class Fixture:
    streams: list[Stored]  # each input is the start of one
    reference: Reference


def parts_of(name: str, shape: Shape) -> list[Part]:
    workload = workloads.installed()[name]
    return workload.parts(shape) or [Part(..., (...,) * len(workload.inputs(shape)))]


class Store:
    """Every case's n-th input is the start of the n-th seeded stream, so prepare the largest first."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._streams: dict[int, HostArray] = {}
        self._rounded: dict[tuple[int, str], Stored] = {}
        self._references: dict[tuple[object, ...], Reference] = {}

    def fixture(self, case: Case) -> Fixture:
        shapes = workloads.installed()[case.workload].inputs(case.shape)
        streams = [self._stream(position, shape, case.dtype) for position, shape in enumerate(shapes)]
        return Fixture(streams, self._reference(case.workload, case.shape))

    def _append(self, array: HostArray, dtype: DType) -> Stored:
        flat = array.reshape(-1)
        with os.fdopen(self.descriptor, "wb", closefd=False) as file:
            offset = file.seek(0, os.SEEK_END)
            for start in range(0, flat.size, CHUNK):
                file.write(flat[start : start + CHUNK].astype(dtype.numpy).view(np.uint8).data)
        return Stored(self.descriptor, offset, array.shape, dtype)

    def _exact(self, position: int, shape: Shape) -> HostArray:
        count = math.prod(shape)
        if len(self._streams.get(position, ())) < count:
            self._streams[position] = np.random.default_rng([SEED, position]).standard_normal(count)
        return self._streams[position][:count].reshape(shape)

    def _stream(self, position: int, shape: Shape, dtype: DType) -> Stored:
        key = position, dtype.storage
        if key not in self._rounded or math.prod(self._rounded[key].shape) < math.prod(shape):
            self._rounded[key] = self._append(self._exact(position, shape), parse_dtype(dtype.storage))
        return self._rounded[key]

    def _reference(self, name: str, shape: Shape) -> Reference:
        workload = workloads.installed()[name]
        key = workload.reference, shape  # all copies share one
        if key not in self._references:
            inputs = [self._exact(*each) for each in enumerate(workload.inputs(shape))]
            stored, norms, expected = [], [], []
            for part in parts_of(name, shape):
                pieces: list[Any] = [array[index] for array, index in zip(inputs, part.inputs, strict=True)]
                values = np.asarray(workload.reference(*pieces))
                stored.append(self._append(values, FLOAT64))
                norms.append(float(np.linalg.norm(values)))
                expected.append(workload.expected_norm(*pieces))
            self._references[key] = Reference(stored, max(math.hypot(*norms), math.hypot(*expected)))
        return self._references[key]


@functools.cache
def _store(descriptor: int) -> Store:
    return Store(descriptor)


def prepare(descriptor: int, case: Case) -> Fixture | tuple[str, str]:
    """Runs in a worker. Returns the fixture, or a status and a note."""
    try:
        return _store(descriptor).fixture(case)
    except MemoryError as error:
        return "out_of_memory", f"no memory for the inputs and reference: {one_line(error)}"
    except OSError as error:
        return "out_of_memory", f"cannot store the inputs ({error.strerror}): set TMPDIR to a larger disk"
    except Exception as error:
        return "failed", f"the FP64 reference failed: {one_line(error)}"
