"""This kernel computes a fused gelu, as x / (1 + exp(-2u)).

That equals the usual x (1 + tanh u) / 2, but has no cancellation when x is far below zero.
"""

from typing import Any

import numba
import numpy as np

from breakeven.core.arrays import HostArray, Operation
from breakeven.core.cases import Case
from breakeven.workloads import SingleThreaded

from ..constants import GELU_CUBIC, GELU_SCALE
from . import common
from .common import PREFETCH_LINES, compiled, inlined, threaded, whole_lines
from .exponential import LOG2_E, exp2, fraction, fraction_power, in_range, whole_power
from .simd import fence, lanes_of, load, load_part, prefetch, store, store_part, stream

SLOPE = -2 * GELU_SCALE * LOG2_E


@inlined
def _exponent(x: Any) -> Any:
    return x * (x * x * (SLOPE * GELU_CUBIC) + SLOPE)


@inlined
def _gelu(x: Any) -> Any:
    return x / (1 + exp2(_exponent(x)))


@inlined
def _part(x: HostArray, out: HostArray, start: int, count: int) -> None:
    """Compute `count` elements that do not fill a cache line."""
    if count:
        store_part(out, start, count, _gelu(load_part(x, start, count)))


@inlined
def _lines(streaming: bool, first: int, last: int, x: HostArray, out: HostArray) -> None:
    """Compute the whole cache lines from `first` to `last`.

    Each iteration advances four lines by one stage. With one line at a time, the core waits half the time.
    """
    lanes = lanes_of(out)
    final = last - lanes
    result = _gelu(load(x, first))
    divisor = 1 + exp2(_exponent(load(x, min(first + lanes, final))))
    exponent = in_range(_exponent(load(x, min(first + 2 * lanes, final))))
    rest, power = fraction(exponent), whole_power(exponent)
    exponent = in_range(_exponent(load(x, min(first + 3 * lanes, final))))
    for i in range(first, last, lanes):
        prefetch(x, i + PREFETCH_LINES * lanes)
        # Load before storing: a load just after a store to the same offset in another page would wait.
        values, ahead = load(x, min(i + lanes, final)), load(x, min(i + 4 * lanes, final))
        if streaming:
            stream(out, i, result)
        else:
            store(out, i, result)
        result = values / divisor
        divisor = fraction_power(rest) * power + 1
        rest, power = fraction(exponent), whole_power(exponent)
        exponent = in_range(_exponent(ahead))


@compiled
def gelu_span(streaming: bool, start: int, stop: int, x: HostArray, out: HostArray) -> None:
    """Compute out[start:stop] on one thread. If `streaming` is true, the stores bypass the cache."""
    first, last = whole_lines(out, start, stop)
    _part(x, out, start, first - start)
    if first < last and streaming:  # each call inlines its own loop, with no test of `streaming` in it
        _lines(True, first, last, x, out)
        fence()
    elif first < last:
        _lines(False, first, last, x, out)
    _part(x, out, last, stop - last)


@threaded
def gelu_threaded(streaming: bool, threads: int, x: HostArray, out: HostArray) -> None:
    for thread in numba.prange(threads):
        share = np.intp(thread)
        gelu_span(streaming, x.size * share // threads, x.size * (share + 1) // threads, x, out)


def operation(case: Case) -> Operation | SingleThreaded:
    """Return the gelu kernel for this case."""
    (count,) = case.shape
    footprint = 2 * count * case.dtype.itemsize
    threads, streaming = common.threads_for(footprint), common.should_stream(footprint)

    def gelu(x: HostArray, out: HostArray) -> HostArray:
        if threads > 1:
            gelu_threaded(streaming, threads, x, out)
        else:
            gelu_span(streaming, 0, count, x, out)
        return out

    return common.as_operation(gelu, case, threads)
