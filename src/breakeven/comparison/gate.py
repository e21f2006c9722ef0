"""Fails only for a slowdown beyond both the threshold and the noise of so many rows, or for a new fault.

A slowdown is looked for in each row, each case and each target, and the three share one allowance of
false alarms.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from breakeven.comparison.noise import Array, numbered, pools, t_quantile
from breakeven.comparison.pairs import Comparison, Pairs
from breakeven.comparison.result_sets import case_of
from breakeven.results.row import Row, label

ROW_ALARMS, CASE_ALARMS, TARGET_ALARMS = 0.01, 0.02, 0.02
# Measured against its target's other rows, a row is rid of most drift. But rows respond unequally to the
# common shift, by this share of it.
RESPONSE = 0.35
# And the passes of a short run may all see one mood: with this many rows, a row may be off by a pass's
# whole typical deviation, and by less with more.
SHORT_RUN_ROWS = 10


class Failure(NamedTuple):
    what: str
    ratio: float | None  # None for a fault
    reason: str


@dataclass(frozen=True)
class Gate:
    """The `visible` are the least slowdown of one whole case that would fail it, over the cases."""

    passed: bool
    threshold: float
    compared: int
    without_interval: int
    smallest_visible: float | None
    typical_visible: float | None
    largest_visible: float | None
    failures: list[Failure]


def _label(row: Row) -> str:
    return f"{row.case} {row.scope} on {label(row)}"


def _faults(comparison: Comparison) -> Iterator[Failure]:
    pairs, baseline, other = comparison.gated, comparison.baseline, comparison.other
    rows = [
        after
        for before, after, *_ in (pairs.all[each] for each in np.flatnonzero(~pairs.is_timed))
        if (after.is_fault and after.status != before.status)
        or (before.status == "ok" and after.status in ("timeout", "out_of_memory"))
    ]
    # On other targets, a case that had an answer and has none now.
    lost = baseline.contests.keys() - other.contests.keys()
    rows += [x for side, x in comparison.unmatched if side is other and x.is_fault and case_of(x) in lost]
    return (Failure(_label(x), None, ": ".join(filter(None, [f"became {x.status}", x.note]))) for x in rows)


class _Search:
    def __init__(self, pairs: Pairs, share: float) -> None:
        """`share` is this comparison's part of the allowance."""
        self.pairs, self.contrast, self.share = pairs, pairs.contrast, share
        self.targets = numbered(pair.after.target for pair in pairs.all)
        self.cases = numbered((x.after.workload, x.after.shape, x.after.dtype) for x in pairs.all)
        self.pools = list(pools(self.targets, pairs.has_interval & pairs.is_fair))
        self.common = np.full(len(pairs.all), np.nan)
        for pool in self.pools:
            self.common[pool] = np.median(self.contrast.shift[pool])
        self.deviation = np.sqrt(self.contrast.variance + (RESPONSE * self.common) ** 2)
        self.drift = np.sqrt(self.contrast.pass_variance * min(1, SHORT_RUN_ROWS / len(pairs.all)))
        # For each case, the least shift that would be seen.
        self.visible = np.full(self.cases.max() + 1, np.inf)

    def _failure(self, what: str, log_ratio: float) -> Failure:
        return Failure(what, math.exp(log_ratio), "slower")

    def by_row(self) -> Iterator[Failure]:
        contrast, is_fair = self.contrast, self.pairs.is_fair
        tail = self.share * ROW_ALARMS / max(1, self.pairs.has_interval.sum())
        plain = contrast.reach(tail)
        among_peers = t_quantile(contrast.freedom, tail) * self.deviation + self.drift
        np.minimum.at(self.visible, self.cases[is_fair], np.fmin(plain, among_peers)[is_fair])
        is_clear = contrast.shift > np.fmin(plain, self.common + among_peers)
        for each in np.flatnonzero(is_fair & is_clear & (contrast.log_ratio > self.pairs.limit)):
            yield self._failure(_label(self.pairs.all[each].after), contrast.log_ratio[each])

    def by_case(self) -> Iterator[Failure]:
        """Targets run in processes of their own, so their noise averages out. One target's does not."""
        members = np.flatnonzero(np.isfinite(self.common))
        counts = np.bincount(self.cases[members], minlength=len(self.visible))

        def mean(values: Array) -> Array:
            return np.bincount(self.cases[members], values[members], len(counts)) / np.maximum(1, counts)

        squares = sum(mean(self.deviation * (self.targets == self.targets[x[0]])) ** 2 for x in self.pools)
        tail, is_group = self.share * CASE_ALARMS / max(1, (counts > 1).sum()), counts > 1
        needed = t_quantile(mean(self.contrast.freedom), tail) * np.sqrt(squares) + mean(self.drift)
        self.visible = np.where(is_group, np.minimum(self.visible, needed), self.visible)
        log_ratios, firsts = mean(self.contrast.log_ratio), np.unique(self.cases, return_index=True)[1]
        is_clear = mean(self.contrast.shift - self.common) > needed
        for case in np.flatnonzero(is_group & is_clear & (log_ratios > self.pairs.limit)):
            row = self.pairs.all[firsts[case]].after
            what = f"{row.workload} {row.shape} {row.dtype}, over its {counts[case]} rows"
            yield self._failure(what, log_ratios[case])

    def by_target(self) -> Iterator[Failure]:
        contrast = self.contrast
        for pool in self.pools:
            reach = np.median(contrast.reach(self.share * TARGET_ALARMS / len(self.pools))[pool])
            log_ratio = np.median(contrast.log_ratio[pool])
            if self.common[pool[0]] > reach and log_ratio > self.pairs.limit:
                target = self.pairs.all[pool[0]].after.target
                yield self._failure(f"{target}, in the median of its {len(pool)} rows", log_ratio)


def gate(comparison: Comparison, threshold: float, comparisons: int = 1) -> Gate:
    """`comparisons` is how many are gated together."""
    pairs = comparison.gated
    failures, compared = list(_faults(comparison)), int(pairs.is_fair.sum())
    if not compared:
        failures.append(Failure("the gate", None, "has nothing to compare: no row is ok in both files"))
        return Gate(False, threshold, 0, 0, None, None, None, failures)
    search = _Search(pairs, 1 / comparisons)
    failures += [*search.by_target(), *search.by_case(), *search.by_row()]
    visible = np.maximum(threshold, np.expm1(np.minimum(search.visible[np.isfinite(search.visible)], 100)))
    without_interval = int((pairs.is_fair & ~pairs.has_interval).sum())
    least, typical, most = np.quantile(visible, [0, 0.5, 1]).tolist()
    return Gate(not failures, threshold, compared, without_interval, least, typical, most, failures)
