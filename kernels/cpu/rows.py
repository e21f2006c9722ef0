"""These kernels compute a fused softmax and layernorm. Each row is read from memory only once."""

import math

import numba
import numpy as np

from breakeven.core.arrays import CACHE_LINE, HostArray, Operation
from breakeven.core.cases import Case
from breakeven.workloads import SingleThreaded

from ..constants import LAYERNORM_EPSILON
from . import common
from .arithmetic import filled, greatest, maximum, padded, total
from .common import BLOCK_LINES, PREFETCH_LINES, compiled, inlined, threaded, whole_lines
from .exponential import LOG2_E, exp2, fraction, fraction_power, in_range, whole_power
from .simd import fence, lanes_of, load, load_part, prefetch, reload, spill, store, store_part, stream

SOFTMAX, LAYERNORM = range(2)
KERNELS = {"softmax": SOFTMAX, "layernorm": LAYERNORM}


@inlined
def _prefetch_next_row(x: HostArray, i: int, columns: int) -> None:
    """Prefetch the next row while this one is computed. Run a little ahead, as its first sweep is quick."""
    prefetch(x, i + columns + 2 * PREFETCH_LINES * lanes_of(x))


@inlined
def _largest(x: HostArray, start: int, stop: int) -> float:
    lanes = lanes_of(x)
    top, last = filled(x, -math.inf), stop - (stop - start) % lanes
    final = last - lanes
    for i in range(start, last, 4 * lanes):
        near = maximum(load(x, i), load(x, min(i + lanes, final)))
        far = maximum(load(x, min(i + 2 * lanes, final)), load(x, min(i + 3 * lanes, final)))
        top = maximum(top, maximum(near, far))
    if last < stop:
        top = maximum(top, padded(load_part(x, last, stop - last), stop - last, -math.inf))
    return greatest(top)


@inlined
def _powers(x: HostArray, start: int, stop: int, scratch: HostArray) -> float:
    """Store exp(x - max) in the scratch array, and return its sum. Each iteration advances three lines."""
    lanes, top, result = lanes_of(x), _largest(x, start, stop), 0.0
    last = stop - (stop - start) % lanes
    for block in range(start, last, BLOCK_LINES * lanes):
        final = min(last, block + BLOCK_LINES * lanes) - lanes
        sums, exponent = filled(x, 0), in_range((load(x, block) - top) * LOG2_E)
        rest, power = fraction(exponent), whole_power(exponent)
        exponent = in_range((load(x, min(block + lanes, final)) - top) * LOG2_E)
        for i in range(block, final + 1, lanes):
            _prefetch_next_row(x, i, stop - start)
            powers = fraction_power(rest) * power
            spill(scratch, i - start, powers)
            sums = sums + powers
            rest, power = fraction(exponent), whole_power(exponent)
            exponent = in_range((load(x, min(i + 2 * lanes, final)) - top) * LOG2_E)
        result += total(sums)
    if last < stop:
        powers = exp2((load_part(x, last, stop - last) - top) * LOG2_E)
        spill(scratch, last - start, powers)
        result += total(padded(powers, stop - last, 0))
    return result


@inlined
def _moments(
    keep: bool, x: HostArray, start: int, stop: int, scratch: HostArray, scale: float, origin: float
) -> tuple[float, float]:
    """Return the mean and the mean square of x * scale - origin. With `keep`, store those in `scratch`."""
    lanes, first, second = lanes_of(x), 0.0, 0.0
    last = stop - (stop - start) % lanes
    for block in range(start, last, BLOCK_LINES * lanes):
        sums = squares = filled(x, 0)
        for i in range(block, min(last, block + BLOCK_LINES * lanes), lanes):
            offsets = load(x, i) * scale - origin
            sums, squares = sums + offsets, squares + offsets * offsets
            if keep:
                _prefetch_next_row(x, i, stop - start)
                spill(scratch, i - start, offsets)
        first, second = first + total(sums), second + total(squares)
    if last < stop:
        offsets = padded(load_part(x, last, stop - last) * scale - origin, stop - last, 0)
        spill(scratch, last - start, offsets)
        first, second = first + total(offsets), second + total(offsets * offsets)
    return first / (stop - start), second / (stop - start)


@inlined
def _shift_and_factor(x: HostArray, start: int, stop: int, scratch: HostArray) -> tuple[float, float]:
    """Store a row's offsets in `scratch`, and return the shift and the factor that standardise them.

    The second sweep starts from the mean that the first one found, and corrects it.
    """
    scale = 1.0
    while True:
        origin = scale * total(load_part(x, start, 1))
        origin += _moments(False, x, start, stop, scratch, scale, origin)[0]
        shift, square = _moments(True, x, start, stop, scratch, scale, origin)
        if math.isfinite(square) or scale < 1:
            return shift, 1 / math.sqrt(square - shift * shift + LAYERNORM_EPSILON * scale * scale)
        scale = 2.0**-80 if scratch.itemsize == 4 else 2.0**-600  # the squares overflowed


@inlined
def _write(
    streaming: bool, scratch: HostArray, shift: float, factor: float, out: HostArray, start: int, stop: int
) -> None:
    """Write (scratch - shift) * factor to out[start:stop]."""
    first, last = whole_lines(out, start, stop)
    if start < first:
        store_part(out, start, first - start, (reload(out, scratch, 0) - shift) * factor)
    for i in range(first, last, lanes_of(out)):
        if streaming:
            stream(out, i, (reload(out, scratch, i - start) - shift) * factor)
        else:
            store(out, i, (reload(out, scratch, i - start) - shift) * factor)
    if last < stop:
        store_part(out, last, stop - last, (reload(out, scratch, last - start) - shift) * factor)


@compiled
def rows_span(
    formula: int, streaming: bool, first: int, last: int, x: HostArray, scratch: HostArray, out: HostArray
) -> None:
    """Normalise the rows from `first` up to `last` on one thread."""
    columns = x.shape[1]
    for start in range(first * columns, last * columns, columns):
        stop = start + columns
        if formula == SOFTMAX:
            shift, factor = 0.0, 1 / _powers(x, start, stop, scratch)
        else:
            shift, factor = _shift_and_factor(x, start, stop, scratch)
        _write(streaming, scratch, shift, factor, out, start, stop)
    if streaming:
        fence()


@threaded
def rows_threaded(formula: int, streaming: bool, x: HostArray, scratches: HostArray, out: HostArray) -> None:
    threads = len(scratches)
    for thread in numba.prange(threads):
        share = np.intp(thread)
        first, last = len(x) * share // threads, len(x) * (share + 1) // threads
        rows_span(formula, streaming, first, last, x, scratches[share], out)


def operation(kernel: str, case: Case) -> Operation | SingleThreaded:
    """Return the "softmax" or "layernorm" kernel for this case."""
    formula, (rows, columns) = KERNELS[kernel], case.shape
    footprint = 2 * rows * columns * case.dtype.itemsize
    threads, streaming = min(rows, common.threads_for(footprint)), common.should_stream(footprint)
    # The padding leaves room for a whole vector past the row, and keeps threads off each other's cache lines.
    scratches = np.zeros((threads, columns + 2 * CACHE_LINE), case.dtype.accumulator.numpy)
    scratch = scratches[0]

    def normalise(x: HostArray, out: HostArray) -> HostArray:
        if threads > 1:
            rows_threaded(formula, streaming, x, scratches, out)
        else:
            rows_span(formula, streaming, 0, rows, x, scratch, out)
        return out

    return common.as_operation(normalise, case, threads)
