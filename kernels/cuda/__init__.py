"""How cupy launches the hand-written CUDA kernels."""

import functools
from collections.abc import Callable
from importlib import resources
from typing import Any

import numpy as np

from breakeven.core.arrays import Array, Operation
from breakeven.core.cases import Case
from breakeven.core.dtypes import FLOAT32
from breakeven.core.errors import Unsupported

from .. import recurrence
from ..constants import LAYERNORM_EPSILON, NODE_ELEMENTS, WARP

THREADS = 256
# As many as a multiprocessor of any GPU holds at once. A second wave would run half empty.
BLOCKS_EACH = 4
# Four 16-byte loads in flight.
SUMMED_EACH = 16
GEMM_TILES = {"naive": 16, "tiled": 64}


def source(file: str) -> str:
    return "".join(resources.files(__package__).joinpath(name).read_text() for name in ("common.cuh", file))


def _blocks(count: int, each: int) -> int:
    return -(-count // each)


def _launcher(backend: Any, file: str, name: str, blocks: int, threads: int, *numbers: Any) -> Operation:
    """The kernel takes the numbers first, then the arrays, and the output last."""
    kernel, grid, block = backend.xp.RawKernel(source(file), name), (blocks,), (threads,)

    def launch(*arrays: Array) -> Array:
        kernel(grid, block, (*numbers, *arrays))
        return arrays[-1]

    return launch


def _in_float32(set_up: Callable[..., Operation]) -> Callable[..., Operation]:
    @functools.wraps(set_up)
    def checked(backend: Any, case: Case, **keywords: str) -> Operation:
        if case.dtype != FLOAT32:
            raise Unsupported("the hand-written CUDA kernels are for float32")
        return set_up(backend, case, **keywords)

    return checked


@_in_float32
def elementwise(backend: Any, case: Case, name: str) -> Operation:
    (count,) = case.shape
    return _launcher(backend, "streams.cu", name, _blocks(count, 4 * THREADS), THREADS, np.int64(count))


def _in_two_stages(backend: Any, count: int, file: str, name: str, *numbers: Any) -> Operation:
    blocks = min(_blocks(count, SUMMED_EACH * THREADS), BLOCKS_EACH * backend.multiprocessors())
    first = _launcher(backend, file, name, blocks, THREADS, np.int64(count), *numbers)
    second = _launcher(backend, "streams.cu", "sum", 1, THREADS, np.int64(blocks))
    sums = backend.empty((blocks,))
    return lambda x, out: second(first(x, sums), out)


@_in_float32
def total(backend: Any, case: Case) -> Operation:
    return _in_two_stages(backend, case.shape[0], "streams.cu", "sum")


@_in_float32
def read(backend: Any, case: Case, name: str) -> Operation:
    count, passes = case.shape
    return _in_two_stages(backend, count, "probes.cu", name, np.int32(passes))


@_in_float32
def rows(backend: Any, case: Case, name: str) -> Operation:
    count, columns = case.shape
    # Sixteen elements a thread, or the block would spend its time in reductions.
    threads = min(THREADS, WARP * _blocks(columns, 16 * WARP))
    epsilon = [np.float32(LAYERNORM_EPSILON)] * (name == "layernorm")
    return _launcher(backend, "rows.cu", name, count, threads, np.int64(columns), *epsilon)


@_in_float32
def gemm(backend: Any, case: Case, name: str) -> Operation:
    (m, _, n), tile = case.shape, GEMM_TILES[name]
    blocks = _blocks(m, tile) * _blocks(n, tile)
    return _launcher(backend, "gemm.cu", name, blocks, THREADS, *map(np.int64, case.shape))


def _iterating(backend: Any, case: Case, name: str) -> Operation:
    (count, steps), threads = case.shape, 4 * WARP  # a warp for each of a multiprocessor's schedulers
    numbers = np.int64(count), np.int32(steps), *map(case.dtype.numpy.type, recurrence.constants(steps))
    return _launcher(backend, "probes.cu", name, _blocks(count, threads), threads, *numbers)


def fma(backend: Any, case: Case) -> Operation:
    return _iterating(backend, case, f"fma_{case.dtype}")


@_in_float32
def branch(backend: Any, case: Case) -> Operation:
    return _iterating(backend, case, "branch")


@_in_float32
def chase(backend: Any, case: Case) -> Operation:
    (_, chains, steps), threads = case.shape, 2 * WARP
    numbers = np.int64(chains), np.int32(steps), np.int32(NODE_ELEMENTS)
    return _launcher(backend, "probes.cu", "chase", _blocks(chains, threads), threads, *numbers)
