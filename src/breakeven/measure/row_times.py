"""Compute a row's times from its turns."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from breakeven.measure.worker.sampling import STALLED, LongRun
from breakeven.results import means, merge, rates, turns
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


def with_times(
    row: Row,
    races: Mapping[str, Sequence[TurnTime]],
    samples: Sequence[float],
    earlier: Row | None,
    long_runs: Mapping[str, LongRun] | None = None,
) -> Row:
    """Return the row with the times of these races, and of the `earlier` row that a resumed file had.

    A turn that was paging, and far slower than the row's best, has stalled on fresh pages and does not count.
    That may come to light only in a later pass.
    """
    if not samples:
        return row if row.median_s else rates.with_bandwidths(row)
    earlier = earlier or row._replace(pass_medians_s="", turns_s="", min_s=None, p95_s=None, samples=0)
    best_s = min(turn.seconds for each in races.values() for turn in each)
    limit_s = STALLED * min([best_s, *turns.best_turns(earlier.turns_s)])
    times, medians, pass_means = {}, earlier.pass_medians, means.pass_means(earlier)
    for key, taken in races.items():
        if taken:
            times[key] = [math.nan if x.is_paging and x.seconds > limit_s else x.seconds for x in taken]
            medians.append(median(turns.counted(times[key]) or [min(turn.seconds for turn in taken)]))
            counted = [turn for turn, time in zip(taken, times[key], strict=True) if not math.isnan(time)]
            pass_means.append(_pass_mean(counted, medians[-1], (long_runs or {}).get(key)))
    text = ";".join(filter(None, [earlier.turns_s, turns.format_turns(times)]))
    return merge.with_turns(means.with_means(merge.with_passes(row, medians), pass_means), text)._replace(
        min_s=min(earlier.min_s or math.inf, min(samples)),
        # The samples from before a resume are gone. The larger of the two p95s bounds that of all samples.
        p95_s=max(float(np.quantile(samples, 0.95)), earlier.p95_s or 0, median(medians)),
        samples=(earlier.samples or 0) + len(samples),
    )
