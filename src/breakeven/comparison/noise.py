"""How far each row's time can be trusted, and so the ratio of two. All arithmetic is on logarithms."""

import operator
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow.csv
from scipy.special import stdtrit

from breakeven.results.row import Row
from breakeven.results.statistics import WIDEST

Array: TypeAlias = np.ndarray[Any, Any]

# Of the passes at each end, this share is set aside: a stalled process would otherwise hide any change.
TRIMMED = 0.1
# For the same reason, the passes that were set aside may raise a pass's variance only by this factor.
STALL_ALLOWANCE = 2
# Too few passes to trim can still show one stall: a slowest pass this far from the others counts as the next.
MIN_FOR_STALLS, STALL, STALL_OVER_RANGE = 4, 0.5, 3
# A target with this many rows lends each the typical variance, as if from so many further passes.
MIN_POOLED, LENT_FREEDOM = 8, 6
# Passes that are seconds apart share the machine's mood, and two runs do not. So two runs may differ by this
# many typical deviations of a pass, however many passes they have.
DRIFT = 0.8
ASSUMED_PASSES = 5


def t_quantile(freedom: Array, tail: float) -> Array:
    whole, positions = np.unique(np.clip(np.nan_to_num(freedom), 1, 1000).astype(int), return_inverse=True)
    return -stdtrit(whole, tail)[positions]


def numbered(keys: Iterable[Hashable]) -> Array:
    """Equal keys get equal numbers, from 0."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)


def pools(targets: Array, usable: Array) -> Iterator[Array]:
    """The positions of each target's usable rows, where they are enough to learn from."""
    for target in np.flatnonzero(np.bincount(targets[usable]) >= MIN_POOLED):
        yield np.flatnonzero(usable & (targets == target))


class Noise(NamedTuple):
    """For each row; NaN where it has no time, or no interval."""

    median: Array
    centre: Array
    variance: Array  # of the centre
    freedom: Array
    pass_variance: Array  # its target's typical one, where that is known

    def at(self, positions: Sequence[int] | Array) -> "Noise":
        return Noise(*(each[np.asarray(positions, int)] for each in self))


def _column(rows: Sequence[Row], name: str) -> Array:
    return np.array(list(map(operator.attrgetter(name), rows)), float)


def _of_passes(texts: Sequence[str], count: int) -> tuple[Array, ...]:
    """The trimmed mean less the median, its variance by Yuen's method, the freedom and a pass's variance."""
    # pyarrow reads numbers several times faster than Python does.
    options = (
        pyarrow.csv.ReadOptions(column_names=["time"]),
        None,
        pyarrow.csv.ConvertOptions(column_types={"time": "double"}),
    )
    times = pyarrow.csv.read_csv(pyarrow.BufferReader(" ".join(texts).replace(" ", "\n").encode()), *options)
    logs = np.sort(np.log(np.from_dlpack(times["time"].combine_chunks())).reshape(-1, count), axis=1)
    if count >= MIN_FOR_STALLS:
        is_stall = logs[:, -1] - logs[:, -2] > np.maximum(
            STALL, STALL_OVER_RANGE * (logs[:, -2] - logs[:, 0])
        )
        logs[is_stall, -1] = logs[is_stall, -2]
    cut = int(TRIMMED * count)
    kept = logs[:, cut : count - cut]
    freedom = kept.shape[1] - 1
    pulled_in = np.clip(logs, kept[:, :1], kept[:, -1:])
    variance = pulled_in.var(1) * count / (freedom * (freedom + 1))
    pass_variance = np.minimum(logs.var(1, ddof=1), STALL_ALLOWANCE * count * variance)
    middle = logs[:, [(count - 1) // 2, count // 2]].mean(1)
    return kept.mean(1) - middle, variance, np.full(len(texts), freedom), pass_variance


def noise_of(rows: Sequence[Row]) -> Noise:
    median, passes = np.log(_column(rows, "median_s")), _column(rows, "passes")
    passes = np.where(passes > 1, passes, ASSUMED_PASSES)
    width = np.log(_column(rows, "ci_high_s") / _column(rows, "ci_low_s"))
    variance = (width / 2 / t_quantile(passes - 1, 0.025)) ** 2
    offset, freedom, pass_variance = np.zeros(len(rows)), passes - 1, variance * passes
    counts = np.array([row.pass_medians_s.count(" ") + 1 for row in rows], int)
    for count in np.unique(counts[counts > 1]):
        chosen = np.flatnonzero(counts == count)
        found = _of_passes([rows[each].pass_medians_s for each in chosen.tolist()], count)
        offset[chosen], variance[chosen], freedom[chosen], pass_variance[chosen] = found
    for pool in pools(numbered(row.target for row in rows), np.isfinite(variance)):
        # The median of variances from few passes is low, by the median of chi-squared.
        unbiased = (1 - 2 / (9 * freedom[pool])) ** -3
        lent = np.median(variance[pool] * unbiased) * LENT_FREEDOM
        pooled = (lent + freedom[pool] * variance[pool]) / (LENT_FREEDOM + freedom[pool])
        variance[pool] = np.maximum(variance[pool], pooled)
        pass_variance[pool] = np.median(pass_variance[pool] * unbiased)
        freedom[pool] += LENT_FREEDOM
    return Noise(median, median + offset, variance, freedom, pass_variance)


class Contrast:
    """Each `after` over its `before`. A row with no interval is taken to be one pass of the other's kind."""

    def __init__(self, before: Noise, after: Noise) -> None:
        self.log_ratio, self.shift = after.median - before.median, after.centre - before.centre
        sides = [(before, after), (after, before)]
        variances = [np.where(np.isnan(x.variance), y.pass_variance, x.variance) + 1e-30 for x, y in sides]
        freedoms = [np.where(np.isnan(x.variance), y.freedom, x.freedom) for x, y in sides]
        passes = [np.where(np.isnan(x.variance), y.pass_variance, x.pass_variance) for x, y in sides]
        self.variance, self.pass_variance = variances[0] + variances[1], (passes[0] + passes[1]) / 2
        self.freedom = self.variance**2 / sum(v**2 / f for v, f in zip(variances, freedoms, strict=True))
        self.has_interval = np.isfinite(self.variance + self.shift)

    def reach(self, tail: float) -> Array:
        """The shift that noise exceeds with this probability; 0 without an interval."""
        deviation = np.sqrt(self.variance + DRIFT**2 * self.pass_variance)
        return np.where(
            self.has_interval, np.minimum(t_quantile(self.freedom + 1e-6, tail) * deviation, WIDEST), 0
        )

    def interval(self) -> tuple[Array, Array]:
        """At 95%, stretched where trimming would leave the ratio of the medians outside it."""
        reach = self.reach(0.025)
        return np.minimum(self.shift - reach, self.log_ratio), np.maximum(self.shift + reach, self.log_ratio)
