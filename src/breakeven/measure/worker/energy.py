"""Measure an operation's power draw, by repeating it in an untimed worker while energy counters are read."""

import contextlib
import functools
import itertools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from breakeven.backends import nvml, powercap
from breakeven.backends.powercap import Counter
from breakeven.core import clock
from breakeven.core.errors import Unsupported
from breakeven.core.targets import Target
from breakeven.devices.runtime import TimedCall, repeated

SCOPES = ("resident", "request")
# Reading the counters more often than this would itself keep the device waiting.
READING_INTERVAL_S = 0.05
# Power takes this long to follow a change of load.
LEAD_IN_S = 0.3
# This is added to the time limit, to cover the idle window and the busy ones.
ALLOWANCE_S = 10
# A call that is shorter than this share of its preparation would be lost in the noise of that.
MIN_CALL_SHARE = 0.25


@dataclass
class CounterReadings:
    """This measures power from one update of a counter to another, so its coarse steps do not matter."""

    counter: Counter
    last: float
    joules: float = 0.0
    marks: list[tuple[float, float]] = field(default_factory=list)  # seconds, and joules so far

    def read(self, seconds: float) -> None:
        """Read the counter, `seconds` after the window began. After the lead-in, mark each update."""
        now = self.counter.joules()
        gain, self.last = now - self.last, now
        if gain < 0 and self.counter.wraps_at:
            gain += self.counter.wraps_at
        if gain < 0:
            raise Unsupported(f"the {self.counter.meter} counter ran backwards")
        self.joules += gain
        if gain and seconds >= LEAD_IN_S:
            self.marks.append((seconds, self.joules))

    @property
    def watts(self) -> float:
        """Return the mean power between the first and last marks, or 0 if the counter did not advance."""
        if len(self.marks) < 2:
            return 0.0
        (start, before), (end, after) = self.marks[0], self.marks[-1]
        return (after - before) / (end - start)


def window(counters: Sequence[Counter], call: Callable[[], object]) -> tuple[list[float], float]:
    """Make the call over and over. Return the watts that each counter shows, and the seconds per call."""
    readings = [CounterReadings(each, each.joules()) for each in counters]
    length = max(each.window_s for each in counters)
    start, batch, counted_from, calls = clock.now(), 1, math.inf, 0
    while True:
        before = clock.now()
        for _ in range(batch):
            call()
        now = clock.now()
        for each in readings:
            each.read(now - start)
        calls += batch if now > counted_from else 0
        if now - counted_from >= length:
            return [each.watts for each in readings], (now - counted_from) / calls
        counted_from = min(counted_from, now if now - start >= LEAD_IN_S else math.inf)
        batch = max(1, round(batch * min(10, READING_INTERVAL_S / max(now - before, 1e-9))))


class Power(NamedTuple):
    """This holds the power under load and at rest, the time of a call, and the meters that were read."""

    watts: float
    seconds: float
    idle_watts: float
    meters: str

    def columns(self, repeat: int) -> dict[str, object]:
        """Return the energy columns for a call of `repeat` operations.

        The time is the window's own. Under its continuous load, a device can be slower than in the passes.
        """
        joules = self.watts * self.seconds / repeat
        return {
            "joules_per_op": joules,
            "ops_per_joule": 1 / joules,
            "idle_watts": self.idle_watts,
            "energy_meters": self.meters,
        }


class Meter:
    """A meter reads the energy counters of one target. Creating it measures the idle power.

    An accelerator's host works too, so the host's counters are added wherever they can be read.
    """

    def __init__(self, target: Target) -> None:
        found = [nvml.energy_counter(target.index)] if target.is_accelerator else []
        with contextlib.suppress(Unsupported) if target.is_accelerator else contextlib.nullcontext():
            found += powercap.counters()
        idle = window(found, lambda: time.sleep(READING_INTERVAL_S))[0]
        # Many machines have a memory counter that never advances. The first is the device's, and always kept.
        self.counters = [found[0], *itertools.compress(found[1:], idle[1:])]
        self.idle_watts = sum(idle)

    def _under(self, call: Callable[[], object]) -> tuple[float, float]:
        """Return the joules and the seconds of one call."""
        watts, seconds = window(self.counters, call)
        if not all(watts):
            raise Unsupported(f"the {self.counters[watts.index(0)].meter} counter does not advance")
        return sum(watts) * seconds, seconds

    def of(self, timed: TimedCall) -> Power:
        """Measure the power draw of the call. Raise Unsupported if a counter does not advance."""
        timed.run()  # the first call may compile
        joules, seconds = self._under(timed.prepare() if timed.is_repeatable else timed.run)
        if not timed.is_repeatable:  # a counter cannot be stopped for the preparation, so that is taken off
            spent_joules, spent_s = self._under(repeated(timed.prepare, timed.steps))
            joules, seconds = joules - spent_joules, seconds - spent_s
            if joules <= 0 or seconds < MIN_CALL_SHARE * spent_s:
                raise Unsupported("the call is too short beside the renewal of its inputs to be metered")
        meters = "+".join(dict.fromkeys(each.meter for each in self.counters))
        return Power(joules / seconds, seconds, self.idle_watts, meters)


# Idle power is read once per worker, before its first operation.
meter_of = functools.cache(Meter)
