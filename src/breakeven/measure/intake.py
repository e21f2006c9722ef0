"""Limit how many new cases a pass begins, so that a run which is cut short has whole contests."""

import time
from collections.abc import Iterable, Mapping

from breakeven.core.cases import Case
from breakeven.measure.job import Job
from breakeven.results.row import Row


class Intake:
    """Each batch of a pass begins new cases for `seconds`. What one takes or leaves, all others do."""

    def __init__(self, rows: Mapping[Job, Row], seconds: float) -> None:
        self.rows, self.seconds = rows, seconds
        self._closes: float | None = None
        self._admitted: dict[Case, bool] = {}

    def ordered(self, jobs: Iterable[Job]) -> list[Job]:
        """Return the jobs of a batch: those that come nearest to a verdict first, and small before large."""
        found, self._closes = [job for job in jobs if job in self.rows], None
        self._admitted |= {job.plain_case: True for job in found if self.rows[job].passes}
        return sorted(
            (job for job in found if self._admitted.get(job.plain_case, True)),
            key=lambda x: (
                x.plain_case not in self._admitted,
                x.case.dtype.name != "float32",
                x.case.dtype.name,
                x.workload.planned_elements(x.case.shape),
                x.size,
            ),
        )

    def would_admit(self, job: Job) -> bool:
        """Return whether the job's case can still be begun. Once it cannot, it waits for the next pass."""
        if self._closes is not None and time.monotonic() >= self._closes:
            self._admitted.setdefault(job.plain_case, False)
        return self._admitted.get(job.plain_case, True)

    def admit(self, job: Job) -> bool:
        """Begin the job's case if there is time, and return whether it is begun."""
        if self.would_admit(job) and job.plain_case not in self._admitted:
            self._admitted[job.plain_case] = True
            self._closes = self._closes or time.monotonic() + self.seconds
        return self._admitted[job.plain_case]
