from typing import Any

import cupy
import cupyx
import numpy as np

from breakeven.backends.cuda import CudaBackend, cuda_device
from breakeven.cases import Shape
from breakeven.dtypes import DType
from breakeven.targets import Device, Target
from breakeven.workloads import Array, HostArray

BLOCK_SOURCE = """
extern "C" __global__ void block(long long cycles) {
    const long long start = clock64();
    while (clock64() - start < cycles) {}
}
"""


class CupyCuda(CudaBackend):
    """TF32 is chosen by CUPY_TF32, which the worker is started with."""

    xp = cupy

    def __init__(self, target: Target, dtype: DType) -> None:
        super().__init__(target, dtype)
        cupy.cuda.Device(target.index).use()
        self.stream = cupy.cuda.get_current_stream(target.index)
        self.blocker = cupy.RawKernel(BLOCK_SOURCE, "block")

    @classmethod
    def devices(cls) -> list[Device]:
        runtime = cupy.cuda.runtime
        gpus = [runtime.getDeviceProperties(index) for index in range(runtime.getDeviceCount())]
        cuda = runtime.runtimeGetVersion()
        versions = {"cupy": cupy.__version__, "cuda": f"{cuda // 1000}.{cuda % 1000 // 10}"}
        return [
            cuda_device(
                Target("cupy", "cuda", index),
                gpu["name"].decode(),
                gpu["totalGlobalMem"],
                gpu["l2CacheSize"],
                gpu["major"],
                versions,
            )
            for index, gpu in enumerate(gpus)
        ]

    def empty(self, shape: Shape) -> Array:
        return cupy.empty(shape, self.numpy_dtype)

    def upload(self, host: HostArray) -> Array:
        return cupy.asarray(host)

    def download(self, array: Array) -> HostArray:
        return array.get(stream=self.stream)

    def copy_in(self, host: Array, out: Array) -> Array:
        out.set(host, stream=self.stream)
        return out

    def copy_out(self, array: Array, out: Array) -> Array:
        return array.get(stream=self.stream, out=out, blocking=False)

    def allocate_pinned(self, like: HostArray) -> HostArray:
        return cupyx.empty_pinned(like.shape, like.dtype)

    def record(self) -> Any:
        event = cupy.cuda.Event()
        event.record(self.stream)
        return event

    def has_passed(self, event: Any) -> bool:
        return event.done

    def milliseconds(self, start: Any, end: Any) -> float:
        return cupy.cuda.get_elapsed_time(start, end)

    def block(self, cycles: int) -> None:
        self.blocker((1,), (1,), (np.int64(cycles),))

    def is_out_of_memory(self, error: Exception) -> bool:
        return isinstance(error, MemoryError) or "cudaErrorMemoryAllocation" in str(error)

    def release(self) -> None:
        cupy.get_default_memory_pool().free_all_blocks()
        cupy.get_default_pinned_memory_pool().free_all_blocks()
