"""Time plain callables in this process, in paired turns."""

import contextlib
import itertools
import random
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import replace
from statistics import median
from typing import Any

from breakeven.core import clock
from breakeven.core.errors import BadInput
from breakeven.measure import agreement, waiting
from breakeven.measure.worker.sampling import collector_paused
from breakeven.results import estimate
from breakeven.results.estimate import Estimate
from breakeven.results.ranking import UNCLEAR, Entry, Ranking

TURN_S = 0.0005  # a shorter call is repeated for this long
# A pass is the unit of the statistics. It lasts this long, unless a single round takes longer.
PASS_S, MIN_PASSES, ENOUGH_PASSES = 0.04, 3, 6
MAX_S = 2.4
# The race may stop after any pass, which gives chance many tries.
COVERAGE = 0.999
# Where code and data happen to lie moves a time by about this factor, however often it is measured.
TIE_FACTOR = 1.02


class Rival:
    """A rival has been called once, which showed its `result` and what must be waited for."""

    def __init__(self, call: Callable[[], object]) -> None:
        self.call, self.calls = call, 1
        self.turns: dict[str, list[float]] = {}
        before = _jax_arrays()
        result = call()
        self.wait = waiting.wait_for(result) or self._wait_for_stored(before, result)
        if self.wait:
            self.wait(result)
        if isinstance(result, Iterator | Awaitable):
            getattr(result, "close", lambda: None)()
            raise BadInput(f"it returns a {type(result).__name__}, whose work would not be timed: use it up")
        self.has_result, self._outputs = result is not None, None
        with contextlib.suppress(TypeError, ValueError, RuntimeError):
            self._outputs = agreement.snapshot(result)

    def outputs(self) -> list[Any]:
        if self._outputs is None:
            raise TypeError("its result cannot be copied")
        return self._outputs

    def is_repeatable(self) -> bool:
        return not agreement.difference(self.outputs(), agreement.snapshot(self.call()))

    @staticmethod
    def _wait_for_stored(before: dict[int, Any], result: object) -> waiting.Wait | None:
        """A call may keep its jax arrays somewhere, and return none of them."""
        if result is not None or not _jax_arrays().keys() - before.keys():
            return None
        return lambda result: [each.block_until_ready() for each in _jax_arrays().values()]

    def batch(self, calls: int, queues: list[Callable[[], object]]) -> float:
        """Return the time of one of so many calls."""
        call, wait, now = self.call, self.wait, clock.now
        repeats = itertools.repeat(None, calls)
        start = now()
        if wait:
            for _ in repeats:
                wait(call())
        else:
            for _ in repeats:
                call()
            for each in queues:  # for work that its result does not show
                each()
        return (now() - start) / calls

    def calibrate(self, queues: list[Callable[[], object]]) -> None:
        """Find the number of calls in a turn. A first, slow call must not decide it."""
        while (
            self.calls * min(seconds := self.batch(self.calls, queues), self._again(seconds, queues)) < TURN_S
        ):
            self.calls *= 2

    def _again(self, seconds: float, queues: list[Callable[[], object]]) -> float:
        return self.batch(self.calls, queues) if seconds < PASS_S else seconds

    def estimate(self) -> Estimate:
        return estimate.of_passes(self.turns, list(map(median, self.turns.values())))


def _jax_arrays() -> dict[int, Any]:
    bridge = sys.modules.get("jax._src.xla_bridge")
    is_started = bridge and bridge.backends_are_initialized()
    return {id(each): each for each in sys.modules["jax"].live_arrays()} if is_started else {}


def differences(rivals: Mapping[str, Rival]) -> Iterator[tuple[str, str]]:
    """Yield each rival whose result is not known to be that of the first with a result, and a sentence."""
    found = [(name, each) for name, each in rivals.items() if each.has_result]
    for (first, expected), (name, rival) in itertools.product(found[:1], found[1:]):
        try:
            if not (how := agreement.difference(expected.outputs(), rival.outputs())):
                continue
            if unsteady := next((x for x in (first, name) if not rivals[x].is_repeatable()), None):
                yield (
                    name,
                    f"{unsteady} gives another result in each call, so {name} was not compared with {first}.",
                )
            else:
                yield name, f"The result of {name} differs from that of {first}: {how}."
        except (TypeError, ValueError, RuntimeError):
            yield name, f"The result of {name} cannot be compared with that of {first}."


def _times(rivals: Mapping[str, Rival]) -> dict[str, Estimate]:
    """Return each time as a multiple of the best one's, by their shared rounds, so that the two agree."""
    times = {name: each.estimate() for name, each in rivals.items()}
    best = min(times.values(), key=lambda each: each.seconds)
    return {name: replace(x, seconds=best.seconds * estimate.ratio(best, x)) for name, x in times.items()}


def interval(first: Entry[None], second: Entry[None]) -> tuple[float, float]:
    return estimate.ratio_interval(first.score, second.score, COVERAGE)


def race(rivals: Mapping[str, Rival], started: float) -> Ranking[None]:
    """Take passes until the best has beaten or tied with every rival, or the time is up."""
    queues, order = waiting.queues(), list(rivals.values())
    shuffle = random.Random().shuffle  # the global generator is the user's
    with collector_paused():
        for each in order:
            each.calibrate(queues)
    number = 0
    while True:
        number, end = number + 1, clock.now() + PASS_S
        with collector_paused():
            while clock.now() < end:
                shuffle(order)
                for each in order:
                    each.turns.setdefault(str(number), []).append(each.batch(each.calls, queues))
        if number >= MIN_PASSES:
            entries = (Entry(name, time, None) for name, time in _times(rivals).items())
            ranking, is_late = Ranking(entries, interval, TIE_FACTOR), clock.now() - started >= MAX_S
            if is_late or (number >= ENOUGH_PASSES and ranking.outcome != UNCLEAR):
                return ranking
