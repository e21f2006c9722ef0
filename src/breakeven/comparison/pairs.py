"""One side against the baseline: row by row, best against best, and the placements that flip."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from breakeven.comparison import setups
from breakeven.comparison.flips import Flip, find_flips
from breakeven.comparison.noise import Array, Contrast, numbered
from breakeven.comparison.result_sets import ResultSet, case_of
from breakeven.results.ranking import deciding_scopes
from breakeven.results.row import Row

# A smaller difference is not called one, unless a gate has its own threshold.
DEFAULT_THRESHOLD = 0.05
# Keeps a ratio of exactly the threshold within it.
ROUNDING = 1e-12
VERDICTS = ("slower", "faster", "unclear", "same")


class Pair(NamedTuple):
    before: Row
    after: Row
    ratio: float | None  # None unless both are ok
    low: float | None  # None without an interval
    high: float | None
    verdict: str
    is_same_row: bool  # as opposed to each side's best row


class Family(NamedTuple):
    family: str
    of: str  # "rows" or "best"
    rows: int
    ratio: float
    low: float | None
    high: float | None


def _known(values: Array, is_known: Array) -> list[float | None]:
    return np.where(is_known, values, None).tolist()  # type: ignore[call-overload]


class Pairs:
    """Rows of the two sides, matched by their positions."""

    def __init__(
        self, baseline: ResultSet, other: ResultSet, matches: Sequence[tuple[int, int]], threshold: float
    ) -> None:
        firsts, seconds = [each[0] for each in matches], [each[1] for each in matches]
        before, after = [baseline.rows[each] for each in firsts], [other.rows[each] for each in seconds]
        self.contrast = contrast = Contrast(baseline.noise.at(firsts), other.noise.at(seconds))
        self.is_timed = np.array(
            [x.status == y.status == "ok" for x, y in zip(before, after, strict=True)], bool
        )
        self.has_interval = self.is_timed & contrast.has_interval
        self.low, self.high = low, high = contrast.interval()
        self.limit = limit = math.log1p(threshold) + ROUNDING
        # A time that cannot be true is never the faster one.
        doubt = np.array([bool(y.suspect) - bool(x.suspect) for x, y in zip(before, after, strict=True)], int)
        self.is_fair = self.is_timed & (doubt * contrast.log_ratio >= 0)
        tests = {
            "slower": (contrast.log_ratio > limit) & (low > 0),
            "faster": (contrast.log_ratio < -limit) & (high < 0),
            "same": (-limit <= low) & (high <= limit),
        }
        verdicts = np.select([each & self.is_fair for each in tests.values()], list(tests), "unclear")
        quotients = np.array(
            [(y.median_s or 1) / (x.median_s or 1) for x, y in zip(before, after, strict=True)]
        )
        ratios = _known(quotients, self.is_timed)
        bounds = (_known(np.exp(each), self.has_interval) for each in (low, high))
        same = (baseline.identities[x] == other.identities[y] for x, y in matches)
        self.all = list(map(Pair, before, after, ratios, *bounds, verdicts.tolist(), same))

    def families(self, of: str, chosen: Iterable[bool]) -> Iterator[Family]:
        """Geometric means. The rows share the machine's drift, so their intervals do not shrink together."""
        names = [pair.after.workload.partition(".")[0] for pair in self.all]
        numbers, counted = numbered(names), self.is_fair & np.fromiter(chosen, bool)
        for number, name in enumerate(dict.fromkeys(names)):
            if (members := counted & (numbers == number)).any():
                logs = self.contrast.log_ratio, self.low, self.high
                ratio, low, high = (math.exp(each[members].mean()) for each in logs)
                bounds = (low, high) if self.has_interval[members].all() else (None, None)
                yield Family(name, of, int(members.sum()), ratio, *bounds)


@dataclass(frozen=True)
class Comparison:
    baseline: ResultSet
    other: ResultSet
    differences: list[setups.Difference]
    rows: Pairs  # the shared rows; for a case that has none, its best against its best
    best: Pairs  # every case's best against its best, where the sides' targets differ
    gated: Pairs  # `rows`, and the best against best of winners that have no partner
    flips: list[Flip]
    close_flips: int
    unmatched: list[tuple[ResultSet, Row]]

    def families(self) -> list[Family]:
        """Over the shared rows; and over best against best, by request time where there is one."""
        scopes = deciding_scopes((pair.after.workload, pair.after.scope) for pair in self.best.all)
        deciding = (pair.after.scope == scopes[pair.after.workload] for pair in self.best.all)
        shared = self.rows.families("rows", (pair.is_same_row for pair in self.rows.all))
        return sorted([*shared, *self.best.families("best", deciding)], key=lambda each: each.family)


def compare(baseline: ResultSet, other: ResultSet, threshold: float = DEFAULT_THRESHOLD) -> Comparison:
    waiting = dict(zip(baseline.identities, itertools.count()))
    partners = [waiting.pop(identity, None) for identity in other.identities]
    shared = [(first, second) for second, first in enumerate(partners) if first is not None]
    unmatched = [(baseline, baseline.rows[each]) for each in waiting.values()]
    unmatched += [(other, row) for row, partner in zip(other.rows, partners, strict=True) if partner is None]

    cases = {
        case: (baseline.contests[case], x) for case, x in other.contests.items() if case in baseline.contests
    }
    best, lone = {}, []
    if baseline.facts.get("targets") != other.facts.get("targets"):
        best = {case: (first[0], second[0]) for case, (first, second) in cases.items()}
        covered = {case_of(other.rows[second]) for _, second in shared}
        shared += [match for case, match in best.items() if case not in covered]
        firsts, seconds = ({each[side] for each in shared} for side in (0, 1))
        lone = [match for match in best.values() if match[0] not in firsts and match[1] not in seconds]
    rows = Pairs(baseline, other, shared, threshold)
    return Comparison(
        baseline,
        other,
        setups.differences(baseline.facts, other.facts),
        rows,
        Pairs(baseline, other, list(best.values()), threshold),
        Pairs(baseline, other, shared + lone, threshold) if lone else rows,
        *find_flips(baseline, other, cases),
        unmatched,
    )
