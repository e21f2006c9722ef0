"""Judge the checkout's rows against a git revision's, from the rounds in which they ran side by side."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from breakeven.results import means
from breakeven.results.estimate import of_row, ratio, ratio_interval
from breakeven.results.outcomes import OF_A_BRANCH
from breakeven.results.row import Row

# This is the probability that noise makes any row of a race look slower, at one look.
FALSE_ALARMS = 0.02
# A row needs no more passes once it is, with this confidence, no slower than the threshold allows.
CLEARING_COVERAGE = 0.8
SLOWER, FASTER, UNCLEAR, NO_SLOWER = OF_A_BRANCH
BROKEN, NOT_RUN, SAME_CODE, NEW = "broken", "not run", "same code", "new"  # no times decide these
VERDICTS = (BROKEN, SLOWER, NOT_RUN, UNCLEAR, FASTER, NO_SLOWER, SAME_CODE, NEW)


class Change(NamedTuple):
    """Holds a row of the checkout, the same row of the revision, and the first time over the second."""

    row: Row
    before: Row | None
    verdict: str
    ratio: float | None = None
    low: float | None = None  # the ends of the 95% interval
    high: float | None = None
    visible: float | None = None  # the least slowdown that would have been called one
    is_by_mean: bool = False  # the times are means, because rare slow calls decide

    @property
    def is_unjudged(self) -> bool:
        """Return whether the row is unclear for lack of a second pass, and so could hide any slowdown."""
        passes = (each.passes or 0 for each in (self.row, self.before) if each)
        return self.verdict == UNCLEAR and min(passes) < 2

    @property
    def was_broken(self) -> bool:
        return self.verdict == BROKEN and self.before is not None and self.before.is_fault


def fails_gate(changes: Sequence[Change], rows_left_out: int) -> bool:
    """Return whether a row is slower, or whether some row could not be judged at all.

    A slow row uses the budget up, so a row without a reading must not pass.
    """
    is_incomplete = rows_left_out or not any(x.ratio for x in changes) or any(x.is_unjudged for x in changes)
    return bool(is_incomplete) or any(x.verdict in (SLOWER, NOT_RUN) for x in changes)


def _timed(row: Row, before: Row, threshold: float, rows: int) -> Change:
    """Compare two times. `rows` is the number of rows that share the allowance of false alarms."""
    pair, limit = (of_row(before), of_row(row)), 1 + threshold
    found, (low, high) = ratio(*pair), ratio_interval(*pair, 0.95)
    surely_above, surely_below = ratio_interval(*pair, 1 - 2 * FALSE_ALARMS / rows)
    if found > limit and surely_above > 1:
        verdict = SLOWER
    elif found < 1 / limit and surely_below < 1:
        verdict = FASTER
    else:
        verdict = NO_SLOWER if ratio_interval(*pair, CLEARING_COVERAGE)[1] <= limit else UNCLEAR
    return Change(row, before, verdict, found, low, high, max(threshold, found / surely_above - 1))


def _with_rare_calls(row: Row, before: Row, threshold: float, rows: int) -> Change:
    """Compare the medians, and the means if slow calls have raised one side's far more than the other's."""
    change = _timed(row, before, threshold, rows)
    ours, theirs = (fmean(means.tails(each) or [1]) for each in (row, before))
    if change.verdict == SLOWER or ours / theirs <= means.HEAVY_TAIL:
        return change
    by_mean = _timed(means.by_mean(row), means.by_mean(before), threshold, rows)._replace(is_by_mean=True)
    return min(change, by_mean, key=lambda each: (each.verdict != SLOWER, each.verdict != UNCLEAR))


def changes(rows: Iterable[Row], threshold: float) -> Iterator[Change]:
    """Yield a change for each row of the checkout, unless neither side can run it."""
    every = list(rows)
    theirs = {
        x._replace(params=str(x.axes.without("revision"))).identity: x for x in every if "revision" in x.axes
    }
    pairs = [(x, theirs.get(x.identity)) for x in every if "revision" not in x.axes]
    timed = sum(bool(row.median_s and before and before.median_s) for row, before in pairs)
    for row, before in pairs:
        worked = before is not None and before.status == "ok"
        if row.is_fault or (worked and row.status != "ok"):
            yield Change(row, before, BROKEN)
        elif before and before.status not in ("ok", "inaccurate", "unsupported"):
            yield Change(row, before, NOT_RUN)
        elif row.status != "ok":
            continue
        elif not (before and worked):  # the time of a wrong answer is no yardstick
            yield Change(row, before, NEW)
        elif row.median_s and before.median_s:
            yield _with_rare_calls(row, before, threshold, timed)


def unsettled(rows: Iterable[Row], threshold: float) -> list[Row]:
    """Return both rows of each pair in which the checkout may or may not be slower."""
    unclear = (each for each in changes(rows, threshold) if each.verdict == UNCLEAR)
    return [row for each in unclear for row in (each.row, each.before) if row]
