"""Set an operation up to be timed in each scope. This module decides what lies inside each timed region."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import median

from breakeven.backends.base import Call, Sampler
from breakeven.core.arrays import Array, HostArray
from breakeven.core.errors import Unsupported
from breakeven.measure.worker import load
from breakeven.measure.worker.sampling import SamplingBudget, Turn, TurnTaker, host_sampler, warm_up
from breakeven.workloads.accuracy import is_finite
from breakeven.workloads.operation import BoundOperation

# One call of this length has brought any device up to speed.
SETTLES_WITHIN_S = 1.0


@dataclass(frozen=True)
class Timer:
    """A timer takes the turns of one job in one pass."""

    take_turn: Callable[[], Turn]
    fetch: Callable[[Array], HostArray] = lambda result: result  # brings a timed result to the host
    notes: Callable[[Turn], list[str]] = lambda turn: []
    has_one_turn: bool = False


def _timer(bound: BoundOperation, sampler: Sampler, seconds: float, budget: SamplingBudget) -> Timer:
    """Return the timer of a call that is warm, and takes about `seconds`."""
    if budget.is_sustained:
        return Timer(partial(load.sustained_turn, sampler, bound.backend.sensors), has_one_turn=True)
    return Timer(TurnTaker(sampler, seconds, budget))


def _resident_sampler(
    bound: BoundOperation, inputs: Sequence[Array], out: Array, seconds: float = math.inf
) -> Sampler:
    if bound.caches_result:
        return lambda: host_sampler(bound.launches(bound.inputs_in_place(), out))()
    launch, wait = bound.launches(inputs, out), bound.backend.wait
    return host_sampler(launch if bound.backend.synchronous else lambda: wait(launch()), seconds)


def _warm_in_place(bound: BoundOperation, budget: SamplingBudget) -> tuple[list[Array], Array, float]:
    """Warm up with the data in place. Return the inputs, a NaN-filled output, and a call's host time."""
    inputs = bound.inputs_in_place()
    seconds, out = warm_up(_resident_sampler(bound, inputs, bound.reusable_output()), budget)
    return inputs, bound.poisoned(out), seconds


def resident(bound: BoundOperation, budget: SamplingBudget) -> Timer:
    """Time from launch until the result is ready, with the data in place and the output reused."""
    inputs, out, seconds = _warm_in_place(bound, budget)

    def notes(turn: Turn) -> list[str]:
        reused = bound.backend.immutable or turn.result is out or not bound.fills_output
        is_transfer = bound.backend.target.is_accelerator and not bound.stays_on_device
        return [] if reused or is_transfer else ["allocates its output on every call"]

    sampler = _resident_sampler(bound, inputs, out, seconds)
    return replace(_timer(bound, sampler, seconds, budget), fetch=bound.fetch, notes=notes)


def kernel(bound: BoundOperation, budget: SamplingBudget) -> Timer:
    """Time the operation on the device's own clock."""
    # Warm up before the device clock holds the stream: a first launch loads code, and would wait for that.
    inputs, out, seconds = _warm_in_place(bound, budget)
    clock = bound.backend.device_clock(bound.operation, inputs, out, bound.repeat, seconds)
    if clock.is_costly:
        if budget.is_sustained:
            raise Unsupported("starting jax's profiler would interrupt the load: use the resident scope")
        seconds, result = clock()
        return Timer(lambda: Turn([seconds], result, False), bound.fetch, has_one_turn=True)
    if seconds < SETTLES_WITHIN_S:
        seconds = warm_up(clock, budget)[0]  # again: the host's clock cannot see a short kernel speed up
        if not bound.backend.immutable:
            bound.poisoned(out)
    timer = _timer(bound, clock, seconds, budget)
    return replace(timer, fetch=bound.fetch, notes=lambda turn: clock.caveats(median(turn.samples)))


def _request_timer(bound: BoundOperation, call: Call, budget: SamplingBudget) -> Timer:
    seconds = warm_up(host_sampler(call), budget)[0]
    return _timer(bound, host_sampler(call, seconds), seconds, budget)


def request(bound: BoundOperation, budget: SamplingBudget) -> Timer:
    """Time from host inputs to a host output: upload, allocation, launch and download."""
    if (
        bound.fills_output
        and not bound.backend.immutable
        and not (budget.known_s or budget.is_overwriting_known)
    ):
        # A request's output cannot be filled with NaN in the timed region, yet its memory may hold an
        # earlier row's right answer. So check once that the operation overwrites all of a NaN-filled one.
        trial = bound.fetch(bound.launches(bound.inputs_in_place(), bound.poisoned(bound.output()))())
        if not is_finite(trial):
            unfinished = Turn([], trial, False)
            return Timer(lambda: unfinished)
        del trial
    return _request_timer(bound, bound.request(), budget)


def pinned_request(bound: BoundOperation, budget: SamplingBudget) -> Timer:
    """Time from inputs in pinned buffers to an output in one. All buffers, the device's too, are reused."""
    return _request_timer(bound, bound.pinned_request(), budget)


def whole_call(bound: BoundOperation, scope: str, is_pinned: bool) -> Callable[[], object]:
    """Return the call that the `resident` or `request` scope times."""
    if scope == "request":
        return bound.pinned_request() if is_pinned else bound.request()
    if bound.caches_result:
        raise Unsupported("this library downloads an array only once, so there is nothing to repeat")
    launch = bound.launches(bound.inputs_in_place(), bound.reusable_output())
    return lambda: bound.backend.wait(launch())


def cold(set_up: Callable[[], BoundOperation]) -> Timer:
    """Time a process's first request, including starting the device and compiling."""
    start = time.perf_counter()
    output = set_up().request()()
    only_turn = Turn([time.perf_counter() - start], output, False)
    return Timer(lambda: only_turn, has_one_turn=True)


WARM = {"kernel": kernel, "resident": resident, "request": request}
