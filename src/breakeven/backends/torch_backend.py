"""This module holds the adapters for torch on a CPU, and on an NVIDIA or AMD GPU."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from breakeven.backends.base import Backend
from breakeven.backends.cpu import cpu_device
from breakeven.backends.cuda import CudaBackend, cuda_device
from breakeven.backends.settings import Setting
from breakeven.backends.translator import CodeNeeds
from breakeven.core.arrays import Array, HostArray, Operation, SparseLayout
from breakeven.core.cases import Shape
from breakeven.core.dtypes import BFLOAT16, FLOAT8, TF32, DType
from breakeven.core.errors import NotInstalled, Unsupported
from breakeven.core.targets import Device, Target
from breakeven.devices.group import Group, RankConfig
from breakeven.devices.hardware import AMD_GPU, NVIDIA_GPU
from breakeven.devices.runtime import Sensors
from breakeven.devices.spec import BackendSpec, lazy_import

torch = lazy_import("torch", globals())

# Every kind of device has the same environment, so that one worker can find them all.
TORCH_SETTINGS: dict[str, Any] = {
    "compile_caches": ("CUDA_CACHE_PATH", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"),
    # With its fallback, torch would run an operator that MPS lacks on the CPU, in the GPU's name.
    "environment": {"PYTORCH_ENABLE_MPS_FALLBACK": "0"},
}
CUDA_REQUIRES = (
    "an NVIDIA or AMD GPU, its driver, and torch's CUDA or ROCm build: `pip install torch` in a new "
    "environment, with the index that pytorch.org names for that GPU"
)
# Other AMD chips have no 8-bit floats, or have them in another format.
AMD_WITH_FLOAT8 = ("gfx95", "gfx12")


def _tensor_converter(dtype: DType) -> Callable[[HostArray], Array]:
    """Return a function that views a host array as a tensor, for a case in bfloat16 or float8.

    torch does not know numpy's versions of these dtypes, so their bits are passed as integers.
    """
    foreign, bits, native = dtype.numpy, np.dtype(f"i{dtype.itemsize}"), getattr(torch, dtype.storage)
    return lambda host: (
        torch.from_numpy(host.view(bits)).view(native) if host.dtype == foreign else torch.from_numpy(host)
    )


def _bfloat16_array(tensor: Array) -> HostArray:
    """View a CPU tensor as a numpy array. The bits of bfloat16 values are passed as integers."""
    is_foreign = tensor.dtype == torch.bfloat16
    return tensor.view(torch.int16).numpy().view("bfloat16") if is_foreign else tensor.numpy()


def _refuse_numpy(*arguments: object, **keywords: object) -> None:
    raise Unsupported("it hands torch's arrays to numpy, or to a library that works on numpy's")


@functools.cache
def _torch_numpy(target: Target, dtype: DType) -> Any:
    from breakeven.translation.torch_numpy import TorchNumpy

    return TorchNumpy(target.device, getattr(torch, dtype.storage))


class TorchBackend(Backend):
    """This base class holds what is the same for torch on every kind of device."""

    def __init__(self, target: Target, dtype: DType) -> None:
        super().__init__(target, dtype)
        self.device = self.start_device()
        self._device_type = torch.device(self.device).type
        self.torch_dtype = getattr(torch, dtype.result.storage)
        torch.backends.cuda.enable_math_sdp(True)  # an earlier job may have switched it off
        self.as_tensor = _tensor_converter(dtype) if dtype in (BFLOAT16, FLOAT8) else torch.from_numpy
        self.as_array = _bfloat16_array if dtype == BFLOAT16 else torch.Tensor.numpy

    def start_device(self) -> Any:
        """Return the `torch.device` that holds this target's tensors."""
        return torch.device(self.target.device)

    @classmethod
    def join_group(cls, config: RankConfig) -> Group:
        from breakeven.backends.torch_group import TorchGroup

        return TorchGroup(config, cls)

    def upload(self, host: HostArray) -> Array:
        return self.as_tensor(host).to(self.device)

    def download(self, array: Array) -> HostArray:
        return self.as_array(array.cpu())

    def empty(self, shape: Shape) -> Array:
        return torch.empty(shape, dtype=self.torch_dtype, device=self.device)

    def assign(self, array: Array, part: Any, values: Array) -> None:
        with torch.no_grad():  # the user's code may have asked for the array's gradient
            array[part] = values

    def scaled(self, array: Array, part: Any, factor: float) -> Array:
        with torch.no_grad():
            torch.mul(view := array[part], factor, out=view)
        return array

    def namespace(self) -> Any:
        from breakeven.translation.torch_namespace import Namespace

        return Namespace(self.device, self.torch_dtype)

    def numpy_packages(self) -> dict[str, Any]:
        return _torch_numpy(self.target, self.dtype).packages()

    def translated_program(self, operation: Operation, hosts: Sequence[HostArray]) -> Operation:
        from breakeven.translation.torch_numpy import finished

        xp = _torch_numpy(self.target, self.dtype)

        def program(*arrays: Array) -> Any:
            result = operation(*arrays)
            return finished(result) if xp.has_put_work_off and type(result) is not torch.Tensor else result

        return program

    def native(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Give the tensors that the function refers to, such as weights, this device and the case's dtype."""
        from breakeven.translation.torch_namespace import with_tensors_on

        return with_tensors_on(function, self.device, self.torch_dtype)

    @classmethod
    @contextmanager
    def running_user_code(cls, target: Target, dtype: DType, needs: CodeNeeds) -> Iterator[None]:
        with ExitStack() as contexts:
            contexts.enter_context(cls.without_numpy())
            if needs.numpy_meaning:
                from breakeven.translation.torch_methods import numpy_methods

                quotients = getattr(torch, dtype.accumulator.storage)
                contexts.enter_context(numpy_methods(_torch_numpy(target, dtype), quotients))
            yield

    @classmethod
    def settings(cls) -> list[Setting]:
        cuda, cudnn, mkldnn = torch.backends.cuda, torch.backends.cudnn, torch.backends.mkldnn
        kernels = ("flash", "math", "mem_efficient", "cudnn")
        sums = "allow_fp16_reduced_precision_reduction allow_bf16_reduced_precision_reduction"
        precise = (cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv)
        return [
            *super().settings(),
            Setting(torch.get_num_threads, torch.set_num_threads),
            Setting(torch.get_default_dtype, torch.set_default_dtype),
            Setting(torch.is_grad_enabled, torch.set_grad_enabled),
            Setting(torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
            *(Setting(getattr(cuda, f"{x}_sdp_enabled"), getattr(cuda, f"enable_{x}_sdp")) for x in kernels),
            *Setting.attributes(mkldnn, "enabled"),
            # The older flags of precision come first, as setting one also sets a newer one.
            Setting(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
            *Setting.attributes(cudnn, "enabled benchmark deterministic allow_tf32"),
            *Setting.attributes(cuda.matmul, sums),
            *(setting for owner in precise for setting in Setting.attributes(owner, "fp32_precision")),
        ]

    @staticmethod
    def sparse(layout: SparseLayout, *arrays: Array) -> Array:
        values, first, second = arrays
        if layout.format == "coo":
            return torch.sparse_coo_tensor(
                torch.stack([first, second]), values, layout.shape, is_coalesced=True
            )
        return getattr(torch, f"sparse_{layout.format}_tensor")(second, first, values, layout.shape)

    @functools.cached_property
    def array_classes(self) -> tuple[type, ...]:
        return type(self.empty((0,))), torch.nn.Parameter

    def holds(self, array: Array) -> bool:
        return array.device.type == self._device_type

    @classmethod
    @contextmanager
    def without_numpy(cls) -> Iterator[None]:
        """Make it an error to pass a tensor to numpy.

        On a CPU that would otherwise work, and numpy's time would be reported as torch's.
        """
        original, torch.Tensor.__array__ = torch.Tensor.__array__, _refuse_numpy
        try:
            yield
        finally:
            torch.Tensor.__array__ = original

    def copy_in(self, host: Array, out: Array) -> Array:
        return out.copy_(self.as_tensor(host), non_blocking=True)

    def copy_out(self, array: Array, out: Array) -> Array:
        self.as_tensor(out).copy_(array, non_blocking=True)
        return out

    def is_out_of_memory(self, error: Exception) -> bool:
        # The CPU allocator, cuBLAS and the driver raise plain RuntimeErrors.
        match = re.search("can't allocate memory|out of memory|ALLOC_FAILED", str(error))
        return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(match)


class TorchCpu(TorchBackend):
    """This back end runs torch on the CPU, where a tensor shares the memory of its host array."""

    spec = BackendSpec("torch", "cpu", "`pip install torch`", order=3, **TORCH_SETTINGS)
    synchronous = shares_host_memory = True

    @classmethod
    def devices(cls) -> list[Device]:
        blas = re.search(r"BLAS_INFO=(\w+)", torch.__config__.show())
        kernels = f"{blas[1] if blas else ''} {torch.backends.cpu.get_cpu_capability()}".strip()
        return [cpu_device("torch", {"torch": str(torch.__version__)}, torch.get_num_threads(), kernels)]

    def threads(self) -> int:
        return torch.get_num_threads()

    def wait(self, result: Array) -> Array:
        return result

    def upload(self, host: HostArray) -> Array:
        return self.as_tensor(host)

    def host_multiplier(self, host: HostArray) -> Callable[[float], object]:
        return self.as_tensor(host).mul_

    def download(self, array: Array) -> HostArray:
        return self.as_array(array)


@functools.cache
def _cuda_timing() -> SimpleNamespace:
    """Return the calls that a time depends on, as they were before the user's code ran."""
    methods = {name: getattr(torch.cuda.Event, name) for name in ("record", "query", "elapsed_time")}
    return SimpleNamespace(Event=torch.cuda.Event, synchronize=torch.cuda.synchronize, **methods)


def _nvidia_device(target: Target, gpu: Any) -> Device:
    versions = {"torch": str(torch.__version__), "cuda": torch.version.cuda}
    return cuda_device(
        target, gpu.name, gpu.total_memory, gpu.L2_cache_size, (gpu.major, gpu.minor), versions
    )


def _amd_device(target: Target, gpu: Any) -> Device:
    """Describe an AMD GPU. Its cache is left unknown, as torch reports only L2, and not the last level."""
    unsupported = {TF32.name: "breakeven does not use tf32 on an AMD GPU"}
    if not gpu.gcnArchName.startswith(AMD_WITH_FLOAT8):
        unsupported[FLOAT8.name] = f"{gpu.gcnArchName.partition(':')[0]} has no {FLOAT8} of this format"
    versions = {"torch": str(torch.__version__), "rocm": torch.version.hip}
    return Device(target, gpu.name, gpu.total_memory, None, versions, unsupported_dtypes=unsupported)


class TorchCuda(TorchBackend, CudaBackend):
    """This back end runs torch on one GPU. It allows TF32 only when that is the dtype.

    torch's ROCm build presents an AMD GPU under the name and the calls of CUDA, and so does this back end.
    """

    spec = BackendSpec(
        "torch",
        "cuda",
        CUDA_REQUIRES,
        hardware=(NVIDIA_GPU, AMD_GPU),
        has_events=True,
        order=5,
        **TORCH_SETTINGS,
    )

    def __init__(self, target: Target, dtype: DType) -> None:
        super().__init__(target, dtype)
        torch.cuda.set_device(self.device)
        self.stream, self._timing = torch.cuda.current_stream(self.device), _cuda_timing()
        chip = torch.cuda.get_device_properties(target.index).gcnArchName if torch.version.hip else ""
        self.cycles_per_tick = 20 if chip.startswith("gfx11") else 1  # there, torch's sleep counts at 100 MHz
        matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
        # The older flags come first. If they disagreed with the newer ones, reading them would raise.
        matmul.allow_tf32 = cudnn.allow_tf32 = dtype == TF32
        for each in (matmul, cudnn.conv, cudnn.rnn):  # cuDNN's default is tf32
            each.fp32_precision = "tf32" if dtype == TF32 else "ieee"
        matmul.allow_fp16_reduced_precision_reduction = False
        matmul.allow_bf16_reduced_precision_reduction = False

    @classmethod
    def import_library(cls) -> Any:
        _cuda_timing()
        return super().import_library()

    @classmethod
    def devices(cls) -> list[Device]:
        if not (torch.version.cuda or torch.version.hip):
            raise NotInstalled(f"torch {torch.__version__} was built without CUDA or ROCm")
        torch.cuda.init()  # raises with the driver's own reason
        # torch.cuda.device_count() may give NVML's count, which on a partitioned GPU is more than CUDA's.
        gpus = map(torch.cuda.get_device_properties, range(torch._C._cuda_getDeviceCount()))
        describe = _amd_device if torch.version.hip else _nvidia_device
        return [describe(Target("torch", "cuda", index), gpu) for index, gpu in enumerate(gpus)]

    def allocate_pinned(self, like: HostArray) -> HostArray:
        memory = torch.empty((like.nbytes,), dtype=torch.uint8, pin_memory=True)
        return memory.numpy().view(like.dtype).reshape(like.shape)

    def wait_for_device(self, result: Array) -> Array:
        self._timing.synchronize(self.device)
        return result

    def record(self) -> Any:
        event = self._timing.Event(enable_timing=True)
        self._timing.record(event, self.stream)
        return event

    def has_passed(self, event: Any) -> bool:
        return self._timing.query(event)

    def milliseconds(self, start: Any, end: Any) -> float:
        return self._timing.elapsed_time(start, end)

    def block(self, cycles: int) -> None:
        torch.cuda._sleep(cycles // self.cycles_per_tick)

    def capability(self) -> tuple[int, ...]:
        gpu = torch.cuda.get_device_properties(self.target.index)
        return () if torch.version.hip else (gpu.major, gpu.minor)

    def sensors(self) -> Sensors:
        return Sensors() if torch.version.hip else super().sensors()

    def new_stream(self) -> Any:
        return torch.cuda.Stream(self.device)

    def as_current(self, stream: Any) -> AbstractContextManager[object]:
        return torch.cuda.stream(stream)

    def captured(self, launch: Callable[[], object]) -> Callable[[], object]:
        self.wait(launch())
        graph = torch.cuda.CUDAGraph()
        # By default torch captures on one stream per process, which may be on another device.
        with torch.cuda.graph(graph, stream=self.new_stream()):
            launch()
        return graph.replay

    def peak_bytes(self, operation: Operation, inputs: Sequence[Array], out: Array) -> int:
        torch.cuda.reset_peak_memory_stats(self.device)
        before = torch.cuda.memory_allocated(self.device)
        self.wait(operation(*inputs, out))
        return torch.cuda.max_memory_allocated(self.device) - before

    def nvtx_range(self, phase: str) -> AbstractContextManager[object]:
        return torch.cuda.nvtx.range(phase)

    def release(self) -> None:
        torch.cuda.empty_cache()
