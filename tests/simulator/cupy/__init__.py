"""The part of cupy that the product uses, on the simulated devices."""

import functools
import os

import numpy as np
import simulated_figures as figures
import simulated_gpu as gpu
from simulated_calls import real

from cupy import cuda
from cupy._arrays import apply, asarray, launch, ndarray
from cupy._kernels import ElementwiseKernel
from cupy._raw import RawKernel

__all__ = ["ElementwiseKernel", "RawKernel", "asarray", "cuda"]
__version__ = "simulated"
float32 = np.float32


def _ufunc(function):
    @real(f"cupy.{function.__name__}")
    def ufunc(*arguments, out=None):
        return apply(function, *arguments[: function.nin], out=next(iter(arguments[function.nin :]), out))

    return ufunc


def _like_numpy(name):
    @real(f"cupy.{name}")
    def function(*arguments, out=None, **keywords):
        compute = functools.update_wrapper(
            functools.partial(getattr(np, name), **keywords), getattr(np, name)
        )
        return apply(compute, *arguments, out=out)

    return function


add, subtract, multiply, divide = map(_ufunc, [np.add, np.subtract, np.multiply, np.divide])
abs, exp, square, sqrt, tanh = map(_ufunc, [np.abs, np.exp, np.square, np.sqrt, np.tanh])
amax, argmax, cumsum, mean, sum = map(_like_numpy, ["amax", "argmax", "cumsum", "mean", "sum"])
argpartition, argsort, matmul = map(_like_numpy, ["argpartition", "argsort", "matmul"])
take, take_along_axis = map(_like_numpy, ["take", "take_along_axis"])


@real("cupy.fuse")
def fuse(function):
    """Unfused: only the real one can say whether it takes a function."""
    return function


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
