"""How the kernels are compiled, and how they are fitted to a case."""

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

# Below this, waking the threads costs more than they save.
THREADED_BYTES = 512 * 1024
# Sums move to float64 after this many vectors, so that their error does not grow with the length.
BLOCK_LINES = 1024
# Far enough ahead to cover memory's latency, and to cross the page ends where hardware prefetch stops.
PREFETCH_LINES = 32

inlined = register_jitable(forceinline=True, error_model="numpy")
compiled = numba.njit(cache=True, nogil=True, error_model="numpy")
threaded = numba.njit(cache=True, nogil=True, error_model="numpy", parallel=True)


def has_feature(name: str) -> bool:
    """Of the CPU that numba compiles for, which NUMBA_CPU_NAME can change."""
    if numba.config.CPU_FEATURES is not None:
        return f"+{name}" in numba.config.CPU_FEATURES.split(",")
    return bool(binding.get_host_cpu_features().get(name))


def threads_for(footprint: int) -> int:
    return numba.get_num_threads() if footprint >= THREADED_BYTES else 1


def should_stream(footprint: int) -> bool:
    return footprint > host.assumed_cache_bytes()


@inlined
def whole_lines(out: HostArray, start: int, stop: int) -> tuple[int, int]:
    """Where the cache lines of this stretch of `out` begin and end."""
    lanes = lanes_of(out)
    misalignment = np.intp(out.ctypes.data) % CACHE_LINE // out.itemsize
    first = min(stop, start + -(start + misalignment) % lanes)
    return first, stop - (stop - first) % lanes


def _on_bits(operation: Operation, case: Case) -> Operation:
    """16-bit floats go to the kernels as integers. A sum is rounded by numpy, so its `out` stays a float."""
    if case.dtype == FLOAT16 and platform.machine() == "x86_64" and not has_feature("f16c"):
        raise Unsupported("this CPU cannot convert float16 (no F16C)")
    bits = np.dtype(np.uint16 if case.dtype == BFLOAT16 else np.int16)

    def on_bits(*arrays: HostArray) -> HostArray:
        operation(*(array.view(bits) if array.ndim else array for array in arrays))
        return arrays[-1]

    return on_bits


def ready(operation: Operation, case: Case, threads: int) -> Operation | SingleThreaded:
    operation = _on_bits(operation, case) if case.dtype.is_narrow else operation
    return operation if threads > 1 else SingleThreaded(operation)
