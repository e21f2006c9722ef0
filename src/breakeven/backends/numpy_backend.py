"""This module is the adapter for numpy."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import threadpoolctl

from breakeven.backends.base import Backend
from breakeven.backends.cpu import cpu_device
from breakeven.backends.settings import Setting
from breakeven.core.arrays import Array, HostArray, SparseLayout, empty_at
from breakeven.core.cases import Shape
from breakeven.core.targets import Device
from breakeven.devices.spec import BackendSpec


@functools.cache
def _blas() -> dict[str, Any]:
    """Return threadpoolctl's facts about the BLAS. There are none for some, such as Apple's Accelerate."""
    return next((pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"), {})


@functools.cache
def _blas_pools() -> list[Any]:
    return threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers


class NumpyCpu(Backend):
    """This back end runs numpy, whose arrays are host arrays, so that uploads and downloads do nothing."""

    spec = BackendSpec("numpy", "cpu", "`pip install numpy`", order=1)
    synchronous = shares_host_memory = True
    array_classes = (np.ndarray, np.matrix, np.ma.MaskedArray, np.memmap, np.recarray)

    @classmethod
    def devices(cls) -> list[Device]:
        blas = " ".join(filter(None, map(_blas().get, ("internal_api", "version", "architecture"))))
        return [cpu_device("numpy", {"numpy": np.__version__}, _blas().get("num_threads"), blas)]

    def threads(self) -> int | None:
        return _blas().get("num_threads")

    @classmethod
    def settings(cls) -> list[Setting]:
        return [*super().settings(), *(Setting(x.get_num_threads, x.set_num_threads) for x in _blas_pools())]

    def wait(self, result: Array) -> Array:
        return result

    def empty(self, shape: Shape) -> Array:
        return np.empty(shape, self.numpy_dtype)

    def reusable(self, shape: Shape) -> Array:
        return empty_at(0, math.prod(shape), self.numpy_dtype).reshape(shape)

    def upload(self, host: HostArray) -> Array:
        return host

    def download(self, array: Array) -> HostArray:
        return array

    def copy_in(self, host: Array, out: Array) -> Array:
        out[...] = host
        return out

    def copy_out(self, array: Array, out: Array) -> Array:
        return self.copy_in(array, out)

    def translated(self, function: Callable[..., Any], takes_xp: bool) -> Callable[..., Any]:
        return functools.partial(function, np) if takes_xp else function

    @staticmethod
    def sparse(layout: SparseLayout, *arrays: Array) -> Array:
        import scipy.sparse

        parts = (arrays[0], arrays[1:]) if layout.format == "coo" else arrays
        return getattr(scipy.sparse, layout.scipy_class)(parts, layout.shape)
