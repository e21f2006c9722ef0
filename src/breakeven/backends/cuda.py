"""This module holds what the CUDA back ends share: the description of a GPU, and timing by CUDA events."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from breakeven.backends import libcuda, nvml, powercap
from breakeven.backends.base import Backend
from breakeven.core.arrays import Array, HostArray, Operation
from breakeven.core.dtypes import FLOAT8, INT8, TF32
from breakeven.core.targets import Device, Target
from breakeven.devices.runtime import Call, DeviceClock, Sensors, TimedCall, repeated

# A pair of events costs a few microseconds, so short launches share one pair for up to this long.
WINDOW_S = 1e-3
# This is far below the thousand or so launches that a stream holds before the host has to wait.
MAX_CALLS = 32
# The blocking kernel runs for this many device cycles, which is from about 0.1 ms to about 0.1 s.
MIN_CYCLES = 200_000
MAX_CYCLES = MIN_CYCLES * 4**5
WITH_DRIVER = "an NVIDIA GPU, its driver, and"
MIN_CAPABILITIES = {INT8: (7, 5), TF32: (8, 0), FLOAT8: (8, 9)}


def cuda_device(
    target: Target,
    name: str,
    memory_bytes: int | None,
    cache_bytes: int | None,
    capability: tuple[int, ...],
    versions: dict[str, str],
    l1_sizes: Sequence[int] = (),
) -> Device:
    """Describe a GPU from its library's figures, and add what NVML knows about it."""
    unsupported_dtypes = {
        dtype.name: f"{dtype} needs compute capability {major}.{minor} or later"
        for dtype, (major, minor) in MIN_CAPABILITIES.items()
        if capability < (major, minor)
    }
    return Device(
        target,
        name,
        memory_bytes,
        cache_bytes,
        versions | nvml.versions(),
        unsupported_dtypes=unsupported_dtypes,
        caches={1: [*l1_sizes], 2: [cache_bytes]} if l1_sizes and cache_bytes else {},
        no_energy_reason=powercap.skip_reason(lambda: nvml.energy_counter(target.index)),
        is_exclusive=libcuda.is_exclusive(target.index),
    )


class CudaBackend(Backend):
    """A CUDA back end sends all work, events and waits to `stream`, which is on the target's device."""

    stream: Any

    @abstractmethod
    def record(self) -> Any:
        """Record a timing event on the stream, and return it."""

    @abstractmethod
    def has_passed(self, event: Any) -> bool:
        """Return whether the device has reached the event."""

    @abstractmethod
    def milliseconds(self, start: Any, end: Any) -> float:
        """Return the time between two events that the device has reached."""

    @abstractmethod
    def block(self, cycles: int) -> None:
        """Queue a kernel that holds the stream for this many clock cycles, and then ends by itself."""

    @abstractmethod
    def allocate_pinned(self, like: HostArray) -> HostArray:
        """Return an uninitialised array in pinned host memory, with the shape and dtype of `like`."""

    @abstractmethod
    def new_stream(self) -> Any:
        """Return a new stream that can run at the same time as the default stream."""

    @abstractmethod
    def as_current(self, stream: Any) -> AbstractContextManager[object]:
        """Return a context in which the library sends its work to this stream."""

    @abstractmethod
    def captured(self, launch: Callable[[], object]) -> Callable[[], object]:
        """Return a call that queues the same kernels as `launch`, on the same memory, as one CUDA graph."""

    @contextmanager
    def on_stream(self, stream: Any, after: Any = None) -> Iterator[None]:
        """Send the work in this context to another stream, which first waits for the event `after`."""
        previous, self.stream = self.stream, stream
        try:
            with self.as_current(stream):
                if after is not None:
                    stream.wait_event(after)
                yield
        finally:
            self.stream = previous

    def pin(self, host: HostArray) -> Array:
        try:
            pinned = self.allocate_pinned(host)
        except (RuntimeError, MemoryError) as error:
            raise MemoryError(f"could not pin {host.nbytes} bytes of host memory: {error}") from error
        pinned[...] = host
        return pinned

    def threads(self) -> None:
        return None

    def sensors(self) -> Sensors:
        return nvml.sensors(self.target.index)

    def wait(self, result: Array) -> Array:
        self.stream.synchronize()
        return result

    def check_health(self) -> None:
        self.stream.synchronize()

    def device_clock(
        self, operation: Operation, inputs: Sequence[Array], out: Array, repeat: int, seconds: float
    ) -> DeviceClock:
        calls = calls_between_events(repeat, seconds)
        launches = repeated(self.bind(operation, inputs, out), calls * repeat)
        return EventClock(self, TimedCall.of(launches), calls)

    def queue_clock(self, launches: Callable[[int], Call], seconds: float, most: int) -> DeviceClock:
        calls = max(1, min(calls_between_events(1, seconds), most))
        return EventClock(self, TimedCall(lambda: launches(calls)), calls)


def calls_between_events(repeat: int, seconds: float) -> int:
    """Return how many calls share a pair of events, if `repeat` launches take `seconds`."""
    return max(1, min(int(WINDOW_S / seconds), MAX_CALLS // repeat))


class EventClock(DeviceClock):
    """This clock times launches that are queued behind a blocking kernel, to leave out the host's speed.

    If the device reaches the first event while the host is still launching, the sample is thrown away and the
    blocking kernel is made longer. Work that makes the host wait, such as a pageable copy, outlasts any
    blocking kernel. From then on it is timed with plain events, which include the launches.
    """

    def __init__(self, backend: CudaBackend, launches: TimedCall, calls: int) -> None:
        """`launches` queues the work of this many `calls`, without waiting."""
        self.backend, self.launches, self.calls = backend, launches, calls
        self.cycles = MIN_CYCLES

    def __call__(self) -> tuple[float, Array]:
        backend = self.backend
        while True:
            launch = self.launches.prepare()
            blocked = self.cycles <= MAX_CYCLES
            if blocked:
                backend.block(self.cycles)
            start = backend.record()
            result = launch()
            end = backend.record()
            overtaken = blocked and backend.has_passed(start)
            backend.wait(result)
            if not overtaken:
                return backend.milliseconds(start, end) / 1e3 / self.calls, result
            self.cycles *= 4

    def caveats(self, seconds: float) -> list[str]:
        return ["includes the launches, as this work cannot be queued"] if self.cycles > MAX_CYCLES else []
