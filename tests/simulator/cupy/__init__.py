"""The part of cupy that the product uses, on the simulated devices."""

import functools
import os

import numpy as np
import simulated_figures as figures
import simulated_gpu as gpu
from simulated_calls import real

from cupy import cuda
from cupy._arrays import apply, asarray, launch, ndarray
from cupy._kernels import ElementwiseKernel, RawKernel

__all__ = ["ElementwiseKernel", "RawKernel", "asarray", "cuda"]
__version__ = "simulated"
float32 = np.float32


def _ufunc(function):
    @real(f"cupy.{function.__name__}")
    def ufunc(*arguments):
        return apply(function, *arguments[: function.nin], out=next(iter(arguments[function.nin :]), None))

    return ufunc


add, subtract, exp, square, sqrt = map(_ufunc, [np.add, np.subtract, np.exp, np.square, np.sqrt])


@real("cupy.empty")
def empty(shape, dtype):
    return ndarray(shape, dtype)


@real("cupy.copyto")
def copyto(dst, src):
    launch("copy", lambda host: host, [src], dst)


@functools.cache
def _allows_tf32():
    return int(os.environ.get("CUPY_TF32", "0")) > 0


@real("cupy.dot")
def dot(a, b, out):
    tf32 = a.dtype == np.float32 and _allows_tf32()
    prepare = gpu.to_tf32 if tf32 else lambda host: host.astype(np.promote_types(host.dtype, np.float32))
    flops = 2 * a.host.size * b.shape[1] / (figures.TF32_SPEED_UP if tf32 else 1)
    return launch("gemm", lambda x, y: prepare(x) @ prepare(y), [a, b], out, flops)


@real("cupy.get_default_memory_pool")
def get_default_memory_pool():
    return cuda.MemoryPool()


@real("cupy.get_default_pinned_memory_pool")
def get_default_pinned_memory_pool():
    return cuda.PinnedMemoryPool()
