"""Threaded, vectorised copy, add, triad, sum and dot."""

import platform
from typing import Any

import numba
import numpy as np
from llvmlite import binding

from breakeven import host
from breakeven.arrays import CACHE_LINE
from breakeven.cases import Case
from breakeven.dtypes import BFLOAT16, FLOAT16
from breakeven.errors import Unsupported
from breakeven.workloads import HostArray, Operation, SingleThreaded

from .simd import fence, filled, lanes_of, load, load_part, prefetch, store, store_part, stream, total

COPY, ADD, TRIAD, SUM, DOT = range(5)
# name -> formula, and the arrays that it reads or writes
KERNELS = {
    "copy": (COPY, 2),
    "double": (ADD, 2),
    "add": (ADD, 3),
    "triad": (TRIAD, 3),
    "sum": (SUM, 1),
    "dot": (DOT, 2),
}
# Below this, waking the threads costs more than they save.
THREADED_BYTES = 512 * 1024
# Sums move to float64 after this many vectors, so that their error does not grow with the length.
BLOCK_LINES = 1024
# Far enough ahead to cover memory's latency, and to cross the page ends where hardware prefetch stops.
PREFETCH_LINES = 32

inlined = numba.njit(inline="always")
compiled = numba.njit(cache=True, nogil=True)
threaded = numba.njit(cache=True, nogil=True, parallel=True)


@inlined
def _combine(formula: int, a: HostArray, x: Any, y: Any) -> Any:
    if formula == COPY:
        return x
    return x + y if formula == ADD else x + filled(a, 3) * y


@inlined
def _map_part(formula: int, a: HostArray, b: HostArray, out: HostArray, start: int, count: int) -> None:
    if count:
        x, y = load_part(a, start, count), load_part(b, start, count)
        store_part(out, start, count, _combine(formula, a, x, y))


@compiled
def map_span(
    formula: int, streaming: bool, start: int, stop: int, a: HostArray, b: HostArray, out: HostArray
) -> None:
    lanes = lanes_of(out)
    misalignment = np.intp(out.ctypes.data) % CACHE_LINE // out.itemsize
    first = min(stop, start + -(start + misalignment) % lanes)
    last = stop - (stop - first) % lanes
    _map_part(formula, a, b, out, start, first - start)
    if streaming:
        for i in range(first, last, lanes):
            prefetch(a, i + PREFETCH_LINES * lanes)
            prefetch(b, i + PREFETCH_LINES * lanes)
            stream(out, i, _combine(formula, a, load(a, i), load(b, i)))
        fence()
    else:
        for i in range(first, last, lanes):
            store(out, i, _combine(formula, a, load(a, i), load(b, i)))
    _map_part(formula, a, b, out, last, stop - last)


@inlined
def _term(formula: int, a: HostArray, b: HostArray, i: int) -> Any:
    return load(a, i) if formula == SUM else load(a, i) * load(b, i)


@compiled
def reduce_span(formula: int, start: int, stop: int, a: HostArray, b: HostArray) -> float:
    lanes = lanes_of(a)
    result = 0.0
    # Four accumulators hide the latency of an addition.
    last = stop - (stop - start) % (4 * lanes)
    for block in range(start, last, BLOCK_LINES * lanes):
        s0 = s1 = s2 = s3 = filled(a, 0)
        for i in range(block, min(last, block + BLOCK_LINES * lanes), 4 * lanes):
            s0 = s0 + _term(formula, a, b, i)
            s1 = s1 + _term(formula, a, b, i + lanes)
            s2 = s2 + _term(formula, a, b, i + 2 * lanes)
            s3 = s3 + _term(formula, a, b, i + 3 * lanes)
        result += total((s0 + s1) + (s2 + s3))
    for i in range(last, stop, lanes):
        count = min(lanes, stop - i)
        x = load_part(a, i, count)
        result += total(x if formula == SUM else x * load_part(b, i, count))
    return result


@threaded
def map_threaded(
    formula: int, streaming: bool, threads: int, a: HostArray, b: HostArray, out: HostArray
) -> None:
    for thread in numba.prange(threads):
        share = np.intp(thread)
        map_span(formula, streaming, a.size * share // threads, a.size * (share + 1) // threads, a, b, out)


@threaded
def reduce_threaded(formula: int, threads: int, a: HostArray, b: HostArray) -> float:
    result = 0.0
    for thread in numba.prange(threads):
        share = np.intp(thread)
        result += reduce_span(formula, a.size * share // threads, a.size * (share + 1) // threads, a, b)
    return result


def _on_bits(operation: Operation, case: Case) -> Operation:
    """16-bit floats go to the kernels as integers. A sum is rounded by numpy, so its `out` stays a float."""
    if (
        case.dtype == FLOAT16
        and platform.machine() == "x86_64"
        and not binding.get_host_cpu_features()["f16c"]
    ):
        raise Unsupported("this CPU cannot convert float16 (no F16C)")
    bits = np.dtype(np.uint16 if case.dtype == BFLOAT16 else np.int16)

    def on_bits(*arrays: HostArray) -> HostArray:
        operation(*(array.view(bits) if array.ndim else array for array in arrays))
        return arrays[-1]

    return on_bits


def operation(kernel: str, case: Case) -> Operation | SingleThreaded:
    formula, arrays = KERNELS[kernel]
    (count,) = case.shape
    footprint = arrays * count * case.dtype.itemsize
    threads = numba.get_num_threads() if footprint >= THREADED_BYTES else 1
    streaming = footprint > host.assumed_cache_bytes()

    # With one input, it stands for both.
    def elementwise(*operands: HostArray) -> HostArray:
        if threads > 1:
            map_threaded(formula, streaming, threads, operands[0], operands[-2], operands[-1])
        else:
            map_span(formula, streaming, 0, count, operands[0], operands[-2], operands[-1])
        return operands[-1]

    def reduction(*operands: HostArray) -> HostArray:
        if threads > 1:
            operands[-1][()] = reduce_threaded(formula, threads, operands[0], operands[-2])
        else:
            operands[-1][()] = reduce_span(formula, 0, count, operands[0], operands[-2])
        return operands[-1]

    chosen = reduction if formula in (SUM, DOT) else elementwise
    ready = _on_bits(chosen, case) if case.dtype.is_narrow else chosen
    return ready if threads > 1 else SingleThreaded(ready)
