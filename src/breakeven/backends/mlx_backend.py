"""This module holds the adapters for MLX, on a CPU and on Apple's GPU."""

import math
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from breakeven.backends.apple import apple_device
from breakeven.backends.base import Backend
from breakeven.backends.cpu import cpu_device
from breakeven.core import host as host_machine
from breakeven.core.arrays import Array, HostArray, Operation
from breakeven.core.cases import Shape
from breakeven.core.dtypes import BFLOAT16, FLOAT8, INT8, DType
from breakeven.core.errors import NotInstalled, Unsupported
from breakeven.core.targets import Device, Target
from breakeven.devices.hardware import APPLE_GPU
from breakeven.devices.spec import BackendSpec, lazy_import

mx = lazy_import("mlx.core", globals())


def mlx_spec(kind: str, requires: str, **details: Any) -> BackendSpec:
    """Return a spec with these details, and with the settings that MLX has on every kind of device."""
    settings = {"MLX_ENABLE_TF32": "0"}  # by default, the newest chips multiply float32 with fewer bits
    return BackendSpec("mlx", kind, requires, "mlx.core", environment=settings, is_for_macs=True, **details)


class MlxBackend(Backend):
    """This base class holds what is the same for MLX on every kind of device.

    MLX computes an array only when something needs it. So each operation asks for its result at once, or all
    but the last of several launches would never run.
    """

    def __init__(self, target: Target, dtype: DType) -> None:
        super().__init__(target, dtype)
        mx.set_default_device(mx.gpu if target.is_accelerator else mx.cpu)
        self.mlx_dtype = getattr(mx, dtype.result.storage)

    def threads(self) -> None:
        return None

    def wait(self, result: Array) -> Array:
        mx.eval(result)
        return result

    def empty(self, shape: Shape) -> Array:
        """Return an array that costs nothing until it is used. MLX's operations make their own outputs."""
        return mx.zeros(shape, self.mlx_dtype)

    def poison(self, array: Array) -> Array:
        return self.wait(mx.full(array.shape, math.nan, array.dtype))

    def upload(self, host: HostArray) -> Array:
        return mx.array(host, mx.float64) if host.dtype == np.float64 else mx.array(host)

    def _view(self, array: Array) -> HostArray:
        """Wait for the array, and return a numpy array on the same memory."""
        mx.eval(array)  # if numpy did the waiting, an error on the device would end the process
        if array.dtype == mx.bfloat16:  # on the GPU, the change of dtype would cost a round trip
            return np.asarray(array.view(mx.uint16, stream=mx.cpu)).view(BFLOAT16.numpy)
        return np.asarray(array)

    def download(self, array: Array) -> HostArray:
        return self._view(array).copy()

    def copy_in(self, host: Array, out: Array) -> Array:
        return self.upload(host)

    def copy_out(self, array: Array, out: Array) -> Array:
        out[...] = self._view(array)
        return out

    def program(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def launch(*arrays: Array) -> Array:
            mx.async_eval(result := function(*arrays))
            return result

        return launch

    def namespace(self) -> Any:
        return types.SimpleNamespace(**{"copy": mx.array, "astype": mx.array.astype} | vars(self.xp))

    def peak_bytes(self, operation: Operation, inputs: Sequence[Array], out: Array) -> int:
        mx.reset_peak_memory()
        before = mx.get_active_memory()
        self.wait(operation(*inputs, out))
        return max(0, mx.get_peak_memory() - before)

    def is_out_of_memory(self, error: Exception) -> bool:
        signs = "malloc]", "Unable to allocate", "Insufficient Memory"
        return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)

    def release(self) -> None:
        mx.clear_cache()


class MlxCpu(MlxBackend):
    """This back end runs MLX on the CPU."""

    spec = mlx_spec("cpu", "`pip install mlx`, or on Linux `pip install 'mlx[cpu]'`", order=10)

    @classmethod
    def devices(cls) -> list[Device]:
        device = cpu_device("mlx", {"mlx": mx.__version__}, None)
        device.unsupported_dtypes.update({x.name: f"MLX has no plain {x} arithmetic" for x in (FLOAT8, INT8)})
        return [device]


class MlxMetal(MlxBackend):
    """This back end runs MLX on Apple's GPU. MLX has no timing events."""

    spec = mlx_spec(
        "metal",
        "a Mac with Apple silicon and `pip install mlx`",
        hardware=(APPLE_GPU,),
        has_device_clock=False,
        has_unified_memory=True,
        order=11,
    )

    @classmethod
    def devices(cls) -> list[Device]:
        if not mx.metal.is_available():
            raise (Unsupported if APPLE_GPU.is_present() else NotInstalled)("MLX finds no Metal device")
        memory = mx.device_info(mx.gpu)["max_recommended_working_set_size"]
        return [
            apple_device(Target("mlx", "metal"), host_machine.cpu_name(), memory, {"mlx": mx.__version__})
        ]
