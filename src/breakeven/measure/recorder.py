"""Turn jobs and their measurements into rows."""

import contextlib
import warnings
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from breakeven.core.cases import Case
from breakeven.core.errors import BadInput, RankLost
from breakeven.measure import blank_rows, privacy
from breakeven.measure.job import Job
from breakeven.measure.options import Options
from breakeven.measure.worker.state import Measurement
from breakeven.results import merge, plausibility, rates, reader, writer
from breakeven.results.row import Row

# A resumed run must have the same values in these columns as the run that it completes.
MUST_MATCH_ON_RESUME = ("versions", "device_name", "cpu_name", "cpu_cores", "blas", "settings")


class ResultRecorder:
    """The recorder holds the rows of one run. If the run has a file, each row is saved when it changes."""

    def __init__(self, jobs: Sequence[Job], options: Options) -> None:
        self.options = options
        self.rows = blank_rows.blank_rows(jobs, options)
        self.samples: dict[Job, list[float]] = {job: [] for job in jobs}  # none from before a resume
        self.file: writer.ResultFile | None = None
        self.loss: RankLost | None = None  # why the run ended early
        self._earlier: dict[Job, Row] = {}  # the rows that a resumed file already had

    def create(self, out: Path | None) -> None:
        """Start a result file at `out`, or else at a default path."""
        self.file = writer.create(out, self.options.machine)

    def resume(self, out: Path | None) -> None:
        """Continue from the rows of an interrupted run. Raise BadInput if they are not from the same run."""
        path = out or self._latest_default()
        if not path or not path.exists():
            wanted = path or f"file of this machine in {writer.DEFAULT_FOLDER}"
            raise BadInput(f"nothing to resume: found no {wanted}")
        jobs = {row.identity: job for job, row in self.rows.items()}
        rows, extras = reader.read_sheet(path)
        for saved in rows:
            job = jobs.get(saved.identity)
            if problem := self._mismatch_reason(saved, job, extras):
                raise BadInput(f"cannot resume {path}: {problem}")
            assert job
            self._earlier[job] = saved
        if first := next(iter(self._earlier.values()), None):
            for job, row in self.rows.items():
                self.rows[job] = row._replace(run_id=first.run_id, started_at=first.started_at)
            self.rows |= self._earlier
        self.file = writer.ResultFile(path, self._earlier.values())

    def _latest_default(self) -> Path | None:
        """Return this machine's newest default file that has these options.

        If there is none, return the newest of all, so that the refusal to resume it says what differs.
        """
        files = writer.default_files(self.options.machine)
        for path in files:
            with contextlib.suppress(BadInput):
                if all(row.options == str(self.options) for row in reader.read_sheet(path).rows):
                    return path
        return next(iter(files), None)

    @property
    def path(self) -> Path | None:
        return self.file.path if self.file else None

    @property
    def measurements_left(self) -> int:
        passes = self.options.passes
        return sum(passes - (row.passes or 0) for job, row in self.rows.items() if self.is_due(job, passes))

    def _mismatch_reason(self, saved: Row, job: Job | None, extras: object) -> str | None:
        """Return why a saved row cannot belong to this run, or None if it can."""
        if saved.options != str(self.options):
            return f"it was started with other options: breakeven {saved.options or '(not recorded)'}"
        if saved.machine != self.options.machine:
            return f"it is from the machine {saved.machine!r}, not {self.options.machine!r}"
        if not job:
            return f"it has {saved.description}, which this run does not"
        if extras or job in self._earlier:
            return "it has added columns or rows, which would be lost"
        for column in MUST_MATCH_ON_RESUME:
            if (then := getattr(saved, column)) != (now := getattr(self.rows[job], column)):
                return f"{column} was {then!r} and is now {now!r}"
        return None

    def is_due(self, job: Job, pass_number: int) -> bool:
        """Return whether the job has yet to take this pass."""
        row = self.rows[job]
        is_quick_cold = job.scope == "cold" and self.options.suite == "quick"
        is_enough = is_quick_cold and row.median_s and row.median_s > job.runnable.max_repeated_cold_s
        return not (row.is_abandoned or is_enough) and (row.passes or 0) < pass_number

    def describe(self, case: Case, **columns: Any) -> None:
        """Give all the rows of a case the counts that its preparation has revealed."""
        self.rows |= {job: row._replace(**columns) for job, row in self.rows.items() if job.case == case}

    def record(self, job: Job, measurement: Measurement) -> None:
        """Merge the outcome of one pass into the job's row, and save the row."""
        row = self.rows[job]
        notes = dict.fromkeys(part for note in (row.note, *measurement.notes) for part in note.split("; "))
        errors = [error for error in (row.error, measurement.error) if error is not None]
        row = row._replace(
            status=row.status if measurement.status == "ok" or row.is_fault else measurement.status,
            note=privacy.redact("; ".join(filter(None, notes)), self.options.machine),
            error=max(errors, default=None),
            threads=measurement.threads or row.threads,
            passes=(row.passes or 0) + (0 if measurement.error is None else 1),  # only a checked pass counts
        )
        samples = measurement.samples
        self.rows[job] = self._with_samples(job, row, samples) if samples else rates.with_bandwidths(row)
        if self.file:
            self.file.save(self.rows[job])

    def abandon(self, loss: RankLost) -> None:
        """Mark the rows that never began as failed. They stay out of the file, so that --resume adds them."""
        self.loss = loss
        for job, row in self.rows.items():
            if row.status == "ok" and not row.passes:
                self.rows[job] = row._replace(status="failed", note="not tried: a rank was lost")

    def warn_of_loss(self) -> None:
        if self.loss:
            warnings.warn(f"the run ended early: {self.loss}", stacklevel=1)

    def amend(self, job: Job, **columns: Any) -> None:
        """Set some columns of the job's row, and save the row."""
        self.rows[job] = self.rows[job]._replace(**columns)
        if self.file:
            self.file.save(self.rows[job])

    def flag_suspects(self) -> None:
        """Apply the plausibility rules to all the rows so far, and save the rows that change."""
        flagged = zip(self.rows, plausibility.flag_suspects(list(self.rows.values())), strict=True)
        changed = {job: row for job, row in flagged if row is not self.rows[job]}
        self.rows |= changed
        if self.file and changed:
            self.file.save(*changed.values())

    def _with_samples(self, job: Job, row: Row, samples: list[float]) -> Row:
        """Return the row with its statistics updated for one more pass."""
        self.samples[job] += samples
        medians = [*row.pass_medians, median(samples)]
        # The samples from before a resume are gone. The larger of the two p95s bounds that of all samples.
        earlier_tail = self._earlier[job].p95_s if job in self._earlier else None
        return merge.with_passes(row, medians)._replace(
            min_s=min(row.min_s or np.inf, *samples),
            p95_s=max(float(np.quantile(self.samples[job], 0.95)), earlier_tail or 0, median(medians)),
            samples=(row.samples or 0) + len(samples),
        )
