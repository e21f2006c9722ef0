import ml_dtypes  # noqa: F401
import numpy as np
import simulated_figures as figures
import simulated_gpu as gpu
from simulated_calls import log, real


class OutOfMemoryError(MemoryError):
    pass


def launch(name, compute, operands, out, flops=0):
    """Queue `out = compute(*operands)` on the current device."""
    arrays = [each for each in (*operands, out) if isinstance(each, ndarray)]
    if any(isinstance(each, np.ndarray) for each in operands):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if any(each.gpu is not gpu.current for each in arrays):
        raise ValueError("The device where the array resides is different from the current device")

    def action():
        out.host[...] = compute(*(each.host if isinstance(each, ndarray) else each for each in operands))

    moved = 0 if flops else sum(each.host.nbytes for each in arrays)
    gpu.current.stream.launch(f"{name}-{out.dtype}", action, flops, moved, cache="CUPY_CACHE_DIR")
    return out


def apply(function, *operands, out=None):
    if out is None:
        sample = function(
            *(np.ones_like(each.host) if isinstance(each, ndarray) else each for each in operands)
        )
        out = ndarray(sample.shape, sample.dtype)
    return launch(function.__name__, function, operands, out)


def _operator(name, function):
    return lambda self, other: log(f"cupy.ndarray.{name}") or function(self, other)


def _reduction(name):
    @real(f"cupy.ndarray.{name}")
    def method(self, axis=None, dtype=None, out=None, keepdims=False):
        def reduce(host):
            return getattr(host, name)(axis=axis, keepdims=keepdims)

        return apply(reduce, self, out=out)

    return method


class ndarray:
    def __init__(self, shape, dtype):
        self.host, self.gpu = np.empty(shape, dtype), gpu.current
        self.shape, self.dtype = self.host.shape, self.host.dtype
        self.gpu.allocate(self, self.host.nbytes, OutOfMemoryError)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def _check(self, host):
        if (host.shape, host.dtype) != (self.shape, self.dtype):
            raise ValueError("Shape or dtype mismatch")

    @real("cupy.ndarray.get")
    def get(self, stream=None, order="C", out=None, blocking=True):
        out = np.empty_like(self.host) if out is None else out
        self._check(out)
        queue = stream.queue if stream else gpu.current.stream
        queue.transfer(out.ctypes.data, out.nbytes, lambda: np.copyto(out, self.host), blocking)
        return out

    @real("cupy.ndarray.set")
    def set(self, arr, stream=None):
        self._check(arr)
        queue = stream.queue if stream else gpu.current.stream
        queue.transfer(arr.ctypes.data, arr.nbytes, lambda: np.copyto(self.host, arr))

    @real("cupy.ndarray.astype")
    def astype(self, dtype):
        return launch("cast", lambda host: host, [self], ndarray(self.shape, dtype))

    @real("cupy.ndarray.__setitem__")
    def __setitem__(self, slices, value):
        assert slices is ...
        launch("assign", lambda host: host, [value], self)

    sum, max, mean = map(_reduction, ["sum", "max", "mean"])
    __add__ = _operator("__add__", lambda self, other: apply(np.add, self, other))
    __rtruediv__ = _operator("__rtruediv__", lambda self, other: apply(np.divide, other, self))
    __imul__ = _operator("__imul__", lambda self, other: apply(np.multiply, self, other, out=self))
    __itruediv__ = _operator("__itruediv__", lambda self, other: apply(np.divide, self, other, out=self))


@real("cupy.asarray")
def asarray(a):
    """Staged through the library's own pinned buffer, and so not waited for."""
    array = ndarray(a.shape, a.dtype)
    gpu.current.stream.enqueue(a.nbytes / figures.PAGEABLE_BYTES_PER_S, lambda: np.copyto(array.host, a))
    return array
