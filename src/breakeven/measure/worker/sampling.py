"""Warm a call up, and time it on the host's clock."""

import contextlib
import gc
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean, median
from typing import NamedTuple

from breakeven.core import clock
from breakeven.core.arrays import Array
from breakeven.devices.runtime import Call, Sampler, Sensors, TimedCall

# Shorter calls are timed in batches of this length, which keeps the clock's own cost below 1%.
MIN_SAMPLE_S = 50e-6
MAX_SAMPLES = 50  # in one turn
CLOCK_READINGS = 15
# A call this long averages out noise by itself, and is already warm the second time.
LONG_CALL_S = 0.02
# The warm-up runs in stretches. It ends when a stretch's best time is at least this share of the one before.
SETTLED = 0.95
MAX_STRETCHES, MAX_HEAP_STRETCHES = 8, 5
# A call this many times slower than its best is stalled, as by sleeping threads or by fresh pages.
STALLED = 3
STALL_ALLOWANCE_S = 1.0  # how long to wait for a stall on fresh pages to pass
FRESH_PAGES = 16  # these are 32 MiB if they are huge ones
HEAP_GROWTH_PAGES = 128
SLOW_FAULT_S = 6e-6  # an ordinary fault on a small page takes a third of this
# After a pause, a call is up to speed once it is within this factor of its usual time.
UP_TO_SPEED = 1.1
WAKING_S = 0.008  # how much longer to wait if it is still stalled, as by threads that are waking
MIN_WAIT_S = 100e-6  # another process hardly takes a core for less
# A long run has this many samples, and more of a short call. Slow calls may stretch its time so many times.
LONG_RUN_SAMPLES, MIN_LONG_RUN_S, MAX_STRETCHING = 200, 0.03, 5


@dataclass(frozen=True)
class SamplingBudget:
    """This says how long to warm a call up and sample it, and what earlier passes found."""

    stretch_s: float  # the length of one stretch of warm-up
    sampling_s: float  # how long one turn takes samples
    known_s: float = 0.0  # the call's best time in earlier passes, or 0
    rewarming_s: float = 0.0  # how long a call may need to regain its speed after a pause
    self_warming_s: float = LONG_CALL_S  # a pause can hardly slow a call that takes this long
    waking_stretch_s: float = 0.0  # the length of a stretch if the device has been idle, if that is longer
    is_overwriting_known: bool = False  # another row has shown that the operation writes all its output
    is_checked: bool = True  # the output will be checked in this pass
    is_past_cache: bool = False  # its data is far larger than the cache, which no warm-up can change
    settles_heap: bool = False  # its page faults end once its outputs have found their places in the heap
    cache_bytes: int = 0  # the size of the device's last-level cache, or 0 if that is unknown
    is_screening: bool = False  # one of many settings, which is checked only once
    is_sustained: bool = False  # the samples are taken after seconds of continuous load


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Switch the garbage collector off within the block."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _batch_sampler(call: Call, batch: int, result: Array) -> Sampler:
    now = clock.now

    def sample() -> tuple[float, Array]:
        nonlocal result
        calls = itertools.repeat(None, batch)
        start = now()
        for _ in calls:
            result = call()
        return (now() - start) / batch, result

    return sample


def _reading_s() -> float:
    """Return what the clock reads for no work at all."""
    now = clock.now
    return median(-now() + now() for _ in range(CLOCK_READINGS))


def _prepared_sampler(timed: TimedCall, least_s: float, result: Array) -> Sampler:
    """Return a sampler that clocks each call by itself, and goes on for `least_s`, preparations included."""
    now, prepare, steps, reading_s = clock.now, timed.prepare, timed.steps, _reading_s()

    def sample() -> tuple[float, Array]:
        nonlocal result
        total, calls, until = 0.0, 0, now() + least_s
        while True:
            call = prepare()
            start = now()
            result = call()
            end = now()
            total, calls = total + end - start, calls + 1
            if end >= until and not calls % steps:
                return max(total / calls - reading_s, total / calls / 2) * steps, result

    return sample


def host_sampler(timed: TimedCall, seconds: float = math.inf, result: Array = None) -> Sampler:
    """Return a sampler for a call that takes about `seconds`. By default, a sample is a single call.

    Each call's time includes freeing the result of the call before it. Give the warm-up's last `result`, or
    the allocator may return its memory to the system, and the first samples pay for fresh pages.
    """
    if timed.is_repeatable:
        return _batch_sampler(timed.prepare(), max(1, math.ceil(MIN_SAMPLE_S / seconds)), result)
    return _prepared_sampler(timed, MIN_SAMPLE_S if seconds < MIN_SAMPLE_S else 0, result)


def _stretch(sampler: Sampler, seconds: float) -> tuple[float, Array]:
    """Sample for `seconds`, and return the best time and the last result."""
    end, best = clock.now() + seconds, math.inf
    while True:
        elapsed, result = sampler()
        best = min(best, elapsed)
        if clock.now() >= end:
            return best, result
        del result


def _kernel_usage() -> tuple[int, float]:
    """Return this process's page faults so far, and its seconds in the operating system's kernel."""
    import resource  # Windows lacks it, and must still be able to import this module

    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt, usage.ru_stime


class PagingWatch:
    """This watch tells whether the time since it was created went mostly into slow page faults.

    A virtual machine may hand idle memory back to its host. The first touch of such a page is then ten times
    as slow as usual, which has nothing to do with the code that is being timed.
    """

    def __init__(self) -> None:
        self.started, (self.faults, self.kernel_s) = clock.now(), _kernel_usage()

    def has_faults(self) -> bool:
        return _kernel_usage()[0] - self.faults >= HEAP_GROWTH_PAGES

    def is_paging(self) -> bool:
        faults, kernel_s = _kernel_usage()
        faults, kernel_s = faults - self.faults, kernel_s - self.kernel_s
        return faults >= FRESH_PAGES and kernel_s > max(
            SLOW_FAULT_S * faults, (clock.now() - self.started) / 2
        )


def warm_up(sampler: Sampler, budget: SamplingBudget) -> tuple[float, Array]:
    """Run until compilation, caches and clock speed have settled. Return a call's time and its result."""
    watch = PagingWatch()
    before, result = sampler()
    usual_s = budget.known_s or (before if budget.is_past_cache else 0)
    if usual_s >= budget.self_warming_s and before <= STALLED * usual_s and not watch.is_paging():
        return usual_s, result
    allowance_ends = clock.now() + STALL_ALLOWANCE_S
    # Nothing but a faster call can prove a stall, so a long call that is paging gets a few more tries.
    doubted = MAX_STRETCHES // 4 if budget.known_s else MAX_STRETCHES
    for stretch in range(1, MAX_STRETCHES + 1):
        result, watch = None, PagingWatch()
        now, result = _stretch(sampler, budget.stretch_s)
        is_doubted = stretch < doubted and now >= LONG_CALL_S and clock.now() < allowance_ends
        stalled = 0 < STALLED * budget.known_s < now or (is_doubted and watch.is_paging())
        # A device that is still raising its clock is soon near its known time, yet not at it.
        is_as_known = now <= UP_TO_SPEED * budget.known_s and not budget.waking_stretch_s
        is_settled = now >= SETTLED * before or is_as_known
        is_settled &= not (budget.settles_heap and stretch < MAX_HEAP_STRETCHES and watch.has_faults())
        if not stalled and (is_settled or now >= max(LONG_CALL_S, budget.self_warming_s)):
            break
        before = now
    return max(now, 1e-9), result


class QueueWatch:
    """This watch takes the time that other processes had the core out of samples, for the sake of their mean.

    Another process's time slice lasts for a thousand short calls, and would pass for a rare slow one.
    """

    def __init__(self, usual_s: float) -> None:
        self.usual_s, self.waited_s, self.lap_started = usual_s, clock.waited_s(), clock.now()
        self.fastest_lap_s = math.inf  # on the wall clock, with the call's preparation
        self.samples: list[float] = []

    def add(self, seconds: float) -> None:
        lap_s = clock.now() - self.lap_started
        usual_lap_s = self.fastest_lap_s if self.samples else 0
        if lap_s > usual_lap_s + MIN_WAIT_S:
            before, self.waited_s = self.waited_s, clock.waited_s()
            share = min(1, (self.waited_s - before) / (lap_s - usual_lap_s))
            seconds -= share * max(0, seconds - self.usual_s)
        self.samples.append(seconds)
        self.fastest_lap_s, self.lap_started = min(self.fastest_lap_s, lap_s), clock.now()


class Turn(NamedTuple):
    """This holds the samples of one turn in seconds, and the last timed result."""

    samples: list[float]
    result: Array
    is_paging: bool
    sensors: Sensors | None = None  # what the device reported under sustained load
    mean_s: float | None = None  # without the waits for a core, if those are known


class TurnTaker:
    """This takes the turns of one call that has been warmed up, and whose worker is frozen in between."""

    def __init__(self, sampler: Sampler, usual_s: float, budget: SamplingBudget) -> None:
        self.sampler, self.usual_s, self.budget = sampler, usual_s, budget
        self.times: list[float] = []  # of the turns so far

    def regain_speed(self) -> None:
        """Call until the threads are awake, the caches are filled and the device has raised its clock."""
        start, budget = clock.now(), self.budget
        # A call that is only now and then at its best is not stalled the rest of the time.
        stalled_s = STALLED * median(self.times or [self.usual_s])
        while self.usual_s < budget.self_warming_s:
            seconds = self.sampler()[0]
            patience_s = budget.rewarming_s + (WAKING_S if seconds > stalled_s else 0)
            if seconds <= UP_TO_SPEED * self.usual_s or clock.now() - start >= patience_s:
                return

    def _collect(self) -> Turn:
        samples, watch, queue = [], PagingWatch(), QueueWatch(self.usual_s)
        end = watch.started + self.budget.sampling_s
        while True:
            seconds, result = self.sampler()
            samples.append(seconds)
            queue.add(seconds)
            if len(samples) >= MAX_SAMPLES or clock.now() >= end:
                return Turn(samples, result, watch.is_paging(), mean_s=fmean(queue.samples))
            del result  # otherwise the next call could not free it within its timed region

    def __call__(self) -> Turn:
        """Take one turn. If it stalls on fresh pages, take it again."""
        self.regain_speed()  # even before the first, whose output may be the first to lie in its pages
        allowance_ends = clock.now() + STALL_ALLOWANCE_S
        best_s = min(self.usual_s, self.budget.known_s or math.inf)
        while True:
            turn = self._collect()
            seconds = median(turn.samples)
            if not turn.is_paging or seconds <= STALLED * best_s or clock.now() >= allowance_ends:
                self.usual_s = min(self.usual_s, seconds)
                self.times.append(seconds)
                return turn
            del turn


class LongRun(NamedTuple):
    """This sums up an unbroken run of calls, which has those that are too rare for a turn to meet."""

    samples: int
    mean_s: float
    median_s: float


def long_run(taker: TurnTaker, max_s: float) -> LongRun:
    """Sample without a pause. Slow calls do not count towards `max_s`, as they are what is looked for."""
    taker.regain_speed()
    queue, start = QueueWatch(taker.usual_s), clock.now()
    while True:
        queue.add(taker.sampler()[0])
        count, elapsed = len(queue.samples), clock.now() - start
        has_enough = count >= LONG_RUN_SAMPLES and elapsed >= MIN_LONG_RUN_S
        if has_enough or count * queue.fastest_lap_s >= max_s or elapsed >= MAX_STRETCHING * max_s:
            return LongRun(count, fmean(queue.samples), median(queue.samples))
