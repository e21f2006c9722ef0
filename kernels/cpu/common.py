"""These helpers compile the numba kernels, and fit them to a case."""

import platform

import numba
import numpy as np
from llvmlite import binding
from numba.extending import register_jitable

from breakeven.core import host
from breakeven.core.arrays import CACHE_LINE, HostArray, Operation
from breakeven.core.cases import Case
from breakeven.core.dtypes import BFLOAT16, FLOAT16
from breakeven.core.errors import Unsupported
from breakeven.workloads import SingleThreaded

from .simd import lanes_of

# Below this footprint, waking the threads costs more than they save.
THREADED_BYTES = 512 * 1024
# Sums move to float64 after this many vectors, so that their error does not grow with the length.
BLOCK_LINES = 1024
# Prefetching this far ahead covers memory's latency, and crosses the page ends where the hardware stops.
PREFETCH_LINES = 32
# Prefetching in software speeds a plain stream up by a tenth on Intel's cores, and slows it as much on AMD's.
PREFETCHES_STREAMS = platform.machine() == "x86_64" and not binding.get_host_cpu_name().startswith("znver")

inlined = register_jitable(forceinline=True, error_model="numpy")
compiled = numba.njit(cache=True, nogil=True, error_model="numpy")
threaded = numba.njit(cache=True, nogil=True, error_model="numpy", parallel=True)


def has_feature(name: str) -> bool:
    """Return whether the CPU that numba compiles for has this feature. NUMBA_CPU_NAME can change that CPU."""
    if numba.config.CPU_FEATURES is not None:
        return f"+{name}" in numba.config.CPU_FEATURES.split(",")
    return bool(binding.get_host_cpu_features().get(name))


def threads_for(footprint: int) -> int:
    return numba.get_num_threads() if footprint >= THREADED_BYTES else 1


def should_stream(footprint: int) -> bool:
    """Return whether stores should bypass the cache, because the arrays do not fit in it."""
    return footprint > host.assumed_cache_bytes()


@inlined
def whole_lines(out: HostArray, start: int, stop: int) -> tuple[int, int]:
    """Return the indices at which the whole cache lines within out[start:stop] begin and end."""
    lanes = lanes_of(out)
    misalignment = np.intp(out.ctypes.data) % CACHE_LINE // out.itemsize
    first = min(stop, start + -(start + misalignment) % lanes)
    return first, stop - (stop - first) % lanes


def _on_bits(operation: Operation, case: Case) -> Operation:
    """Wrap a kernel so that it receives 16-bit floats as integers.

    A scalar output stays a float, because numpy rounds the sum when it stores it.
    """
    if case.dtype == FLOAT16 and platform.machine() == "x86_64" and not has_feature("f16c"):
        raise Unsupported("this CPU cannot convert float16 (no F16C)")
    bits = np.dtype(np.uint16 if case.dtype == BFLOAT16 else np.int16)

    def on_bits(*arrays: HostArray) -> HostArray:
        operation(*(array.view(bits) if array.ndim else array for array in arrays))
        return arrays[-1]

    return on_bits


def as_operation(operation: Operation, case: Case, threads: int) -> Operation | SingleThreaded:
    """Adapt a kernel to the case's dtype, and mark it as single-threaded if it uses one thread."""
    operation = _on_bits(operation, case) if case.dtype.is_narrow else operation
    return operation if threads > 1 else SingleThreaded(operation)
