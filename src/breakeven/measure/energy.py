"""The energy of an operation, in a worker that times nothing: it runs on while the counters are read."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from breakeven.backends import nvml, powercap
from breakeven.backends.powercap import Counter
from breakeven.errors import Unsupported
from breakeven.targets import Target

SCOPES = ("resident", "request")
# Between readings. Reading more often would itself keep the device waiting.
STRETCH_S = 0.05
# Power takes this long to follow a change of load.
LEAD_IN_S = 0.3
# For the idle window and the busy one, besides the time limit.
ALLOWANCE_S = 10


class Mark(NamedTuple):
    seconds: float
    calls: int
    joules: float


@dataclass
class Tally:
    """Counts from one update of a counter to another, so that its coarse steps do not matter."""

    counter: Counter
    last: float
    joules: float = 0.0
    marks: list[Mark] = field(default_factory=list)

    def read(self, seconds: float, calls: int) -> None:
        now = self.counter.joules()
        gain, self.last = now - self.last, now
        if gain < 0 and self.counter.wraps_at:
            gain += self.counter.wraps_at
        if gain < 0:
            raise Unsupported(f"the {self.counter.meter} counter ran backwards")
        self.joules += gain
        if gain and seconds >= LEAD_IN_S:
            self.marks.append(Mark(seconds, calls, self.joules))

    def spent(self) -> Mark:
        if len(self.marks) < 2:
            raise Unsupported(f"the {self.counter.meter} counter does not advance")
        return Mark(*(b - a for a, b in zip(self.marks[0], self.marks[-1], strict=True)))  # type: ignore[arg-type]


def window(counters: Sequence[Counter], call: Callable[[], object]) -> tuple[float, float]:
    """The joules of a call, and the watts."""
    tallies = [Tally(each, each.joules()) for each in counters]
    length, clock = max(each.window_s for each in counters), time.perf_counter
    start, calls, batch, counted_from = clock(), 0, 1, math.inf
    while True:
        before = clock()
        for _ in range(batch):
            call()
        now, calls = clock(), calls + batch
        for each in tallies:
            each.read(now - start, calls)
        if now - counted_from >= length:
            break
        counted_from = min(counted_from, now if now - start >= LEAD_IN_S else math.inf)
        batch = max(1, round(batch * min(10, STRETCH_S / max(now - before, 1e-9))))
    spent = [each.spent() for each in tallies]
    return sum(x.joules / x.calls for x in spent), sum(x.joules / x.seconds for x in spent)


class Energy(NamedTuple):
    joules: float
    idle_watts: float
    meters: str

    @property
    def columns(self) -> dict[str, object]:
        return {
            "joules_per_op": self.joules,
            "ops_per_joule": 1 / self.joules,
            "idle_watts": self.idle_watts,
            "energy_meters": self.meters,
        }


class Meter:
    """An accelerator's host works too, and so counts wherever it can be read."""

    def __init__(self, target: Target) -> None:
        self.counters = [nvml.energy_counter(target.index)] if target.is_accelerator else []
        with contextlib.suppress(*[Unsupported] * target.is_accelerator):
            self.counters += powercap.counters()
        self.idle_watts = window(self.counters, lambda: time.sleep(STRETCH_S))[1]

    def of(self, call: Callable[[], object], operations: int) -> Energy:
        call()  # which compiles
        meters = "+".join(dict.fromkeys(each.meter for each in self.counters))
        return Energy(window(self.counters, call)[0] / operations, self.idle_watts, meters)


# Idle power is read once a worker, before its first operation.
meter_of = functools.cache(Meter)
