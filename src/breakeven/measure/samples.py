"""All that was timed for one row. The schedule reads these samples, and the row's times derive from them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from breakeven.measure.worker.sampling import STALLED, LongRun
from breakeven.results import estimate, means, merge, rates, turns
from breakeven.results.estimate import Estimate
from breakeven.results.row import Row

# A shared machine's speed changes by up to this factor. A larger change is the code's own.
MAX_DRIFT = 2


class TurnTime(NamedTuple):
    """This holds the median of one turn's samples, and whether most of the turn went into fresh pages."""

    seconds: float
    is_paging: bool = False
    samples: int = 1
    mean_s: float | None = None


def _pass_mean(taken: Sequence[TurnTime], middle: float, run: LongRun | None) -> float:
    """Return the mean of a pass whose median is `middle`.

    Its long run met another state of the machine than its turns did, and is scaled to their median.
    """
    parts = [(turn.samples, turn.mean_s or turn.seconds) for turn in taken] or [(1, middle)]
    count, mean_s, median_s = run or (0, 0, middle)
    scale = min(max(middle / median_s, 1 / MAX_DRIFT), MAX_DRIFT)
    counts, times = zip(*parts, (count, mean_s * scale), strict=True)
    return fmean(times, counts)


class Pass(NamedTuple):
    turns: Sequence[float]  # NaN for one that stalled
    median_s: float
    mean_s: float


@dataclass
class Samples:
    """Holds the turns and the long runs by the key of their race, and the row that a resumed file had."""

    races: dict[str, list[TurnTime]] = field(default_factory=dict)
    raw: list[float] = field(default_factory=list)
    earlier: Row | None = None
    long_runs: dict[str, LongRun] = field(default_factory=dict)
    yardsticks: dict[str, list[float]] = field(default_factory=dict)
    spent_s: float = 0  # on the wall clock, in all passes but the first, which may have compiled

    @property
    def _earlier_turns(self) -> turns.Turns:
        return turns.parse_turns(self.earlier.turns_s) if self.earlier else {}

    @property
    def best_s(self) -> float:
        """Return the shortest turn, or infinity if there is none."""
        taken = (turn.seconds for each in self.races.values() for turn in each)
        return min([*taken, *turns.best_turns(self._earlier_turns)], default=math.inf)

    @property
    def passes(self) -> dict[str, Pass]:
        """Return the passes of this run.

        A turn that was paging, and far slower than the best, has stalled on fresh pages and does not count.
        That may come to light only in a later pass.
        """
        found, limit_s = {}, STALLED * self.best_s
        for key, taken in self.races.items():
            if taken:
                times = [math.nan if x.is_paging and x.seconds > limit_s else x.seconds for x in taken]
                middle = median(turns.counted(times) or [min(turn.seconds for turn in taken)])
                counted = [turn for turn, time in zip(taken, times, strict=True) if not math.isnan(time)]
                found[key] = Pass(times, middle, _pass_mean(counted, middle, self.long_runs.get(key)))
        return found

    @property
    def tails(self) -> list[float]:
        """Return each pass's mean over its median."""
        return [each.mean_s / each.median_s for each in self.passes.values()]

    def _turns_and_medians(self, passes: Mapping[str, Pass]) -> tuple[turns.Turns, list[float]]:
        times = {**self._earlier_turns, **{key: each.turns for key, each in passes.items()}}
        return times, [
            *(self.earlier.pass_medians if self.earlier else ()),
            *(x.median_s for x in passes.values()),
        ]

    def estimate(self) -> Estimate:
        return estimate.of_passes(*self._turns_and_medians(self.passes))

    def row(self, row: Row) -> Row:
        """Return the row with the times that these samples give."""
        if not self.raw:
            return row if row.median_s else rates.with_bandwidths(row)
        earlier = self.earlier or row._replace(pass_medians_s="", min_s=None, p95_s=None, samples=0)
        times, medians = self._turns_and_medians(passes := self.passes)
        pass_means = [*means.pass_means(earlier), *(each.mean_s for each in passes.values())]
        row = means.with_means(merge.with_passes(row, medians), pass_means)
        latest = [median(self.yardsticks[key]) for key in passes if key in self.yardsticks]
        row = merge.with_yardsticks(row, [*(self.earlier.yardsticks if self.earlier else ()), *latest])
        return merge.with_turns(row, turns.format_turns(times))._replace(
            min_s=min(earlier.min_s or math.inf, min(self.raw)),
            # The samples from before a resume are gone. The larger of the two p95s bounds that of them all.
            p95_s=max(float(np.quantile(self.raw, 0.95)), earlier.p95_s or 0, median(medians)),
            samples=(earlier.samples or 0) + len(self.raw),
        )
