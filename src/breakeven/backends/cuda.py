"""What the CUDA back ends share: the event clock, and the description of a GPU."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from breakeven.backends import nvml, powercap
from breakeven.backends.base import Backend, Call, DeviceClock
from breakeven.core.arrays import Array, HostArray, Operation
from breakeven.core.dtypes import FLOAT8, INT8, TF32
from breakeven.core.targets import Device, Target

# A pair of events costs a few microseconds, so short launches share one.
WINDOW_S = 1e-3
# Far below the thousand or so launches that a stream holds before the host has to wait.
MAX_CALLS = 32
# Device cycles of the blocking kernel: from about 0.1 ms to about 0.1 s.
MIN_CYCLES = 200_000
MAX_CYCLES = MIN_CYCLES * 4**5
NVIDIA_GPU = "an NVIDIA GPU, its driver, and"
MIN_CAPABILITIES = {INT8: (7, 5), TF32: (8, 0), FLOAT8: (8, 9)}


def cuda_device(
    target: Target,
    name: str,
    memory_bytes: int | None,
    cache_bytes: int | None,
    capability: tuple[int, ...],
    versions: dict[str, str],
    first_level: Sequence[int] = (),
) -> Device:
    unsupported_dtypes = {
        dtype.name: f"{dtype} needs compute capability {least[0]}.{least[1]} or later"
        for dtype, least in MIN_CAPABILITIES.items()
        if capability < least
    }
    caches = {1: [*first_level], 2: [cache_bytes]} if first_level and cache_bytes else {}
    versions = versions | nvml.versions()
    no_energy_reason = powercap.skip_reason(lambda: nvml.energy_counter(target.index))
    return Device(
        target,
        name,
        memory_bytes,
        cache_bytes,
        versions,
        unsupported_dtypes=unsupported_dtypes,
        caches=caches,
        no_energy_reason=no_energy_reason,
    )


class CudaBackend(Backend):
    """All work, events and waits go to `stream`, which belongs to the target's device."""

    stream: Any

    @abstractmethod
    def record(self) -> Any:
        """A timing event, recorded on the stream."""

    @abstractmethod
    def has_passed(self, event: Any) -> bool: ...

    @abstractmethod
    def milliseconds(self, start: Any, end: Any) -> float: ...

    @abstractmethod
    def block(self, cycles: int) -> None:
        """Queue a kernel that holds the stream for this long, then ends by itself."""

    @abstractmethod
    def allocate_pinned(self, like: HostArray) -> HostArray: ...

    @abstractmethod
    def new_stream(self) -> Any:
        """One that runs beside the default stream."""

    @abstractmethod
    def as_current(self, stream: Any) -> AbstractContextManager[object]: ...

    @abstractmethod
    def captured(self, launch: Callable[[], object]) -> Callable[[], object]:
        """A call that queues the same kernels, on the same memory, as one CUDA graph."""

    @contextmanager
    def on_stream(self, stream: Any, after: Any = None) -> Iterator[None]:
        """Send the work to another stream, where it waits for the event `after`."""
        usual, self.stream = self.stream, stream
        try:
            with self.as_current(stream):
                if after is not None:
                    stream.wait_event(after)
                yield
        finally:
            self.stream = usual

    def pin(self, host: HostArray) -> Array:
        try:
            pinned = self.allocate_pinned(host)
        except (RuntimeError, MemoryError) as error:
            raise MemoryError(f"could not pin {host.nbytes} bytes of host memory: {error}") from error
        pinned[...] = host
        return pinned

    def threads(self) -> None:
        return None

    def throttling(self) -> list[str]:
        return nvml.throttling(self.target.index)

    def wait(self, result: Array) -> Array:
        self.stream.synchronize()
        return result

    def check_health(self) -> None:
        self.stream.synchronize()

    def device_clock(
        self, operation: Operation, inputs: Sequence[Array], out: Array, repeat: int, seconds: float
    ) -> DeviceClock:
        calls = max(1, min(int(WINDOW_S / seconds), MAX_CALLS // repeat))
        return EventClock(self, self.bind(operation, inputs, out), calls, repeat)


class EventClock(DeviceClock):
    """Times launches that wait behind a blocking kernel, so that the host's pace is not in the time.

    If the device reaches the first event while the host is still launching, the sample is thrown
    away and the block lengthened. Work that itself waits, such as a pageable copy, outlasts every
    block, and from then on gets plain events.
    """

    def __init__(self, backend: CudaBackend, launch: Call, calls: int, repeat: int) -> None:
        self.backend, self.launch, self.calls, self.repeat = backend, launch, calls, repeat
        self.cycles = MIN_CYCLES

    def __call__(self) -> tuple[float, Array]:
        backend = self.backend
        while True:
            blocked = self.cycles <= MAX_CYCLES
            if blocked:
                backend.block(self.cycles)
            start = backend.record()
            for _ in range(self.calls * self.repeat):
                result = self.launch()
            end = backend.record()
            overtaken = blocked and backend.has_passed(start)
            backend.wait(result)
            if not overtaken:
                return backend.milliseconds(start, end) / 1e3 / self.calls, result
            self.cycles *= 4

    def caveats(self, seconds: float) -> list[str]:
        return ["includes the launches, as this work cannot be queued"] if self.cycles > MAX_CYCLES else []
