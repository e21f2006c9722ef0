"""These set-up functions launch the hand-written CUDA kernels through cupy."""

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
# A multiprocessor (SM) of any GPU holds this many blocks at once. A second wave would run half empty.
BLOCKS_PER_SM = 4
# This keeps four 16-byte loads in flight.
TERMS_PER_THREAD = 16
GEMM_TILES = {"naive": 16, "tiled": 64}
# These take about 0.2 s. Under WSL, Windows resets a GPU whose kernel runs for 2 s.
MAX_CHASE_STEPS = 2**18


def source(file: str) -> str:
    """Return the text of a .cu file, with common.cuh in front of it."""
    return "".join(resources.files(__package__).joinpath(name).read_text() for name in ("common.cuh", file))


def _blocks(count: int, per_block: int) -> int:
    return -(-count // per_block)


def _launcher(backend: Any, file: str, name: str, blocks: int, threads: int, *scalars: Any) -> Operation:
    """Return an operation that launches a kernel with the scalars first, then the inputs, then the output."""
    kernel, grid, block = backend.xp.RawKernel(source(file), name), (blocks,), (threads,)

    def launch(*arrays: Array) -> Array:
        kernel(grid, block, (*scalars, *arrays))
        return arrays[-1]

    return launch


def _float32_only(set_up: Callable[..., Operation]) -> Callable[..., Operation]:
    """Make a set-up function raise Unsupported for any dtype except float32."""

    @functools.wraps(set_up)
    def checked(backend: Any, case: Case, **keywords: str) -> Operation:
        if case.dtype != FLOAT32:
            raise Unsupported("the hand-written CUDA kernels are for float32")
        return set_up(backend, case, **keywords)

    return checked


@_float32_only
def elementwise(backend: Any, case: Case, name: str) -> Operation:
    (count,) = case.shape
    return _launcher(backend, "streams.cu", name, _blocks(count, 4 * THREADS), THREADS, np.int64(count))


def _in_two_stages(backend: Any, count: int, file: str, name: str, *scalars: Any) -> Operation:
    """Return a reduction in two launches: the first leaves one sum per block, and the second adds them up."""
    blocks = min(_blocks(count, TERMS_PER_THREAD * THREADS), BLOCKS_PER_SM * backend.multiprocessors())
    first = _launcher(backend, file, name, blocks, THREADS, np.int64(count), *scalars)
    second = _launcher(backend, "streams.cu", "sum", 1, THREADS, np.int64(blocks))
    sums = backend.empty((blocks,))
    return lambda x, out: second(first(x, sums), out)


@_float32_only
def total(backend: Any, case: Case) -> Operation:
    return _in_two_stages(backend, case.shape[0], "streams.cu", "sum")


@_float32_only
def read(backend: Any, case: Case, name: str) -> Operation:
    count, passes = case.shape
    return _in_two_stages(backend, count, "probes.cu", name, np.int32(passes))


@_float32_only
def rows(backend: Any, case: Case, name: str) -> Operation:
    count, columns = case.shape
    # Each thread gets sixteen elements, or the block would spend its time in reductions.
    threads = min(THREADS, WARP * _blocks(columns, 16 * WARP))
    epsilon = [np.float32(LAYERNORM_EPSILON)] if name == "layernorm" else []
    return _launcher(backend, "rows.cu", name, count, threads, np.int64(columns), *epsilon)


@_float32_only
def gemm(backend: Any, case: Case, name: str) -> Operation:
    (m, _, n), tile = case.shape, GEMM_TILES[name]
    blocks = _blocks(m, tile) * _blocks(n, tile)
    return _launcher(backend, "gemm.cu", name, blocks, THREADS, *map(np.int64, case.shape))


def _iterating(backend: Any, case: Case, name: str) -> Operation:
    """Return a kernel of probes.cu that runs the recurrence, with one thread per element."""
    (count, steps), threads = case.shape, 4 * WARP  # a warp for each of a multiprocessor's schedulers
    scalars = np.int64(count), np.int32(steps), *map(case.dtype.numpy.type, recurrence.constants(steps))
    return _launcher(backend, "probes.cu", name, _blocks(count, threads), threads, *scalars)


def fma(backend: Any, case: Case) -> Operation:
    return _iterating(backend, case, f"fma_{case.dtype}")


@_float32_only
def branch(backend: Any, case: Case) -> Operation:
    return _iterating(backend, case, "branch")


@_float32_only
def chase(backend: Any, case: Case) -> Operation:
    """Follow the chains in as many launches as keep each one short. Each goes on where the last ended."""
    (_, chains, steps), threads = case.shape, 2 * WARP
    ends, legs = backend.xp.empty((chains,), np.int32), []
    for done in range(0, steps, MAX_CHASE_STEPS):
        scalars = np.int64(chains), np.int32(min(MAX_CHASE_STEPS, steps - done)), np.int32(NODE_ELEMENTS)
        legs.append(_launcher(backend, "probes.cu", "chase", _blocks(chains, threads), threads, *scalars))

    def follow(table: Array, starts: Array, out: Array) -> Array:
        for leg in legs:
            leg(table, starts, ends, out)
            starts = ends
        return out

    return follow
