"""Each of these kernels probes one limit of a CPU: arithmetic, a cache, gathers, branches or latency."""

from typing import Any

import numba
import numpy as np

from breakeven.core.arrays import HostArray

from ..constants import NODE_ELEMENTS
from .arithmetic import filled, total
from .common import BLOCK_LINES, compiled, inlined, threaded
from .simd import forget_memory, lanes_of, load, load_part, store_part

# This many vectors in flight cover the latency of every pipe without running out of registers. With
# AVX-512 a vector is one register, not two or four, so twice as many are needed.
CHAINS = 6


@inlined
def _get(x: HostArray, i: int) -> object:
    """Load the vector at `i`, with zeros in any lanes past the end of the array."""
    return load_part(x, i, max(0, min(lanes_of(x), x.size - i)))


@inlined
def _put(out: HostArray, i: int, vector: object) -> None:
    """Store the vector at `i`, leaving out any lanes past the end of the array."""
    store_part(out, i, max(0, min(lanes_of(out), out.size - i)), vector)


@inlined
def _get_six(x: HostArray, i: int) -> tuple[object, ...]:
    n = lanes_of(x)
    return (
        _get(x, i),
        _get(x, i + n),
        _get(x, i + 2 * n),
        _get(x, i + 3 * n),
        _get(x, i + 4 * n),
        _get(x, i + 5 * n),
    )


@inlined
def _put_six(out: HostArray, i: int, vectors: tuple[object, ...]) -> None:
    for number in range(CHAINS):
        _put(out, i + number * lanes_of(out), vectors[number])


@inlined
def _shift_six(v: tuple[Any, ...], by: Any) -> tuple[Any, ...]:
    return v[0] + by, v[1] + by, v[2] + by, v[3] + by, v[4] + by, v[5] + by


@inlined
def _step(y: Any, c: Any) -> Any:
    return y + y * c


@inlined
def _step_six(v: tuple[Any, ...], c: Any) -> tuple[Any, ...]:
    return _step(v[0], c), _step(v[1], c), _step(v[2], c), _step(v[3], c), _step(v[4], c), _step(v[5], c)


@compiled
def fma_six(start: int, steps: int, c: float, limit: float, x: HostArray, out: HostArray) -> None:
    factor, vectors = filled(x, c), _shift_six(_get_six(x, start), filled(x, -limit))
    for _ in range(steps):
        vectors = _step_six(vectors, factor)
    _put_six(out, start, _shift_six(vectors, filled(x, limit)))


@compiled
def fma_twelve(start: int, steps: int, c: float, limit: float, x: HostArray, out: HostArray) -> None:
    factor, offset, middle = filled(x, c), filled(x, -limit), start + CHAINS * lanes_of(x)
    low, high = _shift_six(_get_six(x, start), offset), _shift_six(_get_six(x, middle), offset)
    for _ in range(steps):
        low, high = _step_six(low, factor), _step_six(high, factor)
    _put_six(out, start, _shift_six(low, filled(x, limit)))
    _put_six(out, middle, _shift_six(high, filled(x, limit)))


@threaded
def fma(is_wide: bool, steps: int, a: float, b: float, x: HostArray, out: HostArray) -> HostArray:
    """Apply x ← ax + b `steps` times, to six vectors at once, or to twelve if `is_wide` is true.

    Arm's fused multiply-add overwrites its addend, so b would have to be copied for every step. Instead, the
    distance y from the recurrence's limit takes the equivalent step y ← y + (a - 1)y.
    """
    group, limit = (2 if is_wide else 1) * CHAINS * lanes_of(x), b / (1 - a)
    for number in numba.prange(-(-x.size // group)):
        if is_wide:
            fma_twelve(np.intp(number) * group, steps, a - 1, limit, x, out)
        else:
            fma_six(np.intp(number) * group, steps, a - 1, limit, x, out)
    return out


@compiled
def read_span(start: int, stop: int, passes: int, x: HostArray) -> float:
    """Return the sum of x[start:stop], read `passes` times.

    Short passes share their accumulators, because adding up the lanes after each pass would take as long as
    reading a small cache.
    """
    lanes, result, pending = lanes_of(x), 0.0, 0
    last = stop - (stop - start) % (4 * lanes)
    s0 = s1 = s2 = s3 = filled(x, 0)
    for _ in range(passes):
        forget_memory()
        for block in range(start, last, BLOCK_LINES * lanes):
            end = min(last, block + BLOCK_LINES * lanes)
            for i in range(block, end, 4 * lanes):
                s0, s1 = s0 + load(x, i), s1 + load(x, i + lanes)
                s2, s3 = s2 + load(x, i + 2 * lanes), s3 + load(x, i + 3 * lanes)
            pending += end - block
            if pending >= 4 * BLOCK_LINES * lanes:
                result, pending = result + total((s0 + s1) + (s2 + s3)), 0
                s0 = s1 = s2 = s3 = filled(x, 0)
        for i in range(last, stop, lanes):
            result += total(load_part(x, i, min(lanes, stop - i)))
    return result + total((s0 + s1) + (s2 + s3))


@threaded
def read(threads: int, passes: int, x: HostArray) -> float:
    """Return the sum of x, read `passes` times. Each thread reads only its own whole cache lines."""
    group = 4 * lanes_of(x)
    groups, result = -(-x.size // group), 0.0
    for thread in numba.prange(threads):
        share = np.intp(thread)
        start, stop = groups * share // threads * group, groups * (share + 1) // threads * group
        result += read_span(start, min(x.size, stop), passes, x)
    return result


@threaded
def gather(x: HostArray, index: HostArray, out: HostArray) -> HostArray:
    for i in numba.prange(out.size):
        out[i] = x[np.uint32(index[i])]  # unsigned, or numba would test each index for being negative
    return out


@threaded
def branch(steps: int, a: float, b: float, x: HostArray, conditions: HostArray, out: HostArray) -> HostArray:
    """Run one of two loops for each element, in scalar code with a real jump."""
    for i in numba.prange(out.size):
        value = x[i]
        if conditions[i] > 0:
            for _ in range(steps):
                value = value * a + b
        else:
            for _ in range(steps):
                value = b - value * a
        out[i] = value
    return out


@compiled
def chase(steps: int, table: HostArray, starts: HostArray, out: HostArray) -> HostArray:
    """Follow the chains on one thread, taking one step on each chain in turn."""
    positions = starts.astype(np.uint32)
    if positions.size == 1:  # keep it in a register, or a trip through the stack would count as latency
        position = positions[0]
        for _ in range(steps):
            position = np.uint32(table[position])
        positions[0] = position
    else:
        for _ in range(steps):
            for chain in range(positions.size):
                positions[chain] = table[positions[chain]]
    for chain in range(positions.size):
        out[chain] = positions[chain] // NODE_ELEMENTS
    return out


@compiled
def sequence(steps: int, a: float, b: float, x: HostArray, out: HostArray) -> HostArray:
    for i in range(x.size):
        out[i] = x[i]
    for _ in range(steps):
        for i in range(x.size):
            out[i] = out[i] * a + b
    return out
