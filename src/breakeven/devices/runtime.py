"""The half of a back end that works a device: its memory, its copies, its waits and its clock."""

import functools
import importlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from breakeven.core.arrays import Array, HostArray, Operation
from breakeven.core.cases import Shape
from breakeven.core.dtypes import DType
from breakeven.core.errors import Unsupported
from breakeven.core.host import resident_growth
from breakeven.core.targets import Device, Target
from breakeven.devices.group import Group, RankConfig
from breakeven.devices.spec import BackendSpec

Call: TypeAlias = Callable[[], Array]
# A sampler takes one sample. It returns the seconds of one call, and that call's result.
Sampler: TypeAlias = Callable[[], tuple[float, Array]]


class TimedCall(NamedTuple):
    """This is what a clock times. `prepare` is the step outside the clock, and returns the call within it."""

    prepare: Callable[[], Call]
    is_repeatable: bool = False  # one preparation serves any number of calls
    steps: int = 1  # a sample is the sum of this many calls, each with its own preparation

    @classmethod
    def of(cls, call: Call) -> "TimedCall":
        """Return a timed call that needs no preparation."""
        return cls(lambda: call, is_repeatable=True)

    def run(self) -> Array:
        """Do the work of one sample, without a clock."""
        for _ in range(self.steps):
            result = self.prepare()()
        return result


def repeated(call: Call, times: int) -> Call:
    """Return a call that makes this one so many times, and gives its last result."""
    earlier = range(times - 1)

    def calls() -> Array:
        for _ in earlier:
            call()
        return call()

    return calls if earlier else call


class Sensors(NamedTuple):
    """This holds a device's clock speed and power, where known, and why its clock speed is reduced."""

    clock_mhz: float | None = None
    power_watts: float | None = None
    throttling: tuple[str, ...] = ()


class DeviceClock(ABC):
    """A device clock measures the device's own time, for the `kernel` scope."""

    is_costly: ClassVar[bool] = False  # a sample takes so long to collect that a pass takes only one

    @abstractmethod
    def __call__(self) -> tuple[float, Array]:
        """Take one sample, and return its seconds and the operation's result."""

    @abstractmethod
    def caveats(self, seconds: float) -> list[str]:
        """Return notes on any overhead in this reading. Raise Unsupported if it is mostly overhead."""


class Runtime(ABC):
    """A runtime is one library on one device in one dtype. Constructing it starts the device."""

    spec: ClassVar[BackendSpec]
    synchronous: ClassVar[bool] = False  # a call returns only when its result is ready
    immutable: ClassVar[bool] = False  # an operation returns a new array, and `empty` returns None
    shares_host_memory: ClassVar[bool] = False  # `upload` and `download` give aliases, and never copies
    caches_downloads: ClassVar[bool] = False  # an array's second download is free
    keeps_freed_memory: ClassVar[bool] = False  # `release` cannot give the device's memory back

    def __init__(self, target: Target, dtype: DType) -> None:
        self.xp = self.import_library()
        self.target = target
        self.dtype = dtype
        self.numpy_dtype = dtype.result.numpy  # the dtype of outputs
        self.remarks: list[str] = []  # on how it runs the user's code, for the row's note

    @classmethod
    def import_library(cls) -> Any:
        """Import the library without starting any device, and return its array module."""
        importlib.import_module(cls.spec.library)
        return importlib.import_module(cls.spec.array_module or cls.spec.library)

    @classmethod
    def preload(cls) -> None:
        """Import the library, and whatever its first call would. This must start no thread and no device."""
        cls.import_library()

    @classmethod
    def join_group(cls, config: RankConfig) -> Group:
        """Connect this process to the other ranks of a collective."""
        raise Unsupported(f"{cls.spec} has no collectives")

    @classmethod
    @abstractmethod
    def devices(cls) -> list[Device]:
        """Return every device of this kind. If there is none, raise an error that gives the reason."""

    @abstractmethod
    def threads(self) -> int | None:
        """Return the size of the CPU thread pool that does the work, or None if none is known."""

    @abstractmethod
    def wait(self, result: Array) -> Array:
        """Return `result` once it, and all the work before it, is done."""

    def wait_for_device(self, result: Array) -> Array:
        """Wait as `wait` does, and also for any queue of the device that the user's code has opened."""
        return self.wait(result)

    @abstractmethod
    def empty(self, shape: Shape) -> Array:
        """Return an uninitialised output on the device, or None if the library's arrays are immutable."""

    def reusable(self, shape: Shape) -> Array:
        """Return an output for call after call. Override this where `empty` is unaligned or returns None."""
        return self.empty(shape)

    @abstractmethod
    def upload(self, host: HostArray) -> Array:
        """Move a host array to the device as a user would. On a CPU the result may be an alias."""

    @abstractmethod
    def download(self, array: Array) -> HostArray:
        """Move an array to the host as a user would, and wait. On a CPU the result may be an alias."""

    @abstractmethod
    def copy_in(self, host: Array, out: Array) -> Array:
        """Start a real copy from pageable or pinned host memory."""

    @abstractmethod
    def copy_out(self, array: Array, out: Array) -> Array:
        """Start a real copy to pageable host memory."""

    def copy_out_pinned(self, array: Array, out: Array) -> Array:
        """Start a real copy to pinned host memory."""
        return self.copy_out(array, out)

    def pin(self, host: HostArray) -> Array:
        """Return a copy in pinned (page-locked) host memory. Raise rather than return a pageable one."""
        raise Unsupported(f"{self.spec} has no pinned memory")

    def poison(self, array: Array) -> Array:
        """Fill the array with NaN and wait, so that any element that is not written later shows."""
        array[...] = math.nan
        return self.wait(array)

    def assign(self, array: Array, part: Any, values: Array) -> None:
        """Overwrite this part of an array on the device."""
        array[part] = values

    def scaled(self, array: Array, part: Any, factor: float) -> Array:
        """Multiply this part of an array on the device by the factor, and return the array."""
        array[part] *= factor
        return array

    def host_multiplier(self, host: HostArray) -> Callable[[float], object]:
        """Return a function that multiplies a host array in place.

        A library that works there with threads does so itself, to leave each part in its own core's cache.
        """
        if host.itemsize >= 4:  # a narrower dtype would round the factor to one of a few values
            return host.__imul__
        return lambda factor: np.multiply(host, np.float32(factor), host, casting="unsafe")

    @functools.cached_property
    def array_classes(self) -> tuple[type, ...]:
        """Return the classes of the library's own arrays. Any other could put work off until it is read."""
        return (type(self.empty((0,))),)

    def holds(self, array: Array) -> bool:
        """Return whether this output lies on the back end's own device."""
        return True

    @classmethod
    def without_numpy(cls) -> AbstractContextManager[object]:
        """Return a context that refuses to pass this library's arrays to numpy, if the adapter can do so."""
        return nullcontext()

    def check_health(self) -> None:  # noqa: B027
        """Raise an error if an earlier one has left the device unusable."""

    def bind(self, operation: Operation, inputs: Sequence[Array], out: Array) -> Call:
        """Return a call that launches the operation, reusing `out` each time."""
        return functools.partial(operation, *inputs, out)

    def device_clock(
        self, operation: Operation, inputs: Sequence[Array], out: Array, repeat: int, seconds: float
    ) -> DeviceClock:
        """Return a clock for `repeat` launches, which take about `seconds` by the host's clock."""
        raise Unsupported(f"{self.spec} has no device clock")

    def queue_clock(self, launches: Callable[[int], Call], seconds: float, most: int) -> DeviceClock:
        """Return a clock for up to `most` calls of about `seconds`, which `launches` prepares each time."""
        raise Unsupported(f"{self.spec} has no device clock")

    def peak_bytes(self, operation: Operation, inputs: Sequence[Array], out: Array) -> int | None:
        """Return the peak memory of one call beyond its inputs and `out`, or None if it cannot be read."""
        launch = self.bind(operation, inputs, out)
        return resident_growth(lambda: self.wait(launch()))

    def nvtx_range(self, phase: str) -> AbstractContextManager[object]:
        """Return a context that marks a phase for profilers as an NVTX range, if the library can do so."""
        return nullcontext()

    def capability(self) -> tuple[int, ...]:
        """Return a GPU's compute capability. The default is an empty tuple, which compares below all."""
        return ()

    def sensors(self) -> Sensors:
        """Return what the device reports about itself at this moment."""
        return Sensors()

    def is_out_of_memory(self, error: Exception) -> bool:
        return isinstance(error, MemoryError)

    def release(self) -> None:  # noqa: B027
        """Give the memory in the library's pool back to the device."""
