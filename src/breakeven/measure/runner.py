"""Start the workers of a run, and give them their inputs, references, compile caches and time budgets."""

import contextlib
import operator
import os
import random
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from breakeven import workloads
from breakeven.backends import registry
from breakeven.core import host
from breakeven.core.cases import Case
from breakeven.core.process import START_LIMIT_S, Worker, WorkerDied, WorkerTimedOut
from breakeven.measure.discovery import thread_environment
from breakeven.measure.job import Job
from breakeven.measure.recorder import ResultRecorder
from breakeven.measure.worker import preparing, state
from breakeven.measure.worker.sampling import SamplingBudget
from breakeven.measure.worker.state import Failure, Measurement, WorkerState
from breakeven.results.row import grouped
from breakeven.workloads import store

T = TypeVar("T")

# This is called before each step, with its description and the numbers of measurements done and left.
Progress = Callable[[str, int, int], None]
Task = Callable[[WorkerState, Job, store.CaseData, SamplingBudget], T]

COMPILE_CACHES = {name for spec in registry.specs() for name in spec.compile_caches}
BUDGETS = {
    "quick": SamplingBudget(stretch_s=0.002, sampling_s=0.006),
    "full": SamplingBudget(stretch_s=0.003, sampling_s=0.015),
}
# An idle accelerator takes tens of milliseconds to raise its clock.
ACCELERATOR_STRETCH_S = 0.02
# On a virtual machine, up to eight calls in a row have been seen to stall on fresh pages.
STALL_ALLOWANCE_S = 1.0
# torch.compile's first use of an empty cache builds its headers, which takes half a minute on two cores.
COMPILER_START_S = 120
COUNTER_START_S = 10  # the time to import a library that counts FLOPs


def _environment(job: Job) -> dict[str, str]:
    return job.backend.environment_for(job.case.dtype) | thread_environment(job.threads)


def _is_as_large(case: Case, other: Case) -> bool:
    return case.workload == other.workload and all(map(operator.ge, case.shape, other.shape))


def _send_user_workloads(worker: Worker, jobs: Iterable[Job]) -> None:
    """Register the jobs' user workloads in the worker, which knows only the installed ones."""
    for workload in {job.workload for job in jobs}:
        if workload.name not in workloads.installed():
            worker.call(workloads.adopt, workload)


def batches(jobs: Iterable[Job], shuffler: random.Random) -> list[list[Job]]:
    """Split the jobs of one pass into a list per worker. Only a worker's first job can be `cold`."""
    groups = grouped(jobs, lambda job: (job.target, job.cores, *_environment(job).items()))
    result = []
    for group in groups.values():
        order = {name: shuffler.random() for name in sorted({job.case.workload for job in group})}
        # Small sizes come first, so that once one passes the time limit the larger ones can be skipped.
        group.sort(key=lambda job: (order[job.case.workload], job.case.dtype.name, job.size, job.case.shape))
        lists = [[job] for job in group if job.scope == "cold"] or [[]]
        lists[-1] += [job for job in group if job.scope != "cold"]
        result += lists
    shuffler.shuffle(result)
    return result


class Runner:
    """The runner prepares each case's data, starts workers and sends them tasks.

    `folder` holds the compile caches. `descriptor` is the open file of inputs and references, which every
    worker inherits.
    """

    def __init__(self, recorder: ResultRecorder, progress: Progress, folder: Path, descriptor: int) -> None:
        self.recorder, self.progress, self.folder, self.descriptor = recorder, progress, folder, descriptor
        self.options = recorder.options
        self.case_data: dict[Case, store.CaseData] = {}
        self.done, self.host_bytes = 0, host.available_bytes()
        self._uncountable: set[str] = set()  # the workloads whose FLOP count has killed a worker or timed out

    def announce(self, step: str) -> None:
        self.progress(step, self.done, self.recorder.measurements_left)

    def give_up(self, jobs: Iterable[Job], status: str, note: str) -> None:
        """Record the status and note for those of the jobs that are not finished."""
        for job in jobs:
            # A finished job may be prepared again, for a trace or to measure its memory or energy.
            if job in self.recorder.rows and self.recorder.is_due(job, self.options.passes):
                self.recorder.record(job, Measurement(status, [note]))

    def prepare(self, wanted: Iterable[Job]) -> None:
        """Make the inputs and FP64 reference of each case that lacks them. A worker that dies is replaced."""
        jobs = [job for job in wanted if job.case not in self.case_data]
        jobs.sort(key=lambda job: job.runnable.preparation_order(job.case.shape), reverse=True)
        waiting = grouped(jobs, lambda job: job.case)  # cases are popped from the end
        while waiting:
            # jax may count FLOPs in this worker, and needs no accelerator for that.
            with Worker(thread_environment(None) | {"JAX_PLATFORMS": "cpu"}, [self.descriptor]) as worker:
                with contextlib.suppress(WorkerDied):  # the next call reports the death
                    _send_user_workloads(worker, jobs)
                while waiting and self._prepare_next(worker, waiting):
                    pass

    def _prepare_next(self, worker: Worker, waiting: dict[Case, list[Job]]) -> bool:
        """Prepare one waiting case, and return whether the worker can still be used."""
        case, jobs = waiting.popitem()
        self.announce("making inputs and FP64 references")
        limits = jobs[0].runnable.reference_time_limits
        limit = limits * self.options.time_limit if limits else START_LIMIT_S
        try:
            worker.call(preparing.load, case)
            outcome = worker.call(preparing.prepare, self.descriptor, case, limit=limit)
        except WorkerTimedOut as error:
            larger = [each for each in waiting if _is_as_large(each, case)]
            note = f"while making the inputs and reference, {error} (raise it with --time-limit)"
            self.give_up([*jobs, *(job for each in larger for job in waiting.pop(each))], "timeout", note)
            return False
        except WorkerDied as error:
            self.give_up(jobs, "failed", f"while making the inputs and reference, {error}")
            return False
        if isinstance(outcome, Measurement):
            self.give_up(jobs, outcome.status, *outcome.notes)
            return True
        self.case_data[case] = outcome
        return self._fill_counts(worker, case, outcome) if outcome.columns else True

    def _fill_counts(self, worker: Worker, case: Case, data: store.CaseData) -> bool:
        """Add the case's counts to its rows, and return whether the worker can still be used.

        If the user's code crashes or hangs the FLOP counter, the workload loses only its FLOP count.
        """
        self.recorder.describe(case, **data.columns)
        if case.workload not in self._uncountable:
            limit = self.options.time_limit + COUNTER_START_S
            try:
                flops = worker.call(preparing.count_flops, self.descriptor, case, limit=limit)
            except WorkerDied:
                self._uncountable.add(case.workload)
                return False
            self.recorder.describe(case, flops=flops)
        return True

    def point_caches(self, cold: bool) -> Path:
        """Point the link to the workers' compile caches at the right folder, and return the link.

        A `cold` job gets empty caches. Any other job gets those that this run has filled so far.
        """
        link, empty, shared = self.folder / "cache", self.folder / "empty", self.folder / "shared"
        if empty.exists():  # a cold job has filled it
            with contextlib.suppress(shutil.Error):
                shutil.copytree(empty, shared, dirs_exist_ok=True)
        shutil.rmtree(empty, ignore_errors=True)
        for name in COMPILE_CACHES:
            ((empty if cold else shared) / name).mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(empty if cold else shared)
        return link

    def worker(self, first: Job, settings: dict[str, str] | None = None) -> Worker:
        """Create a worker with the environment that a batch's first job needs, plus `settings`."""
        caches = self.point_caches(cold=first.scope == "cold")
        environment = _environment(first) | {name: str(caches / name) for name in COMPILE_CACHES}
        return Worker(environment | (settings or {}), [self.descriptor])

    def start(self, worker: Worker, batch: Sequence[Job]) -> None:
        """Pin the worker to its cores, send it the user's workloads, and have it start its library."""
        first = batch[0]
        if first.cpus:  # before any library starts its threads
            worker.call(os.sched_setaffinity, 0, first.cpus)
        _send_user_workloads(worker, batch)
        worker.call(state.start, first)

    def ask(self, worker: Worker, task: Task[T], job: Job, allowance_s: float = 0) -> T | Failure:
        """Have the worker call a method of its WorkerState for this job."""
        budget = BUDGETS[self.options.suite]
        if job.target.is_accelerator:
            budget = replace(budget, stretch_s=ACCELERATOR_STRETCH_S)
        elif job in self.recorder.rows:
            known_s = self.recorder.rows[job].min_s
            budget = replace(
                budget, known_s=known_s or 0.0, stall_allowance_s=0.0 if known_s else STALL_ALLOWANCE_S
            )
        limit = self.options.time_limit + allowance_s + (COMPILER_START_S if job.impl == "compiled" else 0)
        return worker.call(state.perform, task, job, self.case_data[job.case], budget, limit=limit)

    def ask_untimed(
        self,
        step: str,
        task: Task[T],
        jobs: Sequence[Job],
        settings: dict[str, str] | None = None,
        allowance_s: float = 0,
    ) -> dict[Job, T | Failure]:
        """Run the task for each job, in workers that time no row, and return the answers.

        If a worker dies, its remaining jobs get a Failure.
        """
        self.prepare(jobs)
        answers: dict[Job, T | Failure] = dict.fromkeys(jobs, Failure("its worker ended early"))
        for batch in batches((job for job in jobs if job.case in self.case_data), random.Random()):
            with self.worker(batch[0], settings) as worker, contextlib.suppress(WorkerDied):
                self.start(worker, batch)
                for job in batch:
                    self.announce(f"{step} {job.target} {job.case}")
                    answers[job] = self.ask(worker, task, job, allowance_s)
                worker.finish()
        return answers
