"""Set an operation up to be timed in each scope, and take the turn whose result is checked."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import median
from typing import Any

from breakeven.core import clock
from breakeven.core.arrays import Array
from breakeven.core.errors import Unsupported
from breakeven.devices.runtime import Sampler, TimedCall
from breakeven.measure.worker import load
from breakeven.measure.worker.sampling import (
    LONG_CALL_S,
    STALLED,
    SamplingBudget,
    Turn,
    TurnTaker,
    host_sampler,
    warm_up,
)
from breakeven.workloads.accuracy import is_finite
from breakeven.workloads.operation import BoundOperation

# One call of this length has brought any device up to speed.
SETTLES_WITHIN_S = 1.0


@dataclass(frozen=True)
class Timer:
    """A timer takes the turns of one job in one pass."""

    bound: BoundOperation
    take_turn: Callable[[], Turn]
    one_call: Sampler  # times a single call, in the way that the turns do
    usual_s: float | None = None  # None if its only turn was taken on the checked inputs, as it was set up
    is_fetched: bool = True  # a timed call leaves its result on the host
    notes: Callable[[Turn], list[str]] = lambda turn: []
    has_one_turn: bool = False

    def captured_call(self) -> tuple[float, Any]:
        """Time one call. Return its seconds, and its output on the host as it was when the clock stopped."""
        seconds, result = self.one_call()
        return seconds, self.bound.captured(result, self.is_fetched)

    def checked_call(self) -> tuple[float, Any]:
        with self.bound.on_checked_inputs():
            return self.captured_call()

    def checked_turn(self) -> tuple[Turn, Any]:
        """Take a turn, and return it with the output of a timed call that can be held to the reference."""
        if not self.bound.renews_inputs or self.usual_s is None:  # any call will do
            turn = self.take_turn()
            return turn, self.bound.captured(turn.result, self.is_fetched)
        if self.usual_s < LONG_CALL_S or self.has_one_turn or self.bound.cold_bytes:
            return self.take_turn(), self.checked_call()[1]
        # A long call is a turn by itself, unless it stalled, or was answered from a cache on disk.
        seconds, output = self.checked_call()
        is_usual = self.usual_s / STALLED < seconds < self.usual_s * STALLED
        return Turn([seconds], None, False) if is_usual else self.take_turn(), output


def _timer(
    bound: BoundOperation, sampler: Sampler, one_call: Sampler, seconds: float, budget: SamplingBudget
) -> Timer:
    """Return the timer of a call that is warm, and takes about `seconds`."""
    if budget.is_sustained:
        take_turn = partial(load.sustained_turn, sampler, bound.backend.sensors)
        return Timer(bound, take_turn, one_call, seconds, has_one_turn=True)
    return Timer(bound, TurnTaker(sampler, seconds, budget), one_call, seconds)


def _host_timer(
    bound: BoundOperation, timed: TimedCall, seconds: float, result: Array, budget: SamplingBudget
) -> Timer:
    return _timer(bound, host_sampler(timed, seconds, result), lambda: host_sampler(timed)(), seconds, budget)


def _warm_in_place(bound: BoundOperation, budget: SamplingBudget) -> tuple[Sequence[Array], Array, float]:
    """Warm up with the data in place. Return the inputs, a NaN-filled output, and a call's host time."""
    inputs = bound.inputs_in_place()
    out = bound.reusable_output()
    if budget.is_past_cache and not bound.backend.immutable:
        out = bound.poisoned(out)  # this takes its page faults, which would cost the warm-up another call
    seconds, out = warm_up(host_sampler(bound.resident(inputs, out)), budget)
    return inputs, bound.poisoned(out) if budget.is_checked else out, seconds


def resident(bound: BoundOperation, budget: SamplingBudget) -> Timer:
    """Time from launch until the result is ready, with the data in place and the output reused."""
    inputs, out, seconds = _warm_in_place(bound, budget)

    def notes(turn: Turn) -> list[str]:
        reused = bound.backend.immutable or turn.result is out or not bound.fills_output
        is_transfer = bound.backend.target.is_accelerator and not bound.stays_on_device
        return [] if reused or is_transfer else ["allocates its output on every call"]

    timer = _host_timer(bound, bound.resident(inputs, out), seconds, out, budget)
    return replace(timer, is_fetched=False, notes=notes)


def kernel(bound: BoundOperation, budget: SamplingBudget) -> Timer:
    """Time the operation on the device's own clock."""
    # Warm up before the device clock holds the stream: a first launch loads code, and would wait for that.
    inputs, out, seconds = _warm_in_place(bound, budget)
    sampler = bound.device_clock(inputs, out, seconds, budget.cache_bytes)
    if sampler.is_costly:
        if budget.is_sustained:
            raise Unsupported("starting jax's profiler would interrupt the load: use the resident scope")
        seconds, result = sampler()
        return Timer(bound, lambda: Turn([seconds], result, False), sampler, None, False, has_one_turn=True)
    if seconds < SETTLES_WITHIN_S:
        seconds = warm_up(sampler, budget)[0]  # again: the host's clock cannot see a short kernel speed up
        if not bound.backend.immutable:
            bound.poisoned(out)
    timer = _timer(bound, sampler, sampler, seconds, budget)
    return replace(timer, is_fetched=False, notes=lambda turn: sampler.caveats(median(turn.samples)))


def _request_timer(bound: BoundOperation, timed: TimedCall, budget: SamplingBudget) -> Timer:
    return _host_timer(bound, timed, *warm_up(host_sampler(timed), budget), budget)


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
            return Timer(bound, lambda: unfinished, lambda: (math.nan, unfinished.result))
        del trial
    return _request_timer(bound, bound.request(), budget)


def pinned_request(bound: BoundOperation, budget: SamplingBudget) -> Timer:
    """Time from inputs in pinned buffers to an output in one. All buffers, the device's too, are reused."""
    return _request_timer(bound, bound.pinned_request(), budget)


def timed_call(bound: BoundOperation, scope: str, is_pinned: bool) -> TimedCall:
    """Return what the `resident` or `request` scope times."""
    if scope == "request":
        return bound.pinned_request() if is_pinned else bound.request()
    if bound.caches_result:
        raise Unsupported("this library downloads an array only once, so there is nothing to repeat")
    return bound.resident(bound.inputs_in_place(), bound.reusable_output())


def cold(set_up: Callable[[], BoundOperation]) -> Timer:
    """Time a process's first request, including starting the device and compiling."""
    start = clock.now()
    bound = set_up()
    set_up_s = clock.now() - start
    one_call = host_sampler(bound.request())
    with bound.on_checked_inputs():
        seconds, result = one_call()
    only_turn = Turn([set_up_s + seconds], result, False)
    return Timer(bound, lambda: only_turn, one_call, has_one_turn=True)


WARM = {"kernel": kernel, "resident": resident, "request": request}
