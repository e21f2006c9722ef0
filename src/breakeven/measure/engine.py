"""Measure jobs in several passes, each with fresh workers that run one at a time in shuffled order."""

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

# These make glibc give freed memory back at once. Otherwise a call could reuse pages that are not counted.
NO_MALLOC_REUSE = {"MALLOC_MMAP_THRESHOLD_": "16384", "MALLOC_TRIM_THRESHOLD_": "0", "MALLOC_TOP_PAD_": "0"}

# A request with more launches than this would make a trace file that no viewer can open.
MAX_TRACED_LAUNCHES = 10_000
# A trace is labelled with the valid row whose scope is most like a request, which is the latest in this list.
SCOPES_BY_PREFERENCE = ("cold", "kernel", "resident", "request")


class Engine(Runner):
    """The engine takes a run through its stages, and gives each outcome to the recorder."""

    def run(self, rendezvous: Rendezvous | None = None) -> None:
        """Prepare the inputs, time single-worker jobs, measure memory and energy, then time collectives."""
        for job in self.recorder.rows:
            if job.skip_reason:
                self.give_up([job], "unsupported", job.skip_reason)
            elif not job.is_distributed and (shortage := job.memory_shortage(self.host_bytes)):
                self.give_up([job], "out_of_memory", shortage)
        self.prepare(self._due(self.options.passes))
        for pass_number in range(1, self.options.passes + 1):
            for batch in batches(self._due(pass_number), random.Random()):
                while batch := [job for job in batch if self.recorder.is_due(job, pass_number)]:
                    batch = self._run_batch(batch, pass_number)
                self.recorder.flag_suspects()
        self._measure_peak_memory()
        if self.options.energy:
            self._measure_energy()
        collectives = [job for job in self.recorder.rows if isinstance(job, CollectiveJob)]
        CollectiveRunner(self, None).run([job for job in collectives if job.backend.holds_every_rank])
        if rendezvous:
            rendezvous.gather(None)  # a node that is still measuring would be disturbed
        CollectiveRunner(self, rendezvous).run(collectives)

    def _valid_rows(self, *scopes: str) -> dict[Job, Row]:
        """Return the rows in these scopes that can win, apart from those of collectives."""
        rows = {job: row for job, row in self.recorder.rows.items() if not job.is_distributed}
        return {job: row for job, row in rows.items() if row.can_win and job.scope in scopes}

    def _measure_energy(self) -> None:
        """Add energy to the valid rows that lack it, and warn of each target where that fails."""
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
        peaks = self.ask_untimed("measuring memory", WorkerState.measure_peak_memory, jobs, NO_MALLOC_REUSE)
        for job, peak in peaks.items():
            self.recorder.amend(job, peak_bytes=None if isinstance(peak, Failure) else peak)

    def _due(self, pass_number: int) -> list[Job]:
        """Return the single-worker jobs that have yet to take this pass."""
        jobs = (job for job in self.recorder.rows if not job.is_distributed)
        return [job for job in jobs if self.recorder.is_due(job, pass_number)]

    def _run_batch(self, batch: Sequence[Job], pass_number: int) -> list[Job]:
        """Measure the batch in one worker until that becomes unreliable, and return the jobs left over."""
        first = batch[0]
        self.announce(f"pass {pass_number}/{self.options.passes}: starting {first.target}")
        with self.worker(first) as worker:
            try:
                self.start(worker, batch)
            except WorkerDied as error:
                self.give_up(batch, "failed", f"{first.target.library} did not start: {error}")
                return []
            for position, job in enumerate(batch, start=1):
                self.announce(f"pass {pass_number}/{self.options.passes}: {job.target} {job.case}")
                measurement = self._measure(worker, job)
                self.recorder.record(job, measurement)
                self.done += 1
                if job.scope == "cold":
                    self.point_caches(cold=False)
                if measurement.status == "timeout":
                    self._skip_larger(job)
                # After a fault, the worker's device may be in an error state, or its inputs overwritten.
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

    def _skip_larger(self, slow: Job) -> None:
        """Give up the untried jobs that are like one that timed out, and at least as large."""

        def all_but_size(job: Job) -> object:
            return job.case.workload, job.case.dtype, job.target, job.scope, job.impl, job.repeat, job.params

        larger = [
            job
            for job in self._due(1)
            if all_but_size(job) == all_but_size(slow)
            and all(ours >= theirs for ours, theirs in zip(job.size, slow.size, strict=True))
        ]
        self.give_up(larger, "timeout", f"not tried: {format_shape(slow.case.shape)} passed the time limit")

    def collect_traces(self) -> dict[Row, list[Span]]:
        """Trace one request for each case, target and implementation that has a valid row."""
        valid = self._valid_rows(*SCOPES_BY_PREFERENCE)
        ordered = sorted(valid, key=lambda job: SCOPES_BY_PREFERENCE.index(job.scope))
        rows = {replace(job, scope="request"): valid[job] for job in ordered}
        refusal = Failure(f"it has more than {MAX_TRACED_LAUNCHES} launches")
        too_long = {job: refusal for job in rows if job.repeat > MAX_TRACED_LAUNCHES}
        traceable = [job for job in rows if job not in too_long]
        outcomes = too_long | self.ask_untimed("tracing", WorkerState.trace, traceable)
        for job, outcome in outcomes.items():
            if isinstance(outcome, Failure):
                warnings.warn(f"{rows[job].description} is not in the trace: {outcome.reason}", stacklevel=1)
        return {rows[job]: spans for job, spans in outcomes.items() if not isinstance(spans, Failure)}
