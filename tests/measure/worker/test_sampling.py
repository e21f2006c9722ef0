"""Timing logic, on a clock that only the timed calls move."""

import itertools

import numpy as np
import pytest
from helpers import case, implement, job, measure, row

from breakeven.devices.runtime import TimedCall
from breakeven.measure.race import sampling_budget
from breakeven.measure.worker import sampling
from breakeven.measure.worker.sampling import SamplingBudget, TurnTaker, warm_up

BUDGET = SamplingBudget(stretch_s=0.002, sampling_s=0.008)


def host_sampler(call):
    return sampling.host_sampler(TimedCall.of(call))


class Clock:
    """Reading it takes time, as with a real one."""

    now = 0.0

    def read(self):
        self.now += 60e-9
        return self.now

    def taking(self, *durations):
        """An add that takes these times in turn, and the last from then on."""
        remaining = list(durations)

        def add(a=1, b=1, out=None):
            self.now += remaining.pop(0) if remaining[1:] else remaining[0]
            return np.add(a, b, out)

        return add


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr("breakeven.core.clock.now", clock.read)
    return clock


def take_faults(monkeypatch, clock, faults):
    """Make all the time go into the kernel, with this many page faults between any two looks."""
    count = itertools.count(step=faults)
    monkeypatch.setattr(sampling, "_kernel_usage", lambda: (next(count), clock.now))


@pytest.mark.parametrize("seconds", [2e-7, 1e-6, 1e-4, 1e-2, 3.0])
@pytest.mark.parametrize("scope", ["resident", "request"])
def test_a_known_time_is_recovered_and_compilation_is_not_in_it(clock, monkeypatch, scope, seconds):
    implement(monkeypatch, "elementwise.add", clock.taking(1150 * seconds, seconds))
    samples = measure(job(case("elementwise.add", 7), scope=scope), BUDGET).samples
    assert samples == pytest.approx([seconds] * len(samples), rel=0.005)


def test_compilation_is_in_cold(clock, monkeypatch):
    implement(monkeypatch, "elementwise.add", clock.taking(2.0, 1e-3))
    assert measure(job(case("elementwise.add", 7), scope="cold")).samples == pytest.approx([2.0])


@pytest.mark.parametrize("scope", ["resident", "request", "cold"])
def test_a_repeat_row_is_the_total(clock, monkeypatch, scope):
    implement(monkeypatch, "elementwise.add", clock.taking(1e-3))
    samples = measure(job(case("elementwise.add", 7), scope=scope, repeat=5)).samples
    assert samples[0] == pytest.approx(5e-3, rel=0.001)


def test_warm_up_lasts_until_the_time_settles(clock):
    call = clock.taking(10e-3, 8e-3, 6e-3, 4e-3, 3e-3, 2.5e-3)
    assert warm_up(host_sampler(call), BUDGET)[0] == pytest.approx(2.5e-3, rel=0.001)


def test_warm_up_outlasts_a_run_of_stalls_that_earlier_passes_did_not_have(clock):
    call = clock.taking(0.1, 0.1, 0.1, 0.1, 5e-3)
    known = SamplingBudget(0.002, 0.008, known_s=5e-3)
    assert warm_up(host_sampler(call), known)[0] == pytest.approx(5e-3, rel=0.001)


def test_warm_up_outlasts_the_stalls_of_a_call_that_is_long_anyway(clock):
    call = clock.taking(0.3, 0.3, 0.3, 0.03)
    warm_up(host_sampler(call), SamplingBudget(0.002, 0.008, known_s=0.03))
    assert host_sampler(call)()[0] == pytest.approx(0.03, rel=0.001)


@pytest.mark.parametrize(
    ("faults", "times", "found", "spent"),
    [
        (24, [0.06] * 7 + [6e-3], 6e-3, 0.432),
        (0, [0.06], 0.06, 0.12),  # arithmetic is not doubted
        (24, [0.06], 0.06, 0.54),
        (24, [2.0], 2.0, 4.0),
    ],
)
def test_a_first_pass_briefly_doubts_a_call_on_fresh_pages(clock, monkeypatch, faults, times, found, spent):
    take_faults(monkeypatch, clock, faults)
    seconds, _ = warm_up(host_sampler(clock.taking(*times)), BUDGET)
    assert (seconds, clock.now) == pytest.approx((found, spent), rel=0.001)


def test_a_turn_that_stalls_on_fresh_pages_is_taken_again(clock, monkeypatch):
    take_faults(monkeypatch, clock, 24)
    turn = TurnTaker(host_sampler(clock.taking(0.1, 0.1, 0.01)), 0.01, BUDGET)()
    assert turn.samples == pytest.approx([0.01], rel=0.001)


def test_a_slow_turn_that_takes_no_fresh_pages_counts(clock, monkeypatch):
    take_faults(monkeypatch, clock, 0)
    turn = TurnTaker(host_sampler(clock.taking(0.01, 0.1, 0.01)), 0.01, BUDGET)()
    assert turn.samples == pytest.approx([0.1], rel=0.001) and not turn.is_paging


@pytest.mark.parametrize(
    ("on", "after_the_pause"),
    [
        ("jax:cpu", [2e-3, 2e-3, 1.05e-4]),  # the threads are waking
        ("torch:cuda:0", [2e-4] * 200),  # the clock stays low for 40 ms
    ],
)
def test_a_turn_starts_once_the_call_has_regained_its_speed(clock, on, after_the_pause):
    budget = sampling_budget(job(case("elementwise.add", 7), on), row())
    times = [1e-4]
    take_turn = TurnTaker(
        host_sampler(lambda: clock.taking(times.pop(0) if times[1:] else 1e-4)()), 1e-4, budget
    )
    take_turn()
    times[:0] = after_the_pause
    assert max(take_turn().samples) == pytest.approx(1e-4, rel=0.01)


def test_a_call_known_to_be_long_is_still_warmed_up(clock, monkeypatch):
    implement(monkeypatch, "elementwise.add", clock.taking(9.0, 1.0))
    known = SamplingBudget(0.002, 0.008, known_s=1.0)
    assert measure(job(case("elementwise.add", 7), scope="request"), known).samples == pytest.approx([1.0])


@pytest.mark.parametrize(("scope", "reused"), [("resident", True), ("request", False)])
def test_resident_reuses_its_output_and_request_allocates(monkeypatch, scope, reused):
    outputs = []
    implement(monkeypatch, "elementwise.add", lambda a, b, out: outputs.append(out) or np.add(a, b, out))
    measure(job(case("elementwise.add", 7), scope=scope))
    assert len({id(out) for out in outputs}) == (1 if reused else len(outputs))
