"""This module holds the adapters for jax on a CPU, an NVIDIA GPU and a TPU."""

import functools
import math
import os
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import Any

import numpy as np

from breakeven.backends import libcuda, nvml
from breakeven.backends.base import Backend
from breakeven.backends.cpu import cpu_device
from breakeven.backends.cuda import WITH_DRIVER, cuda_device
from breakeven.backends.translator import CodeNeeds
from breakeven.core import host as host_machine
from breakeven.core.arrays import MALLOC_OFFSET, Array, HostArray, Operation, SparseLayout, empty_at
from breakeven.core.cases import Shape
from breakeven.core.dtypes import FLOAT8, FLOAT32, FLOAT64, TF32, DType
from breakeven.core.errors import Unsupported
from breakeven.core.targets import Device, Target
from breakeven.devices.group import Group, RankConfig
from breakeven.devices.hardware import NVIDIA_GPU, TPU, tpu_chips
from breakeven.devices.runtime import Call, DeviceClock, Sensors
from breakeven.devices.spec import BackendSpec, lazy_import

jax = lazy_import("jax", globals())

TPU_LAYOUTS = {1: "1,1,1", 4: "2,2,1", 8: "2,4,1"}  # how the chips of one host are wired, by their number


def jax_spec(kind: str, requires: str, environment: dict[str, str], **details: Any) -> BackendSpec:
    """Return a spec with these details, and with the settings that jax has on every kind of device."""
    return BackendSpec(
        "jax",
        kind,
        requires,
        array_module="jax.numpy",
        packages=("jaxlib",),
        environment=environment | {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"},
        compile_caches=("CUDA_CACHE_PATH", "JAX_COMPILATION_CACHE_DIR"),
        holds_every_rank=True,
        **details,
    )


def compiled(function: Callable[..., Array], inputs: int) -> Operation:
    """Jit a pure function as an operation. Its result takes over the memory of `out`, unless that is None."""
    return jax.jit(lambda *arrays: function(*arrays[:inputs]), donate_argnums=inputs, keep_unused=True)


@functools.cache
def _poisoning_program() -> Operation:
    return jax.jit(lambda array: jax.numpy.full_like(array, math.nan), donate_argnums=0, keep_unused=True)


class JaxBackend(Backend):
    """This base class holds what is the same for jax on every kind of device."""

    immutable = True
    _is_traced = True

    def __init__(self, target: Target, dtype: DType) -> None:
        super().__init__(target, dtype)
        jax.config.update("jax_enable_x64", dtype == FLOAT64)
        # By default, jax multiplies float32 as TF32 on a GPU and as bfloat16 on a TPU.
        jax.config.update("jax_default_matmul_precision", "highest" if dtype in (FLOAT32, FLOAT64) else None)
        self.device = self.start_device()
        jax.config.update("jax_default_device", self.device)
        self.device_memory = jax.sharding.SingleDeviceSharding(self.device, memory_kind="device")

    @classmethod
    def join_group(cls, config: RankConfig) -> Group:
        cls.import_library()
        from breakeven.backends.jax_group import JaxGroup

        return JaxGroup(config)

    def start_device(self) -> Any:
        """Start jax's runtime, and return the `jax.Device` of this target."""
        return jax.local_devices(backend=self.target.kind)[self.target.index]

    def wait(self, result: Array) -> Array:
        if hasattr(result, "block_until_ready"):
            return result.block_until_ready()
        return jax.block_until_ready(result)  # this takes tuples and dicts too, but is slower

    def empty(self, shape: Shape) -> None:
        return None

    def reusable(self, shape: Shape) -> Array:
        """Return a real array, as starting with None would compile a second program on the second call."""
        host = empty_at(MALLOC_OFFSET, math.prod(shape), self.numpy_dtype).reshape(shape)
        return self.wait(self.upload(host))

    def upload(self, host: HostArray) -> Array:
        return jax.device_put(host, self.device_memory)

    def download(self, array: Array) -> HostArray:
        return np.asarray(array)

    def copy_in(self, host: Array, out: Array) -> Array:
        """Copy and wait. No copy depends on the one before, so waiting for the last would not be enough."""
        return self.upload(host).block_until_ready()

    def poison(self, array: Array) -> Array:
        return self.wait(_poisoning_program()(array))

    def scaled(self, array: Array, part: Any, factor: float) -> Array:
        return array * factor  # changing only a part would copy all of it too

    def keeps_nothing(self, operation: Operation, hosts: Sequence[HostArray]) -> bool:
        """A compiled program does not, unless it calls back into Python or into a library."""
        trace = getattr(operation, "trace", None)
        return trace is not None and not re.search("callback|ffi_call", str(trace(*hosts).jaxpr))

    @functools.cached_property
    def array_classes(self) -> tuple[type, ...]:
        return (type(self.upload(np.empty(0, bool))),)

    def program(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return jax.jit(function)

    def numpy_packages(self) -> dict[str, Any]:
        from breakeven.translation.jax_numpy import JaxNumpy

        return JaxNumpy(self.numpy_dtype).packages()

    def upload_constant(self, host: HostArray) -> Array:
        from breakeven.translation.jax_arrays import MutableArray

        return MutableArray(jax.numpy.asarray(host, self.numpy_dtype if host.dtype.kind == "f" else None))

    def translated(self, function: Callable[..., Any], takes_xp: bool) -> Callable[..., Any]:
        """Translate the function anew for each trace, so that no traced value stays behind in its globals.

        Without jit there are no traces, and it is translated once.
        """
        anew = functools.partial(super().translated, function, takes_xp)
        once = functools.cache(anew)
        return lambda *arguments: (anew if self._is_traced else once)()(*arguments)

    def translated_program(self, operation: Operation, hosts: Sequence[HostArray]) -> Operation:
        """Jit the operation if jax can. Otherwise it runs one operation at a time, and a remark says why."""
        from breakeven.translation.jax_arrays import TooManyOperations
        from breakeven.translation.jax_numpy import limited_unrolling, on_mutable_arrays

        program, self._is_traced = jax.jit(pure := on_mutable_arrays(operation)), True
        try:
            with limited_unrolling():
                program.trace(*hosts)
            if not hosts:
                self.remarks.append(
                    "it takes no array, so jax may have done part of the work while compiling"
                )
            return program
        except TooManyOperations:
            cause = "its Python loops are too long to compile"
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
            cause = "its branches or its shapes depend on the values"
        self._is_traced = False
        self.remarks.append(f"jax ran it without jit, as {cause}: a rewrite with jax.lax may be far faster")
        return pure

    @classmethod
    def running_user_code(
        cls, target: Target, dtype: DType, needs: CodeNeeds
    ) -> AbstractContextManager[object]:
        return jax.enable_x64(True) if needs.int64 else nullcontext()

    @staticmethod
    def sparse(layout: SparseLayout, *arrays: Array) -> Array:
        from jax.experimental import sparse

        from breakeven.translation.jax_arrays import MutableArray, unwrapped

        values, first, second = parts = unwrapped(arrays)
        if layout.format == "coo":
            matrix = sparse.BCOO((values, jax.numpy.stack([first, second], -1)), shape=layout.shape)
        elif layout.format == "csr":
            matrix = sparse.BCSR(parts, shape=layout.shape)
        else:
            matrix = sparse.BCSR(parts, shape=layout.shape[::-1]).to_bcoo().T
        return MutableArray(matrix) if isinstance(arrays[0], MutableArray) else matrix

    def bind(self, operation: Operation, inputs: Sequence[Array], out: Array) -> Call:
        def launch() -> Array:
            nonlocal out
            out = operation(*inputs, out)
            return out

        return launch

    @staticmethod
    def is_out_of_memory(error: Exception) -> bool:
        return isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)


def _pool_size() -> int:
    """Return the size of XLA's CPU thread pool, by the same rule that XLA uses."""
    requested = os.environ.get("PJRT_NPROC") or os.environ.get("NPROC") or ""
    return int(requested) if requested.isdecimal() else host_machine.visible_cores()


class JaxCpu(JaxBackend):
    """This back end runs jax on the CPU."""

    spec = jax_spec("cpu", "`pip install jax`", {"JAX_PLATFORMS": "cpu"}, order=4)

    @classmethod
    def devices(cls) -> list[Device]:
        jax.local_devices(backend="cpu")
        return [cpu_device("jax", {"jax": jax.__version__}, _pool_size())]

    def threads(self) -> int:
        return _pool_size()

    def copy_out(self, array: Array, out: Array) -> Array:
        out[...] = np.asarray(array)  # asarray alone would give a view, not a copy
        return out


class JaxAccelerator(JaxBackend):
    """This base class holds what is the same for jax on a GPU and on a TPU."""

    caches_downloads = True
    keeps_freed_memory = True

    def __init__(self, target: Target, dtype: DType) -> None:
        super().__init__(target, dtype)
        can_pin = "pinned_host" in {memory.kind for memory in self.device.addressable_memories()}
        self.pinned_memory = self.device_memory.with_memory_kind("pinned_host") if can_pin else None

    def threads(self) -> None:
        return None

    def copy_out(self, array: Array, out: Array) -> Array:
        return self.download(array)  # jax has no way to fill an existing host array

    def copy_out_pinned(self, array: Array, out: Array) -> Array:
        return self.pin(array)

    def pin(self, host: HostArray) -> Array:
        if self.pinned_memory is None:
            raise Unsupported("jax offers no pinned host memory for this device")
        return jax.device_put(host, self.pinned_memory).block_until_ready()

    def device_clock(
        self, operation: Operation, inputs: Sequence[Array], out: Array, repeat: int, seconds: float
    ) -> DeviceClock:
        from breakeven.backends import jax_profiler
        from breakeven.backends.jax_clock import LoopClock

        if jax_profiler.sees(self.device):
            return jax_profiler.ProfilerClock(self.bind(operation, inputs, out), repeat, seconds)
        if not any(hasattr(each, "lower") for each in (operation, getattr(operation, "__wrapped__", None))):
            raise Unsupported("jax's device clock would compile these separate operations into one")
        return LoopClock(operation, inputs, out, repeat, seconds)

    def peak_bytes(self, operation: Operation, inputs: Sequence[Array], out: Array) -> int | None:
        """Return the temporary memory that the compiler planned, as jax's peak counter cannot be reset."""
        program = operation.lower(*inputs, out).compile() if hasattr(operation, "lower") else None
        plan = program and program.memory_analysis()
        return plan.temp_size_in_bytes if plan else None


def _gpus() -> dict[int, Any]:
    """Return the GPUs by their CUDA index, which stays the same even if jax has started only one of them."""
    return {gpu.local_hardware_id: gpu for gpu in jax.local_devices(backend="cuda")}


def _capability(gpu: Any) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", gpu.compute_capability)))


class JaxCuda(JaxAccelerator):
    """This back end runs jax on one NVIDIA GPU."""

    spec = jax_spec(
        "cuda",
        f"{WITH_DRIVER} `pip install 'jax[cuda13]'` (12 for a CUDA 12 driver)",
        {"JAX_PLATFORMS": "cuda,cpu", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
        hardware=(NVIDIA_GPU,),
        extra_modules=("jax_plugins",),
        order=7,
    )

    @classmethod
    def devices(cls) -> list[Device]:
        # The memory size comes from CUDA, because jax reports its allocator's cap, 75% of the memory.
        return [
            cuda_device(
                Target("jax", "cuda", index),
                gpu.device_kind,
                libcuda.memory_bytes(index),
                libcuda.cache_bytes(index),
                _capability(gpu),
                {"jax": jax.__version__},
            )
            for index, gpu in _gpus().items()
        ]

    def start_device(self) -> Any:
        """Start only this GPU. By default jax starts every GPU, and a `cold` row would include them all."""
        jax.config.update("jax_cuda_visible_devices", str(self.target.index))
        return _gpus()[self.target.index]

    def capability(self) -> tuple[int, ...]:
        return _capability(self.device)

    def sensors(self) -> Sensors:
        return nvml.sensors(self.target.index)

    def nvtx_range(self, phase: str) -> AbstractContextManager[object]:
        """Use NVIDIA's nvtx package if it is installed, because jax has no call that opens an NVTX range."""
        return import_module("nvtx").annotate(phase) if find_spec("nvtx") else super().nvtx_range(phase)


def _absent_on_tpu(model: str) -> dict[str, str]:
    """Return the dtypes that this TPU lacks. XLA would emulate float8 in a wider dtype."""
    absent = {dtype.name: f"a TPU has no {dtype}" for dtype in (FLOAT64, TF32)}
    if re.match("TPU v[2-5]", model):
        absent[FLOAT8.name] = f"a {model} has no {FLOAT8} arithmetic"
    return absent


class JaxTpu(JaxAccelerator):
    """This back end runs jax on one TPU device."""

    spec = jax_spec(
        "tpu",
        "a TPU VM and `pip install 'jax[tpu]'`",
        {"JAX_PLATFORMS": "tpu,cpu"},
        hardware=(TPU,),
        extra_modules=("libtpu",),
        order=8,
    )

    @classmethod
    def import_library(cls) -> Any:
        """Keep to this host's chips. On a slice of several hosts, jax would wait for all of them to start."""
        is_chosen = os.environ.keys() & {"TPU_PROCESS_BOUNDS", "TPU_VISIBLE_CHIPS", "TPU_VISIBLE_DEVICES"}
        if (chips := tpu_chips()) in TPU_LAYOUTS and not is_chosen:
            os.environ["TPU_PROCESS_BOUNDS"] = "1,1,1"
            os.environ["TPU_CHIPS_PER_PROCESS_BOUNDS"] = TPU_LAYOUTS[chips]
            os.environ["TPU_VISIBLE_CHIPS"] = ",".join(map(str, range(chips)))
        return super().import_library()

    @classmethod
    def devices(cls) -> list[Device]:
        cls.import_library()
        versions = {"jax": jax.__version__}
        versions |= {each.name: each.version for each in metadata.distributions(name="libtpu")}
        return [
            Device(
                Target("jax", "tpu", index),
                tpu.device_kind,
                (tpu.memory_stats() or {}).get("bytes_limit"),
                None,
                versions,
                unsupported_dtypes=_absent_on_tpu(tpu.device_kind),
                is_exclusive=True,
            )
            for index, tpu in enumerate(jax.local_devices(backend="tpu"))
        ]
