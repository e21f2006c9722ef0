import copy
import operator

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
    gpu.current.active.launch(f"{name}-{out.dtype}", action, flops, moved, cache="CUPY_CACHE_DIR")
    return out


def apply(function, *operands, out=None):
    if out is None:
        with np.errstate(all="ignore"):
            sample = function(*(np.zeros_like(x.host) if isinstance(x, ndarray) else x for x in operands))
        out = ndarray(sample.shape, sample.dtype)
    return launch(function.__name__, function, operands, out)


def _operator(name, function, reflected=False):
    def method(*operands):
        log(f"cupy.ndarray.{name}")
        return apply(function, *operands[:: -1 if reflected else 1])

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

    def _view(self, host):
        assert np.shares_memory(host, self.host)
        view = copy.copy(self)
        view.host, view.shape, view.base = host, host.shape, self
        return view

    @real("cupy.ndarray.__getitem__")
    def __getitem__(self, slices):
        return self._view(self.host[slices])

    @real("cupy.ndarray.swapaxes")
    def swapaxes(self, axis1, axis2):
        return self._view(self.host.swapaxes(axis1, axis2))

    @property
    def T(self):
        log("cupy.ndarray.T")
        return self._view(self.host.T)

    @real("cupy.ndarray.sum")
    def sum(self, out):
        return apply(np.sum, self, out=out)


for name in ("add", "sub", "mul", "truediv", "matmul", "neg", "lt"):
    setattr(ndarray, f"__{name}__", _operator(f"__{name}__", getattr(operator, name)))
for name in ("sub", "truediv"):
    setattr(ndarray, f"__r{name}__", _operator(f"__r{name}__", getattr(operator, name), reflected=True))


@real("cupy.asarray")
def asarray(a):
    """Staged through the library's own pinned buffer, and so not waited for."""
    array = ndarray(a.shape, a.dtype)
    gpu.current.active.enqueue(a.nbytes / figures.PAGEABLE_BYTES_PER_S, lambda: np.copyto(array.host, a))
    return array
