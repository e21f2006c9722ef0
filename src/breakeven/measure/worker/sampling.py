"""How a call is warmed up and timed on the host's clock."""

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
SHORTEST_SAMPLE_S = 50e-6
MIN_SAMPLES, MAX_SAMPLES = 3, 200
# A call this long is its own average, and its first repeat is already warm.
LONG_CALL_S = 0.02
# The time has settled when a stretch is no more than this much faster than the one before.
SETTLED = 0.95
MAX_STRETCHES = 8
# Nor has it settled this far above earlier passes. A virtual machine's first use of a page can do that.
STALLED = 3
# With no earlier pass to go by, a long call is doubted if it takes this many new pages: 32 MiB of huge ones.
FRESH_PAGES = 16


@dataclass(frozen=True)
class SamplingBudget:
    stretch_s: float  # of warm-up
    sampling_s: float
    known_s: float = 0.0  # a call's least time in earlier passes
    doubt_s: float = 0.0  # for how long a call on fresh pages may be a stall


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def host_sampler(call: Call, seconds: float = math.inf) -> Sampler:
    """Samples a call that takes about `seconds`. Each call pays for freeing the result before it."""
    batch = max(1, math.ceil(SHORTEST_SAMPLE_S / seconds))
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
    """The best time within a stretch."""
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
    """Run until compilation, caches and clock speed have settled. Returns a call's time and its result."""
    before, result = sampler()
    if budget.known_s >= LONG_CALL_S and before <= STALLED * budget.known_s:
        return budget.known_s, result
    doubt_ends = time.perf_counter() + budget.doubt_s
    for _ in range(MAX_STRETCHES):
        result, faults = None, _page_faults()
        now, result = _stretch(sampler, budget.stretch_s)
        is_paging = now >= LONG_CALL_S and _page_faults() - faults >= FRESH_PAGES
        stalled = 0 < STALLED * budget.known_s < now or (is_paging and time.perf_counter() < doubt_ends)
        if not stalled and (now >= SETTLED * before or now >= LONG_CALL_S):
            break
        before = now
    return max(now, 1e-9), result


def collect(sampler: Sampler, expected: float, budget: SamplingBudget) -> tuple[list[float], Array]:
    """The samples, and the last timed result."""
    samples: list[float] = []
    end = time.perf_counter() + budget.sampling_s
    while True:
        seconds, result = sampler()
        samples.append(seconds)
        enough = len(samples) >= MIN_SAMPLES or min(seconds, expected) >= LONG_CALL_S
        if len(samples) >= MAX_SAMPLES or (enough and time.perf_counter() >= end):
            return samples, result
        del result  # or the next call could not free it within the clock
