"""What the clock covers in each scope."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from breakeven.arrays import ORDINARY_OFFSET, empty_at
from breakeven.backends.base import Backend, Call, Sampler
from breakeven.cases import Shape
from breakeven.errors import Unsupported
from breakeven.measure.accuracy import is_finite
from breakeven.measure.sampling import Budget, collect, host_sampler, warm_up
from breakeven.workloads import Array, HostArray, Memory, Operation, Workload


@dataclass(frozen=True)
class Timing:
    samples: list[float]
    output: HostArray
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Work:
    """An operation, and how its operands get to and from the memory that it works in."""

    backend: Backend
    workload: Workload
    operation: Operation
    hosts: Sequence[HostArray]
    output_shape: Shape
    repeat: int

    def __post_init__(self) -> None:
        if self.caches_result and self.repeat > 1:
            raise Unsupported("this library downloads an array only once, so there is nothing to repeat")

    @property
    def caches_result(self) -> bool:
        return self.backend.caches_downloads and self.workload.destination == Memory.HOST

    def inputs(self) -> list[Array]:
        places = {Memory.DEVICE: self.backend.upload, Memory.PINNED: self.backend.pin}
        return list(map(places.get(self.workload.source, lambda host: host), self.hosts))

    def inputs_in_place(self) -> list[Array]:
        """Uploads are queued too, and must not be billed to what follows them."""
        return list(map(self.backend.wait, self.inputs()))

    def output(self) -> Array:
        if self.workload.destination == Memory.DEVICE:
            return self.backend.empty(self.output_shape)
        host = np.empty(self.output_shape, self.backend.dtype.numpy)
        return self.backend.pin(host) if self.workload.destination == Memory.PINNED else host

    def reusable_output(self) -> Array:
        if self.backend.immutable and self.workload.destination == Memory.DEVICE:
            # Starting without one would compile a second program, on the second call.
            blank = empty_at(ORDINARY_OFFSET, math.prod(self.output_shape), self.backend.dtype.numpy)
            return self.backend.wait(self.backend.upload(blank.reshape(self.output_shape)))
        return self.output()

    def poisoned(self, out: Array) -> Array:
        if self.workload.destination == Memory.DEVICE:
            return self.backend.poison(out)
        if self.backend.immutable:
            out = np.empty(self.output_shape, self.backend.dtype.numpy)
        out[...] = np.nan
        return out

    def fetch(self, result: Array) -> HostArray:
        if self.workload.destination == Memory.DEVICE:
            return self.backend.download(result)
        return np.asarray(self.backend.wait(result))

    def launches(self, inputs: Sequence[Array], out: Array) -> Call:
        """Queues the operation `repeat` times, without waiting."""
        launch, further = self.backend.bind(self.operation, inputs, out), range(self.repeat - 1)

        def repeated() -> Array:
            for _ in further:
                launch()
            return launch()

        return repeated if further else launch


def _resident_sampler(work: Work, inputs: Sequence[Array], out: Array, seconds: float = math.inf) -> Sampler:
    if work.caches_result:
        return lambda: host_sampler(work.launches(work.inputs_in_place(), out))()
    launch, wait = work.launches(inputs, out), work.backend.wait
    return host_sampler(launch if work.backend.synchronous else lambda: wait(launch()), seconds)


def resident(work: Work, budget: Budget) -> Timing:
    inputs = work.inputs_in_place()
    seconds, out = warm_up(_resident_sampler(work, inputs, work.reusable_output()), budget)
    out = work.poisoned(out)
    samples, result = collect(_resident_sampler(work, inputs, out, seconds), seconds, budget)
    reused = work.backend.immutable or result is out
    return Timing(samples, work.fetch(result), [] if reused else ["allocates its output on every call"])


def kernel(work: Work, budget: Budget) -> Timing:
    inputs = work.inputs_in_place()
    # Unblocked, since a first launch compiles and loads code, which waits for the device.
    seconds, out = warm_up(_resident_sampler(work, inputs, work.reusable_output()), budget)
    sampler = work.backend.device_sampler(work.operation, inputs, work.poisoned(out), work.repeat, seconds)
    samples, result = collect(sampler, seconds, budget)
    return Timing(samples, work.fetch(result))


def _request(work: Work) -> Call:
    backend, workload = work.backend, work.workload
    if work.repeat == 1 and workload.source == workload.destination == Memory.DEVICE:
        return backend.request(work.operation, work.hosts, work.output_shape)
    return lambda: work.fetch(work.launches(work.inputs(), work.output())())


def request(work: Work, budget: Budget) -> Timing:
    if not work.backend.immutable and not budget.known_s:
        # A request's output cannot be poisoned within the clock, yet its memory may hold an earlier
        # row's right answer. So see once that the operation writes all of a poisoned one.
        trial = work.fetch(work.launches(work.inputs(), work.poisoned(work.output()))())
        if not is_finite(trial):
            return Timing([], trial)
        del trial
    call = _request(work)
    seconds = warm_up(host_sampler(call), budget)[0]
    return Timing(*collect(host_sampler(call, seconds), seconds, budget))


def cold(set_up: Callable[[], Work]) -> Timing:
    """Starting the device and compiling are part of a first request."""
    start = time.perf_counter()
    output = _request(set_up())()
    return Timing([time.perf_counter() - start], output)


WARM = {"kernel": kernel, "resident": resident, "request": request}
