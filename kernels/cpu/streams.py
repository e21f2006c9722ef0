"""These threaded, vectorised kernels compute the elementwise workloads, the sum and the dot product."""

from typing import Any

import numba
import numpy as np

from breakeven.core.arrays import HostArray, Operation
from breakeven.core.cases import Case
from breakeven.workloads import SingleThreaded

from . import common
from .arithmetic import filled, maximum, total
from .common import BLOCK_LINES, PREFETCH_LINES, PREFETCHES_STREAMS, compiled, inlined, threaded, whole_lines
from .simd import claim, fence, lanes_of, load, load_part, prefetch, store, store_part, stream

COPY, ADD, TRIAD, CHAIN, SUM, DOT = range(6)
# Each name maps to its formula and the number of arrays that it reads or writes.
KERNELS = {
    "copy": (COPY, 2),
    "double": (ADD, 2),
    "add": (ADD, 3),
    "triad": (TRIAD, 3),
    "chain": (CHAIN, 3),
    "sum": (SUM, 1),
    "dot": (DOT, 2),
}
# Past the cache, each thread takes the next span of this many elements whenever it has finished one. With
# equal shares, the slowest core would set the pace, and many CPUs have efficiency cores.
SPAN = 2**19


@inlined
def _combine(formula: int, x: Any, y: Any) -> Any:
    if formula == COPY:
        return x
    if formula == ADD:
        return x + y
    if formula == TRIAD:
        return x + 3 * y
    inner = x * y + x
    return maximum(inner, 0 - inner) * 0.5 + y


@inlined
def _map_part(formula: int, a: HostArray, b: HostArray, out: HostArray, start: int, count: int) -> None:
    """Compute `count` elements that do not fill a cache line."""
    if count:
        x, y = load_part(a, start, count), load_part(b, start, count)
        store_part(out, start, count, _combine(formula, x, y))


@compiled
def map_span(
    formula: int, streaming: bool, start: int, stop: int, a: HostArray, b: HostArray, out: HostArray
) -> None:
    """Compute out[start:stop] on one thread. If `streaming` is true, the stores bypass the cache."""
    lanes = lanes_of(out)
    first, last = whole_lines(out, start, stop)
    _map_part(formula, a, b, out, start, first - start)
    if streaming:
        for i in range(first, last, lanes):
            if PREFETCHES_STREAMS:
                prefetch(a, i + PREFETCH_LINES * lanes)
                prefetch(b, i + PREFETCH_LINES * lanes)
            stream(out, i, _combine(formula, load(a, i), load(b, i)))
        fence()
    else:
        for i in range(first, last, lanes):
            store(out, i, _combine(formula, load(a, i), load(b, i)))
    _map_part(formula, a, b, out, last, stop - last)


@inlined
def _term(formula: int, a: HostArray, b: HostArray, i: int) -> Any:
    return load(a, i) if formula == SUM else load(a, i) * load(b, i)


@compiled
def reduce_span(formula: int, start: int, stop: int, a: HostArray, b: HostArray) -> float:
    """Return the sum or the dot product of the elements from `start` up to `stop`, on one thread."""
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


@compiled
def span_counter(threads: int) -> HostArray:
    """Return the counter of the spans that are taken. Each thread begins with the span of its own number."""
    return np.full(1, threads, np.intp)


@threaded
def map_threaded(
    formula: int, streaming: bool, threads: int, span: int, a: HostArray, b: HostArray, out: HostArray
) -> None:
    taken = span_counter(threads)
    for thread in numba.prange(threads):
        start = np.intp(thread) * span
        while start < a.size:
            map_span(formula, streaming, start, min(a.size, start + span), a, b, out)
            start = claim(taken) * span


@threaded
def reduce_threaded(formula: int, threads: int, span: int, a: HostArray, b: HostArray) -> float:
    taken, result = span_counter(threads), 0.0
    for thread in numba.prange(threads):
        start = np.intp(thread) * span
        while start < a.size:
            result += reduce_span(formula, start, min(a.size, start + span), a, b)
            start = claim(taken) * span
    return result


def operation(kernel: str, case: Case) -> Operation | SingleThreaded:
    """Return the kernel of this name in KERNELS for this case."""
    formula, arrays = KERNELS[kernel]
    (count,) = case.shape
    footprint = arrays * count * case.dtype.itemsize
    threads, streaming = common.threads_for(footprint), common.should_stream(footprint)
    # Within the cache, each thread keeps to one span, which then stays in its own core's cache.
    span = min(SPAN if streaming else count, -(-count // threads))

    # The kernels take two inputs. If there is only one, operands[0] and operands[-2] are both that input.
    def elementwise(*operands: HostArray) -> HostArray:
        if threads > 1:
            map_threaded(formula, streaming, threads, span, operands[0], operands[-2], operands[-1])
        else:
            map_span(formula, streaming, 0, count, operands[0], operands[-2], operands[-1])
        return operands[-1]

    def reduction(*operands: HostArray) -> HostArray:
        if threads > 1:
            operands[-1][()] = reduce_threaded(formula, threads, span, operands[0], operands[-2])
        else:
            operands[-1][()] = reduce_span(formula, 0, count, operands[0], operands[-2])
        return operands[-1]

    return common.as_operation(reduction if formula in (SUM, DOT) else elementwise, case, threads)
