"""Store inputs and FP64 references, which are made once per run, in a nameless file that workers read."""

import math
import os
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from breakeven.core.arrays import MALLOC_OFFSET, HostArray, empty_at
from breakeven.core.cases import Case, Shape
from breakeven.core.dtypes import FLOAT64, DType, numpy_dtype

SEED = 20_240_229
CHUNK = 2**20


def storage_of(array: HostArray, dtype: DType) -> str:
    """Return the name of the numpy dtype that holds this array in a case of this dtype."""
    if array.dtype.kind == "c":
        return "complex128" if dtype == FLOAT64 else "complex64"
    return array.dtype.name if array.dtype.kind in "biu" else dtype.storage


@dataclass(frozen=True)
class StoredArray:
    """A stored array says where an array is in the store's file, so that any worker can load it."""

    descriptor: int  # the file descriptor of the store
    offset: int
    shape: Shape
    storage: str  # the name of its numpy dtype
    is_shared: bool = False  # many cases use it, so it is worth keeping in memory
    axes: tuple[int, ...] = ()  # in the order in which they lie in memory, unless that is the usual one

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * numpy_dtype(self.storage).itemsize

    def load(self) -> HostArray:
        return self.shaped(self.load_flat(), self.shape)

    def shaped(self, elements: HostArray, shape: Shape) -> HostArray:
        """Return a view of the stored elements that has this shape, and the layout of the original."""
        if not self.axes:
            return elements.reshape(shape)
        return elements.reshape([shape[axis] for axis in self.axes]).transpose(np.argsort(self.axes))

    def load_flat(self) -> HostArray:
        """Read the elements into memory that is aligned like a user's large numpy array."""
        array = empty_at(MALLOC_OFFSET, math.prod(self.shape), numpy_dtype(self.storage))
        with os.fdopen(self.descriptor, "rb", closefd=False) as file:
            file.seek(self.offset)
            if file.readinto(array.view(np.uint8).data) != array.nbytes:
                raise OSError("the stored inputs are incomplete")
        return array


@dataclass(frozen=True)
class CaseData:
    """This says where one case's inputs and FP64 reference are stored. A kind of workload may add fields."""

    case: Case
    streams: list[StoredArray]  # each input is the start of one of these
    shapes: list[Shape]  # the shapes of the inputs
    reference: list[StoredArray]
    columns: dict[str, Any]  # the columns of its rows that only the preparation could tell
    # For a git revision's case, this says how the checkout's outputs differ, if they do.
    difference: str | None = field(default=None, kw_only=True)

    def with_fewer_variations(self) -> "CaseData | None":
        """Return the data to try again with if a call has raised, or None if changed inputs cannot be why."""
        return None


class ArrayStore:
    """The store appends inputs and references to the run's file.

    A stream is a seeded sequence of standard normal values. The n-th input of every case is a prefix of the
    n-th stream, so preparing the largest case first stores each stream only once per dtype.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._streams: dict[int, HostArray] = {}
        self._rounded: dict[tuple[int, str], StoredArray] = {}
        self._latest: dict[tuple[int, str], tuple[HostArray, StoredArray]] = {}
        self.references: dict[tuple[object, ...], tuple[list[StoredArray], float]] = {}

    def append(self, array: HostArray, dtype: DType) -> StoredArray:
        """Write the array to the file, with its layout. Its floats are rounded to `dtype`, and no others."""
        is_reordered = not array.flags.c_contiguous
        axes = (
            tuple(sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis])))
            if is_reordered
            else ()
        )
        flat = (array.transpose(axes) if axes else array).reshape(-1)
        storage = storage_of(array, dtype)
        with os.fdopen(self.descriptor, "wb", closefd=False) as file:
            offset = file.seek(0, os.SEEK_END)
            for start in range(0, flat.size, CHUNK):
                chunk = flat[start : start + CHUNK]
                stored = chunk.astype(storage) if array.dtype.kind in "biuc" else dtype.stored(chunk)
                file.write(stored.view(np.uint8).data)
        return StoredArray(self.descriptor, offset, array.shape, storage, axes=axes)

    def append_once(self, position: int, array: HostArray, dtype: DType) -> StoredArray:
        """Append the array, unless this same object was the last one stored for this position and dtype."""
        key = position, dtype.storage
        if key not in self._latest or self._latest[key][0] is not array:
            self._latest[key] = array, self.append(array, dtype)
        return self._latest[key][1]

    def standard_normal(self, position: int, shape: Shape) -> HostArray:
        """Return the start of this position's stream in float64, as an array of this shape."""
        count = math.prod(shape)
        if len(self._streams.get(position, ())) < count:
            self._streams[position] = np.random.default_rng([SEED, position]).standard_normal(count)
        return self._streams[position][:count].reshape(shape)

    @property
    def shared_streams(self) -> list[StoredArray]:
        return list(self._rounded.values())

    def shared_stream(self, position: int, shape: Shape, dtype: DType) -> StoredArray:
        """Return this position's stream in the dtype, storing it first if it is missing or too short."""
        key = position, dtype.storage
        if key not in self._rounded or math.prod(self._rounded[key].shape) < math.prod(shape):
            stored = self.append(self.standard_normal(position, shape), dtype)
            self._rounded[key] = replace(stored, is_shared=True)
        return self._rounded[key]
