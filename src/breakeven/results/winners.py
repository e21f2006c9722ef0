"""Which target wins each case, and over which ranges of size."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from breakeven import workloads
from breakeven.core.cases import parse_shape
from breakeven.results.row import Row, join_pairs, label, split_pairs
from breakeven.results.statistics import is_faster

# For a rival with one pass, such as a slow start.
BEYOND_ANY_NOISE = 10


class Series(NamedTuple):
    """Cases that differ in size alone."""

    workload: str
    kind: str
    dtype: str
    repeat: int
    scope: str


def seconds(row: Row) -> float:
    return row.median_s or math.inf


@dataclass(frozen=True)
class RowContest:
    """The rows of one case that can win, fastest first."""

    rows: list[Row]

    @property
    def best(self) -> Row:
        return self.rows[0]

    @property
    def tied(self) -> list[Row]:
        """The rivals that the best did not beat beyond the noise."""
        return [row for row in self.rows[1:] if not self._beats(row)]

    def _beats(self, rival: Row) -> bool:
        ours = self.best.pass_medians
        is_beyond_doubt = len(ours) > 1 and seconds(rival) > BEYOND_ANY_NOISE * max(ours)
        return is_faster(ours, rival.pass_medians) or (len(rival.pass_medians) == 1 and is_beyond_doubt)

    @property
    def margin(self) -> float:
        return seconds(self.rows[1]) / seconds(self.best) if self.rows[1:] else math.inf

    @property
    def outcome(self) -> tuple[frozenset[str], bool]:
        """Who is in front, and whether anyone else ran."""
        return frozenset(map(label, [self.best, *self.tied[:1]])), len(self.rows) > 1


def series_of(row: Row) -> Series:
    workload = workloads.installed().get(row.workload)
    kind = workload.series(parse_shape(row.shape)) if workload else ""
    if workload and workload.params:  # another stride is another case, not a rival
        kind = join_pairs({key: x for key, x in split_pairs(row.params).items() if key in workload.params})
    return Series(row.workload, kind, row.dtype, row.repeat, row.scope)


def _contest(rows: Iterable[Row]) -> RowContest:
    # A fallback and the target that stood in for it are one contender: keep the row in its own name.
    fallbacks_first = sorted(rows, key=lambda row: row.requested_target == row.target)
    return RowContest(sorted({label(row): row for row in fallbacks_first}.values(), key=seconds))


def contests(rows: Sequence[Row]) -> dict[Series, list[RowContest]]:
    """By size within each series. `request` decides; `kernel` and `resident` count only in its absence."""
    requested = {row.workload for row in rows if row.scope == "request"}
    cases: dict[Series, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if (
            row.can_win
            and row.median_s
            and (row.scope in ("request", "cold") or row.workload not in requested)
        ):
            cases[series_of(row)][row.shape].append(row)
    return {
        series: [
            _contest(shapes[shape]) for shape in sorted(shapes, key=lambda each: math.prod(parse_shape(each)))
        ]
        for series, shapes in cases.items()
    }


def ranges(by_size: Iterable[RowContest]) -> list[list[RowContest]]:
    """Runs of neighbouring sizes with the same outcome."""
    return [list(run) for _, run in itertools.groupby(by_size, key=lambda contest: contest.outcome)]
