"""Warm a call up, and time it on the host's clock."""

import contextlib
import gc
import itertools
import math
import resource
import time
from collections.abc import Iterator
from dataclasses import dataclass

from breakeven.backends.base import Call, Sampler
from breakeven.core.arrays import Array

# Shorter calls are timed in batches of this length, which keeps the clock's own cost below 1%.
MIN_SAMPLE_S = 50e-6
MIN_SAMPLES, MAX_SAMPLES = 3, 200
# A call this long averages out noise by itself, and is already warm the second time.
LONG_CALL_S = 0.02
# The warm-up runs in stretches. It ends when a stretch's best time is at least this share of the one before.
SETTLED = 0.95
MAX_STRETCHES = 8
# A call this many times slower than in earlier passes is stalled, as by a virtual machine's fresh pages.
STALLED = 3
# In a first pass, a long call may be stalled if it takes this many new pages (32 MiB, if they are huge ones).
FRESH_PAGES = 16


@dataclass(frozen=True)
class SamplingBudget:
    """This says how long to warm a call up and sample it, and what earlier passes found."""

    stretch_s: float  # the length of one stretch of warm-up
    sampling_s: float
    known_s: float = 0.0  # the call's best time in earlier passes, or 0
    stall_allowance_s: float = 0.0  # how long to keep warming up a long call that takes fresh pages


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


def host_sampler(call: Call, seconds: float = math.inf) -> Sampler:
    """Return a sampler for a call that takes about `seconds`.

    Each call's time includes freeing the result of the call before it.
    """
    batch = max(1, math.ceil(MIN_SAMPLE_S / seconds))
    clock, result = time.perf_counter, None

    def sample() -> tuple[float, Array]:
        nonlocal result
        calls = itertools.repeat(None, batch)
        start = clock()
        for _ in calls:
            result = call()
        return (clock() - start) / batch, result

    return sample


def _stretch(sampler: Sampler, seconds: float) -> tuple[float, Array]:
    """Sample for `seconds`, and return the best time and the last result."""
    end, best = time.perf_counter() + seconds, math.inf
    while True:
        elapsed, result = sampler()
        best = min(best, elapsed)
        if time.perf_counter() >= end:
            return best, result
        del result


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def warm_up(sampler: Sampler, budget: SamplingBudget) -> tuple[float, Array]:
    """Run until compilation, caches and clock speed have settled. Return a call's time and its result."""
    before, result = sampler()
    if budget.known_s >= LONG_CALL_S and before <= STALLED * budget.known_s:
        return budget.known_s, result
    allowance_ends = time.perf_counter() + budget.stall_allowance_s
    for _ in range(MAX_STRETCHES):
        result, faults = None, _page_faults()
        now, result = _stretch(sampler, budget.stretch_s)
        is_paging = now >= LONG_CALL_S and _page_faults() - faults >= FRESH_PAGES
        stalled = 0 < STALLED * budget.known_s < now or (is_paging and time.perf_counter() < allowance_ends)
        if not stalled and (now >= SETTLED * before or now >= LONG_CALL_S):
            break
        before = now
    return max(now, 1e-9), result


def collect(sampler: Sampler, expected: float, budget: SamplingBudget) -> tuple[list[float], Array]:
    """Sample a call that should take `expected` seconds. Return the samples and the last timed result."""
    samples: list[float] = []
    end = time.perf_counter() + budget.sampling_s
    while True:
        seconds, result = sampler()
        samples.append(seconds)
        enough = len(samples) >= MIN_SAMPLES or min(seconds, expected) >= LONG_CALL_S
        if len(samples) >= MAX_SAMPLES or (enough and time.perf_counter() >= end):
            return samples, result
        del result  # otherwise the next call could not free it within its timed region
