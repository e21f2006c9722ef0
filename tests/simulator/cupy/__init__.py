"""The part of cupy that the product uses, on the simulated devices."""

import numpy as np
from simulated_calls import real

from cupy import cuda
from cupy._arrays import apply, asarray, launch, like_numpy, ndarray, product
from cupy._kernels import ElementwiseKernel
from cupy._raw import RawKernel

__all__ = ["ElementwiseKernel", "RawKernel", "asarray", "cuda"]
__version__ = "simulated"


def _ufunc(function):
    @real(f"cupy.{function.__name__}")
    def ufunc(*arguments, out=None):
        return apply(function, *arguments[: function.nin], out=next(iter(arguments[function.nin :]), out))

    return ufunc


def __getattr__(name):
    """Any other function is taken to do what numpy's does."""
    if name.startswith("_"):
        raise AttributeError(name)
    found = getattr(np, name)
    if isinstance(found, np.ufunc):
        return _ufunc(found)
    return like_numpy(f"cupy.{name}", found) if callable(found) and not isinstance(found, type) else found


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


@real("cupy.dot")
def dot(a, b, out=None):
    return product(a, b, out)


@real("cupy.matmul")
def matmul(x1, x2, out=None):
    return product(x1, x2, out)


@real("cupy.get_default_memory_pool")
def get_default_memory_pool():
    return cuda.MemoryPool()


@real("cupy.get_default_pinned_memory_pool")
def get_default_pinned_memory_pool():
    return cuda.PinnedMemoryPool()
