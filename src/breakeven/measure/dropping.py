"""Drop the settings of a sweep that are behind, so that the time goes to those that could be the best.

A large sweep is first screened, with brief turns in one scope. Its winner is then measured anew, as any row.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from breakeven.measure.job import Job
from breakeven.measure.result_log import ResultLog
from breakeven.measure.schedule import MIN_PASSES
from breakeven.results import tuning
from breakeven.results.estimate import ratio_interval
from breakeven.results.row import DROPPED, SCREENED, grouped
from breakeven.workloads.settings import of_sweep

# After each pass of a screening, this share of the settings goes on, until only the finalists are left.
KEPT_SHARE, FINALISTS = 1 / 4, 4
MIN_TURNS = 3  # before the end of a pass, as a single turn may have been disturbed


class Sweeps:
    """Holds a run's swept jobs by their sweep, and the one job that decides for each setting that is left."""

    def __init__(self, log: ResultLog) -> None:
        self.log = log
        self._sweep = {
            job: (job.case, job.requested, job.impl, of_sweep(job.variant))
            for job in (*log.rows, *log.skipped)
            if job.setting and not (log.options.passes or log.options.against)
        }
        self._jobs = grouped(self._sweep, self._sweep.__getitem__)
        self._sizes = {key: len({job.setting for job in jobs}) for key, jobs in self._jobs.items()}
        self._deciders: dict[object, dict[Job, None]] = {}
        for key in self._jobs:
            self._update(key)

    def _update(self, key: Any) -> None:
        """Find the jobs that decide, and skip those of a screening that are no longer needed."""
        rows = {job: self.log.rows[job] for job in self._jobs[key] if job in self.log.rows}
        out = {job.setting for job, row in rows.items() if row.role == DROPPED or row.is_fault}
        if not any(
            row.status == "ok" and job.setting not in out for job, row in rows.items()
        ) and self._revive(key):
            self._update(key)
            return
        left = {row: job for job, row in rows.items() if row.status == "ok" and job.setting not in out}
        self._deciders[key] = dict.fromkeys(map(left.__getitem__, tuning.deciding_rows(left)))
        for job, row in rows.items() if self._sizes[key] > FINALISTS else ():
            if job.setting in out and row.status == "ok" and not row.passes and job.scope != "cold":
                self.log.skip(job)

    def _revive(self, key: Any) -> bool:
        """Bring back the best dropped setting, as the others have gone wrong. Return whether one is left."""
        rows = {job: self.log.rows[job] for job in self._jobs[key] if job in self.log.rows}
        wrong = {job.setting for job, row in rows.items() if row.is_fault}
        dropped = {
            job: self.log.samples[job].estimate()
            for job, row in rows.items()
            if row.role == DROPPED and row.status == "ok" and job.scope != "cold" and job.setting not in wrong
        }
        if not dropped:
            return False
        ways = grouped(dropped, lambda job: (job.scope, job.repeat, job.conditions))
        ratios = tuning.slowness({job: dropped[job] for job in max(ways.values(), key=len)})
        best = min(ratios, key=ratios.__getitem__).setting
        for job in (job for job in self._jobs[key] if job.setting == best):
            if self.log.skipped.pop(job, None):
                self.log.add([job])
            elif rows[job].role == DROPPED:
                self.log.amend(job, role="" if job.scope == "cold" else SCREENED)
        return True

    def decides(self, job: Job) -> bool:
        return job in self._sweep and job in self._deciders[self._sweep[job]]

    def is_screening(self, job: Job) -> bool:
        """Return whether the job's sweep is a large one that has no winner yet."""
        key = self._sweep.get(job)
        return key is not None and self._sizes[key] > FINALISTS and len(self._deciders[key]) > 1

    def waits(self, job: Job) -> bool:
        """Return whether the job will be needed only if its setting wins the screening."""
        return self.is_screening(job) and not self.decides(job) and job.scope != "cold"

    def drop_losers(self, jobs: Iterable[Job], ends_pass: bool) -> None:
        """Look at the sweeps that these jobs belong to."""
        for key in {self._sweep[job] for job in jobs if job in self._sweep}:
            self._update(key)
            losers = {job.setting for job in self._losers(key, ends_pass)}
            for job in self._jobs[key]:
                if job.setting in losers and job in self.log.rows and self.log.rows[job].passes:
                    self.log.amend(job, role=DROPPED)
            self._update(key)

    def _kept(self, key: Any, passes: int) -> float:
        """Return how many settings go on after so many passes."""
        size = self._sizes[key]
        was_final = size * KEPT_SHARE ** (passes - 1) <= FINALISTS < size and passes >= MIN_PASSES
        return 1 if was_final else max(FINALISTS, size * KEPT_SHARE**passes)

    def _losers(self, key: Any, ends_pass: bool) -> Iterator[Job]:
        samples = {job: self.log.samples[job] for job in self._deciders[key] if self.log.samples[job].raw}
        times = {job: each.estimate() for job, each in samples.items()}
        ratios = tuning.slowness(times) if times else {}
        ranked = sorted(ratios, key=ratios.__getitem__)
        for place, job in enumerate(ranked):
            turns, passes = sum(map(len, samples[job].races.values())), self.log.rows[job].passes or 0
            is_far = (ends_pass or turns >= MIN_TURNS) and ratios[job] > 1 + 1 / math.sqrt(turns)
            has_lost = ends_pass and passes > 1 and ratio_interval(times[ranked[0]], times[job])[0] > 1
            if is_far or has_lost or (ends_pass and place >= self._kept(key, passes)):
                yield job
