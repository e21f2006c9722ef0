"""Inputs and FP64 references: made once a run, in a nameless file that every worker reads."""

import math
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from breakeven.core.arrays import ORDINARY_OFFSET, HostArray, empty_at
from breakeven.core.cases import Case, Shape
from breakeven.core.dtypes import DType, numpy_dtype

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
class CaseData:
    """Says where one case's inputs and FP64 reference are stored. A kind of workload may add to it."""

    case: Case
    streams: list[StoredArray]  # each input is the start of one of these
    shapes: list[Shape]  # the shapes of the inputs
    reference: list[StoredArray]
    columns: dict[str, Any]  # the columns of its rows that only the preparation could tell


class ArrayStore:
    """Every case's n-th input is the start of the n-th seeded stream, so prepare the largest first."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._streams: dict[int, HostArray] = {}
        self._rounded: dict[tuple[int, str], StoredArray] = {}
        self._latest: dict[tuple[int, str], tuple[HostArray, StoredArray]] = {}
        self.references: dict[tuple[object, ...], tuple[list[StoredArray], float]] = {}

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

    def append_once(self, position: int, array: HostArray, dtype: DType) -> StoredArray:
        """The very array that the case before had is not stored again."""
        key = position, dtype.storage
        if key not in self._latest or self._latest[key][0] is not array:
            self._latest[key] = array, self.append(array, dtype)
        return self._latest[key][1]

    def standard_normal(self, position: int, shape: Shape) -> HostArray:
        count = math.prod(shape)
        if len(self._streams.get(position, ())) < count:
            self._streams[position] = np.random.default_rng([SEED, position]).standard_normal(count)
        return self._streams[position][:count].reshape(shape)

    def shared_stream(self, position: int, shape: Shape, dtype: DType) -> StoredArray:
        key = position, dtype.storage
        if key not in self._rounded or math.prod(self._rounded[key].shape) < math.prod(shape):
            self._rounded[key] = replace(
                self.append(self.standard_normal(position, shape), dtype), is_shared=True
            )
        return self._rounded[key]
