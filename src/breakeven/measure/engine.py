"""Runs jobs: several passes, each with fresh workers in shuffled order, one worker at a time."""

import functools
import math
import random
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

from breakeven.core import host
from breakeven.core.cases import format_shape
from breakeven.core.errors import RankLost
from breakeven.core.process import Worker, WorkerDied, WorkerTimedOut
from breakeven.core.units import format_bytes
from breakeven.measure.distributed.collectives import CollectiveRunner
from breakeven.measure.distributed.rendezvous import Rendezvous
from breakeven.measure.job import Job
from breakeven.measure.recorder import ResultRecorder
from breakeven.measure.runner import Progress, Runner, batches
from breakeven.measure.traces import collect_traces
from breakeven.measure.worker import energy, state
from breakeven.measure.worker.state import Measurement
from breakeven.results import trace_file

# Per element of a case: a float64 original or reference, and a few copies in the dtype.
HOST_BYTES, HOST_COPIES, DEVICE_COPIES = 8, 3, 2
# glibc then gives freed memory back at once. Otherwise a call would reuse its pages, unseen.
KEEPING_NOTHING = {"MALLOC_MMAP_THRESHOLD_": "16384", "MALLOC_TRIM_THRESHOLD_": "0", "MALLOC_TOP_PAD_": "0"}


def _memory_shortage(job: Job, available: int) -> str | None:
    shape, itemsize = job.case.shape, job.case.dtype.itemsize
    elements = job.workload.elements_in(shape) + job.workload.elements_out(shape)
    # An operation that overwrites its input needs one for each launch.
    is_in_place = job.workload.collective and job.workload.collective.is_in_place
    spare = math.prod(shape) * job.repeat * itemsize if is_in_place else 0
    on_host = elements * (HOST_BYTES + HOST_COPIES * itemsize) + spare * (not job.target.is_accelerator)
    needs = {"host": (max(1, len(job.members)) * on_host, available)}
    if job.target.is_accelerator and job.device.memory_bytes:
        needs["device"] = elements * DEVICE_COPIES * itemsize + spare, job.device.memory_bytes
    for place, (need, have) in needs.items():
        if need > have:
            return f"needs about {format_bytes(need)} of {place} memory, and there is {format_bytes(have)}"
    return None


class Engine(Runner):
    def run(self, rendezvous: Rendezvous | None = None) -> None:
        shortage = functools.partial(_memory_shortage, available=host.available_bytes())
        for job in self.recorder.rows:
            if job.skip_reason:
                self.give_up([job], "unsupported", job.skip_reason)
            elif not job.members and (lack := shortage(job)):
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
        together = [job for job in self.recorder.rows if job.members]
        CollectiveRunner(self, None, shortage).run(
            [job for job in together if job.target.driver.holds_every_rank]
        )
        if rendezvous:
            rendezvous.gather(None)  # a node that is still measuring would be disturbed
        CollectiveRunner(self, rendezvous, shortage).run(together)

    def _meter(self) -> None:
        wanted = [
            job
            for job, row in self.recorder.rows.items()
            if job.scope in energy.SCOPES and row.can_win and not (job.members or row.joules_per_op)
        ]
        jobs = [job for job in wanted if not job.device.no_energy_reason]
        answers = self.ask_untimed("metering", state.meter, jobs, allowance_s=energy.ALLOWANCE_S)
        causes = {}
        for job in wanted:
            found = job.device.no_energy_reason or answers.get(job, "its worker ended early")
            if isinstance(found, str):
                causes[str(job.target)] = found
            else:
                self.recorder.amend(
                    job, **found.columns((self.recorder.rows[job].median_s or 0) / job.repeat)
                )
        for target, cause in causes.items():
            warnings.warn(f"energy is missing from rows of {target}: {cause}", stacklevel=1)

    def _measure_peak_memory(self) -> None:
        jobs = [
            job
            for job, row in self.recorder.rows.items()
            if job.workload.measures_peak_memory
            and job.scope == "resident"
            and row.can_win
            and row.peak_bytes is None
        ]
        for job, peak in self.ask_untimed(
            "weighing", state.measure_peak_memory, jobs, KEEPING_NOTHING
        ).items():
            self.recorder.amend(job, peak_bytes=peak)

    def _due(self, number: int) -> list[Job]:
        """Of the jobs that take one worker."""
        return [job for job in self.recorder.rows if not job.members and self.recorder.is_due(job, number)]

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
            return self.ask(worker, state.measure, job)
        except WorkerTimedOut as error:
            return Measurement("timeout", [f"{error} (raise it with --time-limit)"])
        except WorkerDied as error:
            return Measurement("failed", [str(error)])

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


def execute(
    recorder: ResultRecorder,
    progress: Progress,
    trace: Path | None = None,
    rendezvous: Rendezvous | None = None,
) -> None:
    """Measure all that the ledger still lacks."""
    with tempfile.TemporaryDirectory(prefix="breakeven-") as folder, tempfile.TemporaryFile() as arrays:
        engine = Engine(recorder, progress, Path(folder), arrays.fileno())
        try:
            engine.run(rendezvous)
        except RankLost:
            recorder.abandon()
            raise
        if trace:
            trace_file.write(collect_traces(engine), trace)
