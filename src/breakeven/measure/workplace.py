"""What the workers of one run share: the inputs and references, the compile caches, and their budgets."""

import contextlib
import math
import os
import random
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from breakeven.cases import Case
from breakeven.measure import session, store
from breakeven.measure.discovery import thread_environment
from breakeven.measure.job import Job
from breakeven.measure.ledger import Ledger
from breakeven.measure.process import Worker, WorkerDied
from breakeven.measure.sampling import Budget
from breakeven.measure.session import Measurement
from breakeven.results.row import grouped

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
# torch.compile's first use of an empty cache builds its headers, which takes half a minute on two cores.
COMPILER_START_S = 120


def _environment(job: Job) -> dict[str, str]:
    return job.target.driver.environment_for(job.case.dtype) | thread_environment(job.threads)


def batches(jobs: Iterable[Job], shuffler: random.Random) -> list[list[Job]]:
    """The jobs of one pass, a list for each worker. Only a worker's first job can be cold."""
    groups = grouped(jobs, lambda job: (job.target, job.cores, *_environment(job).items()))
    result = []
    for group in groups.values():
        turn = {name: shuffler.random() for name in sorted({job.case.workload for job in group})}
        # Small sizes first, so that a size over the time limit spares the larger ones.
        group.sort(key=lambda job: (turn[job.case.workload], job.case.dtype.name, job.size, job.case.shape))
        lists = [[job] for job in group if job.scope == "cold"] or [[]]
        lists[-1] += [job for job in group if job.scope != "cold"]
        result += lists
    shuffler.shuffle(result)
    return result


class Workplace:
    def __init__(self, ledger: Ledger, progress: Progress, folder: Path, descriptor: int) -> None:
        self.ledger, self.progress, self.folder, self.descriptor = ledger, progress, folder, descriptor
        self.options = ledger.options
        self.fixtures: dict[Case, store.Fixture] = {}
        self.done = 0

    def announce(self, step: str) -> None:
        self.progress(step, self.done, self.ledger.measurements_left)

    def give_up(self, jobs: Iterable[Job], status: str, note: str) -> None:
        for job in jobs:
            # One that is finished may be here again, to be traced or weighed.
            if job in self.ledger.rows and self.ledger.is_due(job, self.options.passes):
                self.ledger.record(job, Measurement(status, [note]))

    def prepare(self, wanted: Iterable[Job]) -> None:
        by_size = sorted(wanted, key=lambda job: math.prod(job.workload.inputs(job.case.shape)[0]))
        waiting = grouped((job for job in by_size if job.case not in self.fixtures), lambda job: job.case)
        while waiting:
            with Worker(thread_environment(None), [self.descriptor]) as worker:
                while waiting:
                    case, jobs = waiting.popitem()
                    self.announce("making inputs and FP64 references")
                    try:
                        outcome = worker.call(store.prepare, self.descriptor, case)
                    except WorkerDied as error:
                        self.give_up(jobs, "failed", f"while making the inputs and reference, {error}")
                        break
                    if isinstance(outcome, store.Fixture):
                        self.fixtures[case] = outcome
                    else:
                        self.give_up(jobs, *outcome)

    def point_caches(self, cold: bool) -> Path:
        """The workers' compile caches: empty for a cold job, otherwise those that this run has filled."""
        link, empty, shared = self.folder / "cache", self.folder / "empty", self.folder / "shared"
        shutil.rmtree(empty, ignore_errors=True)
        for name in COMPILE_CACHES:
            ((empty if cold else shared) / name).mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(empty if cold else shared)
        return link

    def worker(self, first: Job, settings: dict[str, str] | None = None) -> Worker:
        caches = self.point_caches(cold=first.scope == "cold")
        environment = _environment(first) | {name: str(caches / name) for name in COMPILE_CACHES}
        environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        return Worker(environment | (settings or {}), [self.descriptor])

    def start(self, worker: Worker, first: Job) -> None:
        if first.cpus:  # before any library starts its threads
            worker.call(os.sched_setaffinity, 0, first.cpus)
        worker.call(session.start, first)

    def ask(self, worker: Worker, task: Callable[[Job, store.Fixture, Budget], T], job: Job) -> T:
        budget = BUDGETS[self.options.suite]
        if job.target.is_accelerator:
            budget = replace(budget, stretch_s=ACCELERATOR_STRETCH_S)
        elif job in self.ledger.rows:
            budget = replace(budget, known_s=self.ledger.rows[job].min_s or 0.0)
        limit = self.options.time_limit + COMPILER_START_S * (job.impl == "compiled")
        return worker.call(task, job, self.fixtures[job.case], budget, limit=limit)

    def ask_untimed(
        self,
        step: str,
        task: Callable[[Job, store.Fixture, Budget], T],
        jobs: Sequence[Job],
        settings: dict[str, str] | None = None,
    ) -> dict[Job, T]:
        """In workers that time nothing. One that dies leaves its remaining jobs without an answer."""
        self.prepare(jobs)
        answers = {}
        for batch in batches((job for job in jobs if job.case in self.fixtures), random.Random()):
            with self.worker(batch[0], settings) as worker, contextlib.suppress(WorkerDied):
                self.start(worker, batch[0])
                for job in batch:
                    self.announce(f"{step} {job.target} {job.case}")
                    answers[job] = self.ask(worker, task, job)
                worker.finish()
        return answers
