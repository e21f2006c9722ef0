"""Runs jobs: several passes, each with fresh workers in shuffled order, one worker at a time."""

import random
import warnings
from collections.abc import Sequence
from dataclasses import replace

from breakeven.core.cases import format_shape
from breakeven.core.process import Worker, WorkerDied, WorkerTimedOut
from breakeven.measure.distributed.collectives import CollectiveRunner
from breakeven.measure.distributed.jobs import CollectiveJob
from breakeven.measure.distributed.rendezvous import Rendezvous
from breakeven.measure.job import Job
from breakeven.measure.runner import Runner, batches
from breakeven.measure.worker import energy
from breakeven.measure.worker.state import Failure, Measurement, WorkerState
from breakeven.results.row import Row
from breakeven.results.trace_file import Span

# glibc then gives freed memory back at once. Otherwise a call would reuse its pages, unseen.
KEEPING_NOTHING = {"MALLOC_MMAP_THRESHOLD_": "16384", "MALLOC_TRIM_THRESHOLD_": "0", "MALLOC_TOP_PAD_": "0"}

# Of one request. More would be a file that no viewer opens.
MAX_LAUNCHES = 10_000
LEAST_LIKE_A_REQUEST_FIRST = ("cold", "kernel", "resident", "request")


class Engine(Runner):
    def run(self, rendezvous: Rendezvous | None = None) -> None:
        for job in self.recorder.rows:
            if job.skip_reason:
                self.give_up([job], "unsupported", job.skip_reason)
            elif not job.is_distributed and (lack := job.memory_shortage(self.host_bytes)):
                self.give_up([job], "out_of_memory", lack)
        self.prepare(self._due(self.options.passes))
        for number in range(1, self.options.passes + 1):
            for batch in batches(self._due(number), random.Random()):
                while batch := [job for job in batch if self.recorder.is_due(job, number)]:
                    batch = self._use_worker(batch, number)
                self.recorder.flag()
        self._measure_peak_memory()
        if self.options.energy:
            self._meter()
        together = [job for job in self.recorder.rows if isinstance(job, CollectiveJob)]
        CollectiveRunner(self, None).run([job for job in together if job.backend.holds_every_rank])
        if rendezvous:
            rendezvous.gather(None)  # a node that is still measuring would be disturbed
        CollectiveRunner(self, rendezvous).run(together)

    def _valid_rows(self, *scopes: str) -> dict[Job, Row]:
        rows = self.recorder.rows.items()
        return {
            job: row for job, row in rows if row.can_win and job.scope in scopes and not job.is_distributed
        }

    def _meter(self) -> None:
        rows = {job: row for job, row in self._valid_rows(*energy.SCOPES).items() if not row.joules_per_op}
        causes = {job.target: job.device.no_energy_reason for job in rows if job.device.no_energy_reason}
        jobs = [job for job in rows if job.target not in causes]
        powers = self.ask_untimed("metering", WorkerState.measure_power, jobs, allowance_s=energy.ALLOWANCE_S)
        for job, power in powers.items():
            if isinstance(power, Failure):
                causes[job.target] = power.reason
            else:
                self.recorder.amend(job, **power.columns((rows[job].median_s or 0) / job.repeat))
        for target, cause in causes.items():
            warnings.warn(f"energy is missing from rows of {target}: {cause}", stacklevel=1)

    def _measure_peak_memory(self) -> None:
        rows = self._valid_rows("resident").items()
        jobs = [job for job, row in rows if job.runnable.measures_peak_memory and row.peak_bytes is None]
        peaks = self.ask_untimed("measuring memory", WorkerState.measure_peak_memory, jobs, KEEPING_NOTHING)
        for job, peak in peaks.items():
            self.recorder.amend(job, peak_bytes=None if isinstance(peak, Failure) else peak)

    def _due(self, number: int) -> list[Job]:
        """Of the jobs that take one worker."""
        return [
            job for job in self.recorder.rows if not job.is_distributed and self.recorder.is_due(job, number)
        ]

    def _use_worker(self, batch: Sequence[Job], number: int) -> list[Job]:
        """Measure until the batch is done or the worker is unfit. Returns the jobs that are left."""
        first = batch[0]
        self.announce(f"pass {number}/{self.options.passes}: starting {first.target}")
        with self.worker(first) as worker:
            try:
                self.start(worker, batch)
            except WorkerDied as error:
                self.give_up(batch, "failed", f"{first.target.library} did not start: {error}")
                return []
            for position, job in enumerate(batch, start=1):
                self.announce(f"pass {number}/{self.options.passes}: {job.target} {job.case}")
                measurement = self._measure(worker, job)
                self.recorder.record(job, measurement)
                self.done += 1
                if job.scope == "cold":
                    self.point_caches(cold=False)
                if measurement.status == "timeout":
                    self._spare_larger(job)
                # Its device may be in an error state, or its inputs overwritten.
                if measurement.status not in ("ok", "unsupported"):
                    return list(batch[position:])
        return []

    def _measure(self, worker: Worker, job: Job) -> Measurement:
        try:
            answer = self.ask(worker, WorkerState.measure, job)
        except WorkerTimedOut as error:
            return Measurement("timeout", [f"{error} (raise it with --time-limit)"])
        except WorkerDied as error:
            return Measurement("failed", [str(error)])
        return Measurement("failed", [answer.reason]) if isinstance(answer, Failure) else answer

    def _spare_larger(self, slow: Job) -> None:
        def alike(job: Job) -> object:
            return job.case.workload, job.case.dtype, job.target, job.scope, job.impl, job.repeat, job.params

        larger = [
            job
            for job in self._due(1)
            if alike(job) == alike(slow)
            and all(ours >= theirs for ours, theirs in zip(job.size, slow.size, strict=True))
        ]
        self.give_up(larger, "timeout", f"not tried: {format_shape(slow.case.shape)} passed the time limit")

    def collect_traces(self) -> dict[Row, list[Span]]:
        """One request for each case and contender that has a valid row."""
        valid = {
            job: row for job, row in self.recorder.rows.items() if row.can_win and not job.is_distributed
        }
        ordered = sorted(valid, key=lambda job: LEAST_LIKE_A_REQUEST_FIRST.index(job.scope))
        rows = {replace(job, scope="request"): valid[job] for job in ordered}
        too_long = {
            job: Failure(f"it has more than {MAX_LAUNCHES} launches")
            for job in rows
            if job.repeat > MAX_LAUNCHES
        }
        outcomes = too_long | self.ask_untimed(
            "tracing", WorkerState.trace, [x for x in rows if x not in too_long]
        )
        for job, outcome in outcomes.items():
            if isinstance(outcome, Failure):
                warnings.warn(f"{rows[job].description} is not in the trace: {outcome.reason}", stacklevel=1)
        return {rows[job]: spans for job, spans in outcomes.items() if not isinstance(spans, Failure)}
