"""Judge the output of a timed call of the user's code, and find out why a wrong one is wrong."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from breakeven.core.arrays import HostArray
from breakeven.core.dtypes import FLOAT64
from breakeven.user.arguments import widened
from breakeven.user.checker import Nudged, UserChecker
from breakeven.user.footprint import differs
from breakeven.user.reference import NO_WORK, UserCaseData
from breakeven.user.variation import has_fractions
from breakeven.workloads.accuracy import AccuracyChecker, Verdict
from breakeven.workloads.store import SEED

GLIMPSED_ELEMENTS = 64
SETTLING_S = 0.02  # how long to watch a wrong output for further writes
# To tell a wrong value from one that rounding decides, the inputs are moved by these shares of the error
# limit, and then by these of their typical size, which gets past a large constant that is added to them.
SMALL_NUDGES, LARGE_NUDGES = (1 / 8, 1 / 2, 1), (0.002, 0.01, 0.01, 0.02)
UNFINISHED = "its output was still being written after it returned, so part of its work was outside the clock"
STALE = (
    "it gave the same answer for other inputs, as a cache of earlier results would: if an input stays the "
    "same in your program, name it in resident="
)
TOO_COARSE = "{} may be too coarse for this code or its data: try --dtype float64"


def _same(first: Sequence[Any], second: Sequence[Any]) -> bool:
    pairs = zip(map(np.asarray, first), map(np.asarray, second), strict=False)
    return len(first) == len(second) and all(
        (a.shape, a.dtype) == (b.shape, b.dtype) and not differs(a, b).any() for a, b in pairs
    )


def _glimpses(outputs: Sequence[Any]) -> list[HostArray]:
    """Return a few elements from all over each array, the last one included."""
    arrays = (np.asarray(each) for each in outputs if isinstance(each, np.ndarray))
    return [each.flat[:: -(1 + each.size // GLIMPSED_ELEMENTS)] for each in arrays]


class Captured(NamedTuple):
    """Holds a call's outputs as they were when its clock stopped."""

    outputs: list[Any]
    live: Sequence[Any]  # the arrays themselves
    was_changing: bool
    is_only_views: bool = False  # of inputs that it did not write to

    @classmethod
    def of(cls, live: Sequence[Any]) -> "Captured":
        # A thread that is still at work could stay ahead of a whole copy, but not of these few reads.
        glimpses = _glimpses(live)
        outputs = [np.array(each) if isinstance(each, np.ndarray) else each for each in live]
        return cls(outputs, live, not _same(glimpses, _glimpses(outputs)))


Rerun = Callable[[Sequence[HostArray]], Captured]  # makes the timed call on these inputs


class Examiner:
    """The examiner remembers the last output that passed, so that the same output costs no second check."""

    def __init__(self, data: UserCaseData, is_handwritten: bool) -> None:
        self.data, self.is_handwritten = data, is_handwritten
        self._passed: tuple[list[Any], Verdict] | None = None

    def verdict(
        self,
        checker: Callable[[], AccuracyChecker],
        found: Captured,
        inputs: Sequence[HostArray],
        rerun: Rerun,
    ) -> Verdict:
        if found.was_changing or found.is_only_views:
            return Verdict(math.inf, UNFINISHED if found.was_changing else NO_WORK)
        # A random answer is checked once, as each further check would be one more chance to fail by luck.
        if self._passed and (not self.data.is_repeatable or _same(self._passed[0], found.outputs)):
            is_stale = self.data.is_repeatable and self._replays(found, inputs, rerun)
            return Verdict(self._passed[1].error, STALE) if is_stale else self._passed[1]
        judge = checker()
        assert isinstance(judge, UserChecker)
        verdict = judge(found.outputs)
        if verdict.fault:
            return self._explained(verdict, found, inputs, rerun)
        if self._replays(found, inputs, rerun):
            return Verdict(verdict.error, STALE)
        movable = [
            at for at, x in enumerate(inputs) if at not in self.data.output_buffers and has_fractions(x)
        ]
        # Without an input to move, a rounding of the plain function could not be told from a fault.
        if self.data.is_repeatable and (movable or self.is_handwritten):
            nudged = self._nudged(inputs, movable, judge.limit, rerun)
            if fault := judge.wrong_values(found.outputs, lambda: rerun(inputs).outputs, nudged):
                return Verdict(verdict.error, fault)
        self._passed = found.outputs, verdict
        return verdict

    def _nudged(
        self, inputs: Sequence[HostArray], movable: Sequence[int], limit: float, rerun: Rerun
    ) -> Iterator[Nudged]:
        """Yield the outputs for inputs that are moved a little one way and the other, further each time."""
        generator, least = np.random.default_rng(SEED), 4 * self.data.case.dtype.roundoff
        sizes = [(share * limit, True) for share in SMALL_NUDGES] + [(size, False) for size in LARGE_NUDGES]
        for size, is_small in sizes if movable else ():
            steps = {}
            for at in movable:
                scale = np.abs(widened(inputs[at]))
                scale = scale if is_small else np.sign(scale) * np.maximum(scale, np.nanmedian(scale))
                steps[at] = max(size, least) * scale * generator.uniform(-2, 2, scale.shape)
            with contextlib.suppress(Exception):  # the code may insist on a symmetric input, say
                above, below = (
                    rerun(
                        [
                            np.asarray(x + side * steps[at]).astype(x.dtype) if at in steps else x
                            for at, x in enumerate(inputs)
                        ]
                    ).outputs
                    for side in (1, -1)
                )
                yield Nudged(above, below, is_small)

    def _replays(self, found: Captured, inputs: Sequence[HostArray], rerun: Rerun) -> bool:
        """Return whether the answer stays the same under a change that moves the plain function's."""
        for probe in self.data.probes if self.is_handwritten else ():
            with contextlib.suppress(Exception):
                if _same(rerun(probe.applied(inputs)).outputs, found.outputs):
                    return True
        return False

    def _explained(
        self, verdict: Verdict, found: Captured, inputs: Sequence[HostArray], rerun: Rerun
    ) -> Verdict:
        """Return the verdict with the likely cause of its fault."""
        time.sleep(SETTLING_S)
        if not _same(found.live, found.outputs):
            return Verdict(verdict.error, UNFINISHED)
        if math.isfinite(verdict.error) and self._replays(found, inputs, rerun):
            return Verdict(verdict.error, verdict.fault, (STALE,))
        dtype = self.data.case.dtype
        if verdict.notes or self.is_handwritten or dtype == FLOAT64 or not verdict.is_numerical:
            return verdict
        return replace(verdict, notes=(TOO_COARSE.format(dtype),))
