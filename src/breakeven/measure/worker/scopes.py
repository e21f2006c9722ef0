"""What the clock covers in each scope."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median

from breakeven.backends.base import Sampler
from breakeven.core.arrays import Array, HostArray
from breakeven.core.errors import Unsupported
from breakeven.measure.worker.sampling import SamplingBudget, collect, host_sampler, warm_up
from breakeven.workloads.accuracy import is_finite
from breakeven.workloads.operation import BoundOperation

# One call of this length has brought any device up to speed.
SETTLES_WITHIN_S = 1.0


@dataclass(frozen=True)
class Timing:
    samples: list[float]
    output: HostArray
    notes: list[str] = field(default_factory=list)


def _resident_sampler(
    work: BoundOperation, inputs: Sequence[Array], out: Array, seconds: float = math.inf
) -> Sampler:
    if work.caches_result:
        return lambda: host_sampler(work.launches(work.inputs_in_place(), out))()
    launch, wait = work.launches(inputs, out), work.backend.wait
    return host_sampler(launch if work.backend.synchronous else lambda: wait(launch()), seconds)


def _warm_in_place(work: BoundOperation, budget: SamplingBudget) -> tuple[list[Array], Array, float]:
    """The inputs, a poisoned output, and the host's time for a call."""
    inputs = work.inputs_in_place()
    seconds, out = warm_up(_resident_sampler(work, inputs, work.reusable_output()), budget)
    return inputs, work.poisoned(out), seconds


def resident(work: BoundOperation, budget: SamplingBudget) -> Timing:
    inputs, out, seconds = _warm_in_place(work, budget)
    samples, result = collect(_resident_sampler(work, inputs, out, seconds), seconds, budget)
    reused = work.backend.immutable or result is out or not work.fills_output
    return Timing(samples, work.fetch(result), [] if reused else ["allocates its output on every call"])


def kernel(work: BoundOperation, budget: SamplingBudget) -> Timing:
    # The warm-up is unblocked: a first launch compiles and loads code, which waits for the device.
    inputs, out, seconds = _warm_in_place(work, budget)
    clock = work.backend.device_clock(work.operation, inputs, out, work.repeat, seconds)
    if seconds < SETTLES_WITHIN_S:
        warm_up(clock, budget)  # again, since the host's clock cannot see a short kernel speed up
        if not work.backend.immutable:
            work.poisoned(out)
    samples, result = collect(clock, seconds, budget)
    return Timing(samples, work.fetch(result), clock.caveats(median(samples)))


def request(work: BoundOperation, budget: SamplingBudget) -> Timing:
    if work.fills_output and not work.backend.immutable and not budget.known_s:
        # A request's output cannot be poisoned within the clock, yet its memory may hold an earlier
        # row's right answer. So see once that the operation writes all of a poisoned one.
        trial = work.fetch(work.launches(work.inputs_in_place(), work.poisoned(work.output()))())
        if not is_finite(trial):
            return Timing([], trial)
        del trial
    call = work.request()
    seconds = warm_up(host_sampler(call), budget)[0]
    return Timing(*collect(host_sampler(call, seconds), seconds, budget))


def whole_call(work: BoundOperation, scope: str) -> Callable[[], object]:
    """What `resident` or `request` times."""
    if scope == "request":
        return work.request()
    if work.caches_result:
        raise Unsupported("this library downloads an array only once, so there is nothing to repeat")
    launch = work.launches(work.inputs_in_place(), work.reusable_output())
    return lambda: work.backend.wait(launch())


def cold(set_up: Callable[[], BoundOperation]) -> Timing:
    """Starting the device and compiling are part of a first request."""
    start = time.perf_counter()
    output = set_up().request()()
    return Timing([time.perf_counter() - start], output)


WARM = {"kernel": kernel, "resident": resident, "request": request}
