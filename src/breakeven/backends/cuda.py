"""What the CUDA back ends share: the event clock, and the description of a GPU."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from breakeven.backends import nvml
from breakeven.backends.base import Backend, Call, DeviceClock
from breakeven.dtypes import TF32
from breakeven.targets import Device, Target
from breakeven.workloads import Array, HostArray, Operation

# A pair of events costs a few microseconds, so short launches share one.
WINDOW_S = 1e-3
# Far below the thousand or so launches that a stream holds before the host has to wait.
MOST_CALLS = 32
# Device cycles of the blocking kernel: from about 0.1 ms to about 0.1 s.
FEWEST_CYCLES = 200_000
MOST_CYCLES = FEWEST_CYCLES * 4**5


def cuda_device(
    target: Target,
    name: str,
    memory_bytes: int | None,
    cache_bytes: int | None,
    major: int,
    versions: dict[str, str],
) -> Device:
    lacks = {} if major >= 8 else {TF32.name: "tf32 needs compute capability 8.0 or later"}
    return Device(target, name, memory_bytes, cache_bytes, versions | nvml.versions(), lacks=lacks)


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

    def device_clock(
        self, operation: Operation, inputs: Sequence[Array], out: Array, repeat: int, seconds: float
    ) -> DeviceClock:
        calls = max(1, min(int(WINDOW_S / seconds), MOST_CALLS // repeat))
        return EventClock(self, self.bind(operation, inputs, out), calls, repeat)


class EventClock(DeviceClock):
    """Times launches that wait behind a blocking kernel, so that the host's pace is not in the time.

    If the device reaches the first event while the host is still launching, the sample is thrown
    away and the block lengthened. Work that itself waits, such as a pageable copy, outlasts every
    block, and from then on gets plain events.
    """

    def __init__(self, backend: CudaBackend, launch: Call, calls: int, repeat: int) -> None:
        self.backend, self.launch, self.calls, self.repeat = backend, launch, calls, repeat
        self.cycles = FEWEST_CYCLES

    def __call__(self) -> tuple[float, Array]:
        backend = self.backend
        while True:
            blocked = self.cycles <= MOST_CYCLES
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
        return ["includes the launches, as this work cannot be queued"] if self.cycles > MOST_CYCLES else []
