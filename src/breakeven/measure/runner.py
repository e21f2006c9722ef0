"""Hold what every stage of a run shares: its log, its scratch files, its progress and its deadline."""

import math
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from breakeven import workloads
from breakeven.core import host
from breakeven.core.errors import OutOfTime
from breakeven.core.process import START_LIMIT_S, Worker, WorkerTimedOut
from breakeven.measure.job import Job
from breakeven.measure.result_log import SAVE_INTERVAL_S, ResultLog
from breakeven.measure.worker.state import Measurement
from breakeven.measure.workspace import Workspace

T = TypeVar("T")

# This is called before each step, with its description and the numbers of measurements done and left.
Progress = Callable[[str, int, int], None]

# A budget keeps this much for starting Python and for ending, and this much per row for the summary.
ENDING_S, ENDING_S_PER_ROW = 0.6, 0.002


def adoptions(jobs: Iterable[Job]) -> list[tuple[Any, ...]]:
    """Return the calls that give a new worker the user's workloads. It knows only the installed ones."""
    users = [each for each in {job.workload for job in jobs} if each.name not in workloads.installed()]
    trees = {each.tree for each in users if each.tree}
    return [(tree.redirect_imports,) for tree in trees] + [(workloads.adopt, each) for each in users]


class Runner:
    """The runner waits for workers within the run's budget, and reports progress."""

    def __init__(self, log: ResultLog, progress: Progress, workspace: Workspace) -> None:
        self.log, self.progress = log, progress
        self.folder, self.descriptor, self.templates = workspace
        self.options, self.host_bytes = log.options, host.available_bytes()
        self.done = self.left = 0  # counts of measurements, each of which is one pass of one row
        ending_s = ENDING_S + ENDING_S_PER_ROW * len(log.rows)
        self.deadline = self.options.started + (self.options.budget or math.inf) - ending_s

    def announce(self, step: str) -> None:
        """Report the next step. Raise OutOfTime if the budget leaves no time for it."""
        self.require_time()
        self.progress(step, self.done, self.left)

    def count_measurement(self) -> None:
        self.done, self.left = self.done + 1, max(0, self.left - 1)

    def require_time(self, seconds: float = 0) -> None:
        if time.monotonic() + seconds >= self.deadline:
            raise OutOfTime

    def give_up(self, jobs: Iterable[Job], status: str, note: str) -> None:
        """Record the status and note for those of the jobs that have not been given up already."""
        for job in jobs:
            if not self.log.rows[job].is_abandoned:
                self.log.record(job, Measurement(status, [note]))

    def receive(self, worker: Worker, limit: float = START_LIMIT_S) -> Any:
        """Return the worker's next answer. Raise WorkerDied, or OutOfTime if the budget ends first."""
        end = min(time.monotonic() + limit, self.deadline)
        if not worker.has_answered(min(SAVE_INTERVAL_S, end - time.monotonic())):
            self.log.save()  # this call is too long to be disturbed by that, and may never end
            if not worker.has_answered(end - time.monotonic()):
                self.require_time()
                raise WorkerTimedOut(limit)
        return worker.receive(0)

    def call(
        self, worker: Worker, function: Callable[..., T], *arguments: Any, limit: float = START_LIMIT_S
    ) -> T:
        """Thaw the worker, run the function in it, and freeze it again."""
        self.require_time()
        worker.send(function, *arguments)
        answer = self.receive(worker, limit)
        worker.freeze()
        return answer
