"""Skip the large sizes of a sweep that a CPU has clearly lost to an accelerator."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from breakeven.measure.job import Job
from breakeven.results import rates
from breakeven.results.row import Row, seconds
from breakeven.results.series import Series

# A CPU skips a size only if, even at its best rate so far, one call would take this long, and this many
# times as long as the request that an accelerator has just been timed on.
MIN_SKIPPED_S, MIN_LOSS = 0.5, 3


def _work(row: Row) -> int:
    flops, moved = rates.counts(row)
    return flops or moved


def _variant(job: Job) -> tuple[object, ...]:
    return job.requested, job.impl, job.variant.without(*job.conditions)


class Skipping:
    """This indexes a run's plain requests by sweep, to judge each large job of a CPU when its turn comes."""

    def __init__(self, rows: Mapping[Job, Row]) -> None:
        self.rows = rows
        self._sweeps: dict[Series, list[Job]] = defaultdict(list)
        for job, row in rows.items():
            if job.scope == "request" and job.repeat == 1 and not job.conditions:
                self._sweeps[Series.of(row)].append(job)

    def _best_accelerator_s(self, sweep: Iterable[Job], like: Job) -> float:
        rivals = (self.rows[x] for x in sweep if x.target.is_accelerator and x.case == like.case)
        return min((seconds(row) for row in rivals if row.can_win), default=float("inf"))

    def has_lost(self, job: Job) -> bool:
        """Return whether the CPU lost the largest size that it has run, and would clearly lose this one."""
        row = self.rows[job]
        series = Series.of(row)._replace(scope="request", repeat=1)
        sweep = [each for each in self._sweeps[series] if each in self.rows]
        own = {x: self.rows[x] for x in sweep if _variant(x) == _variant(job)}
        smaller = {
            x: each for x, each in own.items() if each.can_win and each.min_s and _work(each) < _work(row)
        }
        if not smaller or any(each.passes for x, each in own.items() if x.case == job.case):
            return False
        largest = max(smaller, key=lambda each: _work(smaller[each]))
        hoped_s = _work(row) * min((each.min_s or 0) / _work(each) for each in smaller.values())
        lost_before = (smaller[largest].min_s or 0) > self._best_accelerator_s(sweep, largest)
        return lost_before and hoped_s >= max(MIN_SKIPPED_S, MIN_LOSS * self._best_accelerator_s(sweep, job))
