import copy
import functools
import operator
import os

import ml_dtypes  # noqa: F401
import numpy as np
import simulated_figures as figures
import simulated_gpu as gpu
from simulated_calls import log, real


class OutOfMemoryError(MemoryError):
    pass


def _mapped(function, operand):
    """Apply the function to each of our arrays in the operand, which may be a list of them."""
    if isinstance(operand, list | tuple):
        return type(operand)(_mapped(function, each) for each in operand)
    return function(operand) if isinstance(operand, ndarray) else operand


def launch(name, compute, operands, out, flops=0):
    """Queue `out = compute(*operands)` on the current device."""
    arrays = []
    _mapped(arrays.append, [*operands, out])
    if any(isinstance(each, np.ndarray) for each in operands):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if any(each.gpu is not gpu.current for each in arrays):
        raise ValueError("The device where the array resides is different from the current device")

    def action():
        out.host[...] = compute(*_mapped(lambda each: each.host, operands))

    moved = 0 if flops else sum(each.host.nbytes for each in arrays)
    gpu.current.active.launch(f"{name}-{out.dtype}", action, flops, moved, cache="CUPY_CACHE_DIR")
    return out


def apply(function, *operands, out=None):
    if out is None:
        with np.errstate(all="ignore"):
            sample = function(*_mapped(lambda each: np.zeros_like(each.host), operands))
        out = ndarray(sample.shape, sample.dtype)
    return launch(function.__name__, function, operands, out)


@functools.cache
def _allows_tf32():
    return int(os.environ.get("CUPY_TF32", "0")) > 0


def product(a, b, out=None):
    """A batched product ignores CUPY_TF32, and cannot be in bfloat16."""
    is_batched = max(a.ndim, b.ndim) > 2
    if is_batched and a.dtype.name == "bfloat16":
        raise TypeError(a.dtype, b.dtype)
    tf32 = a.dtype == np.float32 and _allows_tf32() and not is_batched
    prepare = gpu.to_tf32 if tf32 else lambda host: host.astype(np.promote_types(host.dtype, np.float32))
    if out is None:
        out = ndarray((np.zeros(a.shape, bool) @ np.zeros(b.shape, bool)).shape, a.dtype)
    flops = 2 * out.size * a.shape[-1] / (figures.TF32_SPEED_UP if tf32 else 1)
    return launch("gemm", lambda x, y: prepare(x) @ prepare(y), [a, b], out, flops)


def like_numpy(path, function):
    """Return the fake of a function or method that does what numpy's does."""

    @real(path)
    def fake(*arguments, out=None, **keywords):
        compute = functools.update_wrapper(functools.partial(function, **keywords), function)
        return apply(compute, *arguments, out=out)

    return fake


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

    ndim = property(lambda self: self.host.ndim)
    size = property(lambda self: self.host.size)

    def __matmul__(self, other):
        log("cupy.ndarray.__matmul__")
        return product(self, other)

    def __imul__(self, other):
        log("cupy.ndarray.__imul__")
        return apply(operator.mul, self, other, out=self)

    def _check(self, host):
        if (host.shape, host.dtype) != (self.shape, self.dtype):
            raise ValueError("Shape or dtype mismatch")

    @real("cupy.ndarray.get")
    def get(self, stream=None, order="C", out=None, blocking=True):
        if out is None:
            queue = stream.queue if stream else gpu.current.stream
            queue.synchronize()
            gpu.touch_fresh_pages((out := np.empty_like(self.host)).nbytes)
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
        launch("assign", lambda host: host, [value], self if slices is ... else self[slices])

    def _view(self, host):
        assert np.shares_memory(host, self.host)
        view = copy.copy(self)
        view.host, view.shape, view.base = host, host.shape, self
        return view

    @real("cupy.ndarray.__getitem__")
    def __getitem__(self, slices):
        if isinstance(slices, ndarray):
            return apply(operator.getitem, self, slices)
        return self._view(self.host[slices])

    @real("cupy.ndarray.swapaxes")
    def swapaxes(self, axis1, axis2):
        return self._view(self.host.swapaxes(axis1, axis2))

    @property
    def T(self):
        log("cupy.ndarray.T")
        return self._view(self.host.T)


for name in ("sum", "mean", "max", "min", "var", "std", "reshape", "copy"):
    setattr(ndarray, name, like_numpy(f"cupy.ndarray.{name}", getattr(np.ndarray, name)))
for name in ("add", "sub", "mul", "truediv", "pow", "neg", "abs", "lt", "le", "gt", "ge"):
    setattr(ndarray, f"__{name}__", _operator(f"__{name}__", getattr(operator, name)))
for name in ("add", "sub", "mul", "truediv", "pow"):
    setattr(ndarray, f"__r{name}__", _operator(f"__r{name}__", getattr(operator, name), reflected=True))


@real("cupy.asarray")
def asarray(a):
    """Staged through the library's own pinned buffer, and so not waited for."""
    array = ndarray(a.shape, a.dtype)
    gpu.Clock.now += a.nbytes / figures.STAGING_BYTES_PER_S
    gpu.current.active.enqueue(a.nbytes / figures.PINNED_BYTES_PER_S, lambda: np.copyto(array.host, a))
    return array
