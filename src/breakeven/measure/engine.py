"""Runs jobs: several passes, each with fresh workers in shuffled order, one worker at a time."""

import contextlib
import math
import os
import random
import shutil
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from breakeven import host
from breakeven.cases import Case, format_shape
from breakeven.measure import session, store
from breakeven.measure.discovery import thread_environment
from breakeven.measure.job import Job
from breakeven.measure.ledger import Ledger
from breakeven.measure.process import Worker, WorkerDied, WorkerTimedOut
from breakeven.measure.sampling import Budget
from breakeven.measure.session import Measurement
from breakeven.report.units import format_bytes
from breakeven.results import timeline
from breakeven.results.row import Row, grouped
from breakeven.results.timeline import Span

T = TypeVar("T")

# Told before each step: what it is, how many are done, how many are left.
Progress = Callable[[str, int, int], None]

COMPILE_CACHES = (
    "CUDA_CACHE_PATH",
    "CUPY_CACHE_DIR",
    "JAX_COMPILATION_CACHE_DIR",
    "NUMBA_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
)
BUDGETS = {
    "quick": Budget(stretch_s=0.002, sampling_s=0.006),
    "full": Budget(stretch_s=0.003, sampling_s=0.015),
}
# An idle accelerator takes tens of milliseconds to raise its clock.
ACCELERATOR_STRETCH_S = 0.02
# torch.compile's first use of an empty cache builds its headers, which takes most of a minute on two cores.
COMPILER_START_S = 120
# Launches of one request. More would be a file that no viewer opens.
MOST_TRACED = 10_000
# Per element of a case: a float64 original or reference, and a few copies in the dtype.
HOST_BYTES, HOST_COPIES, DEVICE_COPIES = 8, 3, 2


def _size(job: Job) -> tuple[int, int]:
    return job.workload.flops(job.case.shape), job.workload.elements_moved(job.case.shape)


def _memory_shortage(job: Job, available: int) -> str | None:
    shape, itemsize = job.case.shape, job.case.dtype.itemsize
    elements = job.workload.elements_in(shape) + job.workload.elements_out(shape)
    needs = {"host": (elements * (HOST_BYTES + HOST_COPIES * itemsize), available)}
    if job.target.is_accelerator and job.device.memory_bytes:
        needs["device"] = elements * DEVICE_COPIES * itemsize, job.device.memory_bytes
    for place, (need, have) in needs.items():
        if need > have:
            return f"needs about {format_bytes(need)} of {place} memory, and there is {format_bytes(have)}"
    return None


def _environment(job: Job) -> dict[str, str]:
    return job.target.driver.environment_for(job.case.dtype) | thread_environment(job.threads)


def _start(worker: Worker, first: Job) -> None:
    if first.cpus:  # before any library starts its threads
        worker.call(os.sched_setaffinity, 0, first.cpus)
    worker.call(session.start, first)


def batches(jobs: Iterable[Job], shuffler: random.Random) -> list[list[Job]]:
    """The jobs of one pass, a list for each worker. Only a worker's first job can be cold."""
    groups: dict[object, list[Job]] = defaultdict(list)
    for job in jobs:
        groups[job.target, job.cores, *_environment(job).items()].append(job)
    result = []
    for group in groups.values():
        turn = {name: shuffler.random() for name in sorted({job.case.workload for job in group})}
        # Small sizes first, so that a size over the time limit spares the larger ones.
        group.sort(key=lambda job: (turn[job.case.workload], job.case.dtype.name, _size(job), job.case.shape))
        lists = [[job] for job in group if job.scope == "cold"] or [[]]
        lists[-1] += [job for job in group if job.scope != "cold"]
        result += lists
    shuffler.shuffle(result)
    return result


class Engine:
    def __init__(self, ledger: Ledger, progress: Progress, folder: Path, descriptor: int) -> None:
        self.ledger, self.progress, self.folder, self.descriptor = ledger, progress, folder, descriptor
        self.options = ledger.options
        self.fixtures: dict[Case, store.Fixture] = {}
        self.done = 0

    def run(self) -> None:
        available = host.available_bytes()
        for job in self._due(self.options.passes):
            if job.obstacle:
                self._give_up([job], "unsupported", job.obstacle)
            elif shortage := _memory_shortage(job, available):
                self._give_up([job], "out_of_memory", shortage)
        self._prepare(self._due(self.options.passes))
        for number in range(1, self.options.passes + 1):
            for batch in batches(self._due(number), random.Random()):
                while batch := [job for job in batch if self.ledger.is_due(job, number)]:
                    batch = self._use_worker(batch, number)
                self.ledger.flag()

    def _due(self, number: int) -> list[Job]:
        return [job for job in self.ledger.rows if self.ledger.is_due(job, number)]

    def _announce(self, step: str) -> None:
        self.progress(step, self.done, self.ledger.measurements_left)

    def _give_up(self, jobs: Iterable[Job], status: str, note: str) -> None:
        for job in jobs:
            if self.ledger.is_due(job, self.options.passes):  # a finished row may be here to be traced
                self.ledger.record(job, Measurement(status, [note]))

    def _prepare(self, wanted: Iterable[Job]) -> None:
        by_size = sorted(wanted, key=lambda job: math.prod(job.workload.inputs(job.case.shape)[0]))
        waiting = grouped((job for job in by_size if job.case not in self.fixtures), lambda job: job.case)
        while waiting:
            with Worker(thread_environment(None), [self.descriptor]) as worker:
                while waiting:
                    case, jobs = waiting.popitem()
                    self._announce("making inputs and FP64 references")
                    try:
                        outcome = worker.call(store.prepare, self.descriptor, case)
                    except WorkerDied as error:
                        self._give_up(jobs, "failed", f"while making the inputs and reference, {error}")
                        break
                    if isinstance(outcome, store.Fixture):
                        self.fixtures[case] = outcome
                    else:
                        self._give_up(jobs, *outcome)

    def _point_caches(self, cold: bool) -> Path:
        """The workers' compile caches: empty for a cold job, otherwise those that this run has filled."""
        link, empty, shared = self.folder / "cache", self.folder / "empty", self.folder / "shared"
        shutil.rmtree(empty, ignore_errors=True)
        for name in COMPILE_CACHES:
            ((empty if cold else shared) / name).mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(empty if cold else shared)
        return link

    def _worker(self, first: Job) -> Worker:
        caches = self._point_caches(cold=first.scope == "cold")
        environment = _environment(first) | {name: str(caches / name) for name in COMPILE_CACHES}
        environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        return Worker(environment, [self.descriptor])

    def _use_worker(self, batch: Sequence[Job], number: int) -> list[Job]:
        """Measure until the batch is done or the worker is unfit. Returns the jobs that are left."""
        first = batch[0]
        self._announce(f"pass {number}/{self.options.passes}: starting {first.target}")
        with self._worker(first) as worker:
            try:
                _start(worker, first)
            except WorkerDied as error:
                self._give_up(batch, "failed", f"{first.target.library} did not start: {error}")
                return []
            for position, job in enumerate(batch, start=1):
                self._announce(f"pass {number}/{self.options.passes}: {job.target} {job.case}")
                measurement = self._measure(worker, job)
                self.ledger.record(job, measurement)
                self.done += 1
                if job.scope == "cold":
                    self._point_caches(cold=False)
                if measurement.status == "timeout":
                    self._spare_larger(job)
                # Its device may be in an error state, or its inputs overwritten.
                if measurement.status not in ("ok", "unsupported"):
                    return list(batch[position:])
        return []

    def _ask(self, worker: Worker, task: Callable[[Job, store.Fixture, Budget], T], job: Job) -> T:
        budget = BUDGETS[self.options.suite]
        if job.target.is_accelerator:
            budget = replace(budget, stretch_s=ACCELERATOR_STRETCH_S)
        elif job in self.ledger.rows:
            budget = replace(budget, known_s=self.ledger.rows[job].min_s or 0.0)
        limit = self.options.time_limit + COMPILER_START_S * (job.impl == "compiled")
        return worker.call(task, job, self.fixtures[job.case], budget, limit=limit)

    def _measure(self, worker: Worker, job: Job) -> Measurement:
        try:
            return self._ask(worker, session.measure, job)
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
            and all(ours >= theirs for ours, theirs in zip(_size(job), _size(slow), strict=True))
        ]
        self._give_up(larger, "timeout", f"not tried: {format_shape(slow.case.shape)} passed the time limit")

    def _traceable(self) -> dict[Job, Row]:
        """One request for each case and contender that has a valid row, with the row nearest to it."""
        valid = [
            (job, row) for job, row in self.ledger.rows.items() if row.can_win and job.repeat <= MOST_TRACED
        ]
        valid.sort(key=lambda pair: ("cold", "kernel", "resident", "request").index(pair[0].scope))
        return {replace(job, scope="request"): row for job, row in valid}

    def trace(self) -> dict[Row, list[Span]]:
        """In workers of their own, once all the timing is over."""
        rows, traces = self._traceable(), {}
        self._prepare(job for job, row in self.ledger.rows.items() if row.can_win)
        for batch in batches((job for job in rows if job.case in self.fixtures), random.Random()):
            with self._worker(batch[0]) as worker, contextlib.suppress(WorkerDied):
                _start(worker, batch[0])
                for job in batch:
                    self._announce(f"tracing {job.target} {job.case}")
                    traces[rows[job]] = self._ask(worker, session.trace, job)
                worker.finish()
        for row in rows.values():
            if isinstance(reason := traces.get(row, "its worker ended early"), str):
                warnings.warn(f"{row.label} is not in the trace: {reason}", stacklevel=1)
        return {row: spans for row, spans in traces.items() if not isinstance(spans, str)}


def execute(ledger: Ledger, progress: Progress, trace: Path | None = None) -> None:
    """Measure all that the ledger still lacks."""
    with tempfile.TemporaryDirectory(prefix="breakeven-") as folder, tempfile.TemporaryFile() as arrays:
        engine = Engine(ledger, progress, Path(folder), arrays.fileno())
        engine.run()
        if trace:
            timeline.write(engine.trace(), trace)
