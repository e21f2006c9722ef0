"""This module is the adapter for cupy, which runs only on NVIDIA GPUs."""

import functools
import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from breakeven.backends.cuda import WITH_DRIVER, CudaBackend, cuda_device
from breakeven.core.arrays import Array, HostArray, Operation, SparseLayout
from breakeven.core.cases import Shape
from breakeven.core.dtypes import DType
from breakeven.core.errors import Unsupported
from breakeven.core.targets import Device, Target
from breakeven.devices.hardware import NVIDIA_GPU
from breakeven.devices.spec import BackendSpec, lazy_import
from breakeven.translation import common

cupy = lazy_import("cupy", globals())
cupyx = lazy_import("cupyx", globals())

BLOCK_SOURCE = """
extern "C" __global__ void block(long long cycles) {
    const long long start = clock64();
    while (clock64() - start < cycles) {}
}
"""


class _Scipy:
    """Stands for scipy. cupy's versions of its modules are imported only when they are used."""

    def __getattr__(self, name: str) -> Any:
        try:
            return importlib.import_module(f"cupyx.scipy.{name}")
        except ModuleNotFoundError:
            raise AttributeError(f"cupy has nothing like scipy.{name}") from None


class _Numpy:
    """Stands for numpy. It is cupy, except that plain numbers, such as sizes, stay on the host."""

    def __getattr__(self, name: str) -> Any:
        if common.is_host_name(name):
            return common.host_value(name)
        found = function = getattr(cupy, name)
        if name in common.SCALAR_FUNCTIONS or isinstance(vars(np).get(name), np.ufunc):

            def found(*arguments: Any, **keywords: Any) -> Any:
                number = common.host_number(name, arguments, keywords)
                return function(*arguments, **keywords) if number is None else number

            methods = ("accumulate", "at", "outer", "reduce", "reduceat")
            vars(found).update({x: getattr(function, x) for x in methods if hasattr(function, x)})
        setattr(self, name, found)  # cached, because the next look-up is timed
        return found


@functools.cache
def _timing() -> SimpleNamespace:
    """Return the calls that a time depends on, as they were before the user's code ran."""
    return SimpleNamespace(Event=cupy.cuda.Event, elapsed_time=cupy.cuda.get_elapsed_time)


class CupyCuda(CudaBackend):
    """This back end runs cupy on one GPU. The worker is started with CUPY_TF32, which selects TF32."""

    spec = BackendSpec(
        "cupy",
        "cuda",
        f"{WITH_DRIVER} `pip install 'cupy-cuda13x[ctk]'` (12 for a CUDA 12 driver)",
        hardware=(NVIDIA_GPU,),
        packages=("cupy-cuda12x", "cupy-cuda13x"),
        compile_caches=("CUDA_CACHE_PATH", "CUPY_CACHE_DIR"),
        tf32_switch="CUPY_TF32",
        has_events=True,
        order=6,
    )

    def __init__(self, target: Target, dtype: DType) -> None:
        super().__init__(target, dtype)
        self.device = cupy.cuda.Device(target.index)
        self.device.use()
        self.stream = cupy.cuda.get_current_stream(target.index)
        self.blocker = cupy.RawKernel(BLOCK_SOURCE, "block")

    @classmethod
    def import_library(cls) -> Any:
        _timing()
        return super().import_library()

    @classmethod
    def devices(cls) -> list[Device]:
        runtime = cupy.cuda.runtime
        if runtime.is_hip:
            raise Unsupported(
                "this cupy was built for ROCm, and breakeven uses an AMD GPU only through torch"
            )
        gpus = [runtime.getDeviceProperties(index) for index in range(runtime.getDeviceCount())]
        cuda = runtime.runtimeGetVersion()
        versions = {"cupy": cupy.__version__, "cuda": f"{cuda // 1000}.{cuda % 1000 // 10}"}
        return [
            cuda_device(
                Target("cupy", "cuda", index),
                gpu["name"].decode(),
                gpu["totalGlobalMem"],
                gpu["l2CacheSize"],
                (gpu["major"], gpu["minor"]),
                versions,
                # CUDA reports only the part of L1 that can serve as shared memory.
                l1_sizes=[gpu["sharedMemPerMultiprocessor"]] * gpu["multiProcessorCount"],
            )
            for index, gpu in enumerate(gpus)
        ]

    def multiprocessors(self) -> int:
        return cupy.cuda.runtime.getDeviceProperties(self.target.index)["multiProcessorCount"]

    def empty(self, shape: Shape) -> Array:
        return cupy.empty(shape, self.numpy_dtype)

    def upload(self, host: HostArray) -> Array:
        return cupy.asarray(host)

    def download(self, array: Array) -> HostArray:
        return array.get(stream=self.stream)

    def numpy_packages(self) -> dict[str, Any]:
        return {"numpy": _Numpy(), "scipy": _Scipy()}

    @staticmethod
    def sparse(layout: SparseLayout, *arrays: Array) -> Array:
        parts = (arrays[0], arrays[1:]) if layout.format == "coo" else arrays
        return getattr(_Scipy().sparse, f"{layout.format}_matrix")(parts, layout.shape)

    def copy_in(self, host: Array, out: Array) -> Array:
        out.set(host, stream=self.stream)
        return out

    def copy_out(self, array: Array, out: Array) -> Array:
        return array.get(stream=self.stream, out=out, blocking=False)

    def allocate_pinned(self, like: HostArray) -> HostArray:
        return cupyx.empty_pinned(like.shape, like.dtype)

    def wait_for_device(self, result: Array) -> Array:
        self.device.synchronize()
        return result

    def record(self) -> Any:
        event = _timing().Event()
        event.record(self.stream)
        return event

    def has_passed(self, event: Any) -> bool:
        return event.done

    def milliseconds(self, start: Any, end: Any) -> float:
        return _timing().elapsed_time(start, end)

    def block(self, cycles: int) -> None:
        self.blocker((1,), (1,), (np.int64(cycles),))

    def new_stream(self) -> Any:
        return cupy.cuda.Stream(non_blocking=True)

    def as_current(self, stream: Any) -> AbstractContextManager[object]:
        return stream

    def captured(self, launch: Callable[[], object]) -> Callable[[], object]:
        self.wait(launch())  # compiling is not allowed within a capture
        with self.new_stream() as recorder:
            recorder.begin_capture()
            launch()
            graph = recorder.end_capture()
        return lambda: graph.launch(self.stream)

    def peak_bytes(self, operation: Operation, inputs: Sequence[Array], out: Array) -> int:
        """Return the growth of cupy's memory pool, which keeps every block that it has handed out."""
        pool = cupy.get_default_memory_pool()
        self.release()
        before = pool.total_bytes()
        self.wait(operation(*inputs, out))
        return pool.total_bytes() - before

    @contextmanager
    def nvtx_range(self, phase: str) -> Iterator[None]:
        from cupy.cuda import nvtx

        nvtx.RangePush(phase)
        try:
            yield
        finally:
            nvtx.RangePop()

    def is_out_of_memory(self, error: Exception) -> bool:
        return isinstance(error, MemoryError) or "cudaErrorMemoryAllocation" in str(error)

    def release(self) -> None:
        cupy.get_default_memory_pool().free_all_blocks()
        cupy.get_default_pinned_memory_pool().free_all_blocks()
