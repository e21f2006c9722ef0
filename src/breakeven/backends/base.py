"""What the engine needs from a library."""

import functools
import importlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, TypeAlias

from breakeven.backends.cpu import resident_growth
from breakeven.backends.group import Group, RankConfig
from breakeven.backends.spec import BackendSpec
from breakeven.core.arrays import Array, HostArray, Operation
from breakeven.core.cases import Shape
from breakeven.core.dtypes import DType
from breakeven.core.errors import Unsupported
from breakeven.core.targets import Device, Target

Call: TypeAlias = Callable[[], Array]
# Takes one sample: the seconds of one call, and that call's result.
Sampler: TypeAlias = Callable[[], tuple[float, Array]]


class DeviceClock(ABC):
    """A sampler of the device's own time."""

    @abstractmethod
    def __call__(self) -> tuple[float, Array]: ...

    @abstractmethod
    def caveats(self, seconds: float) -> list[str]:
        """What else this reading holds. Raises Unsupported where that is most of it."""


class Backend(ABC):
    """One library on one device, set to one precision. Constructing it starts the device."""

    spec: ClassVar[BackendSpec]
    synchronous: ClassVar[bool] = False  # a call returns only when its result is ready
    immutable: ClassVar[bool] = False  # an operation returns a new array, and `empty` returns None
    caches_downloads: ClassVar[bool] = False  # an array's second download is free

    def __init__(self, target: Target, dtype: DType) -> None:
        self.xp = self.import_library()
        self.target = target
        self.dtype = dtype
        self.numpy_dtype = dtype.result.numpy  # of outputs

    @classmethod
    def import_library(cls) -> Any:
        """Import the library without starting any device, and return its array module."""
        importlib.import_module(cls.spec.library)
        return importlib.import_module(cls.spec.array_module or cls.spec.library)

    @classmethod
    def join_group(cls, config: RankConfig) -> Group:
        """Connect this process to the other ranks of a collective."""
        raise Unsupported(f"{cls.spec} has no collectives")

    @classmethod
    @abstractmethod
    def devices(cls) -> list[Device]:
        """Every device of this kind. Raises, with the reason, when there is none."""

    @abstractmethod
    def threads(self) -> int | None:
        """The size of the CPU thread pool that does the work."""

    @abstractmethod
    def wait(self, result: Array) -> Array:
        """Return `result` once it, and all the work before it, is done."""

    @abstractmethod
    def empty(self, shape: Shape) -> Array: ...

    def reusable(self, shape: Shape) -> Array:
        """An output for call after call."""
        return self.empty(shape)

    @abstractmethod
    def upload(self, host: HostArray) -> Array:
        """The way a user would. On a CPU the result may be an alias."""

    @abstractmethod
    def download(self, array: Array) -> HostArray:
        """The way a user would; waits. On a CPU the result may be an alias."""

    @abstractmethod
    def copy_in(self, host: Array, out: Array) -> Array:
        """Start a real copy from pageable or pinned host memory."""

    @abstractmethod
    def copy_out(self, array: Array, out: Array) -> Array:
        """Start a real copy to pageable host memory."""

    def copy_out_pinned(self, array: Array, out: Array) -> Array:
        return self.copy_out(array, out)

    def pin(self, host: HostArray) -> Array:
        """A copy in page-locked host memory. Raises rather than return a pageable one."""
        raise Unsupported(f"{self.spec} has no pinned memory")

    def poison(self, array: Array) -> Array:
        array[...] = math.nan
        return self.wait(array)

    def program(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A pure function of this library's arrays, in the form in which users run it."""
        return function

    def namespace(self) -> Any:
        """The `xp` of a function that was written for numpy."""
        return self.xp

    def adapted(self, formula: Callable[..., Any]) -> Operation:
        """A function of `xp` and arrays, as an operation that makes its own outputs."""
        xp = self.namespace()
        return self.program(lambda *arrays: formula(xp, *arrays[:-1]))

    @classmethod
    def without_numpy(cls) -> AbstractContextManager[object]:
        """Within it, handing this library's arrays to numpy raises."""
        return nullcontext()

    def check_health(self) -> None:  # noqa: B027
        """Raises if an earlier error has left the device unusable."""

    def bind(self, operation: Operation, inputs: Sequence[Array], out: Array) -> Call:
        """A call that launches the operation, reusing `out` each time."""
        return functools.partial(operation, *inputs, out)

    def request(self, operation: Operation, hosts: Sequence[HostArray], shape: Shape) -> Call:
        """A call that takes host arrays through the operation to a host array."""
        upload, empty, download = self.upload, self.empty, self.download
        return lambda: download(operation(*map(upload, hosts), empty(shape)))

    def device_clock(
        self, operation: Operation, inputs: Sequence[Array], out: Array, repeat: int, seconds: float
    ) -> DeviceClock:
        """A clock for `repeat` launches, which take about `seconds` on the host."""
        raise Unsupported(f"{self.spec} has no device clock")

    def peak_bytes(self, operation: Operation, inputs: Sequence[Array], out: Array) -> int | None:
        """The most memory that one call holds beyond its inputs and `out`; None where that cannot be read."""
        launch = self.bind(operation, inputs, out)
        return resident_growth(lambda: self.wait(launch()))

    def marked(self, phase: str) -> AbstractContextManager[object]:
        """An NVTX range, where the library can open one."""
        return nullcontext()

    def capability(self) -> tuple[int, ...]:
        """A GPU's compute capability. Any other device's is below them all."""
        return ()

    def throttling(self) -> list[str]:
        """What holds the device's clock down just now."""
        return []

    def is_out_of_memory(self, error: Exception) -> bool:
        return isinstance(error, MemoryError)

    def release(self) -> None:  # noqa: B027
        """Give pooled memory back to the device."""
