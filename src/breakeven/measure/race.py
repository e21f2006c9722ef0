"""Race jobs side by side: in each round, the rivals of every contest take one short turn each.

The machine's speed changes from one moment to the next, but hardly within the few milliseconds that separate
two rivals' turns. So the ratio of their times within a round is far steadier than either time.
"""

import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import TypeVar

from breakeven.core.cases import format_shape
from breakeven.core.process import Worker, WorkerDied, WorkerTimedOut
from breakeven.measure import memory
from breakeven.measure.job import Job
from breakeven.measure.pool import WorkerPool
from breakeven.measure.preparer import CasePreparer
from breakeven.measure.schedule import passes_owed
from breakeven.measure.sparing import Sparing
from breakeven.measure.worker.sampling import LongRun, SamplingBudget
from breakeven.measure.worker.state import Failure, Measurement, WorkerState
from breakeven.results import means, rates, turns
from breakeven.results.ranking import deciding_scopes
from breakeven.results.row import Row, grouped

T = TypeVar("T")

CPU_BUDGET = SamplingBudget(stretch_s=0.001, sampling_s=0.0004, rewarming_s=0.0004)
# An idle accelerator takes tens of milliseconds to raise its clock.
ACCELERATOR_BUDGET = SamplingBudget(
    stretch_s=0.002, waking_stretch_s=0.02, sampling_s=0.002, rewarming_s=0.06, self_warming_s=0.06
)
# No call can leave data that is far larger than the cache in it, so such a call needs only its threads awake.
PAST_CACHE_SELF_WARMING_S = 0.002
# A cache needs up to ten calls to take back the data that a rival has evicted. This is their pace together.
REFILL_BYTES_PER_S = 2e9
PREPARED_CALL = 6  # with its preparation, a call of the user's that is bound by memory is this much longer
# A job's share is a number of turns, or as many as would take this long on a quiet machine. It is larger in
# the deciding scope if the job and a rival are close to the lead, and larger still if the contest stays open.
USUAL_SHARE, CLOSE_SHARE, OPEN_SHARE = (8, 0.008), (20, 0.04), (20, 0.06)
# A race against a git revision looks for a few percent, in few rows.
REVISION_SHARE = 40, 0.08
CLOSE = 1.5
# The user's code also gets an unbroken run of calls, for up to this long, to meet the rare slow ones.
LONG_RUN_S, REVISION_LONG_RUN_S, MIN_LONG_RUN_CALLS = 0.3, 1.0, 4
# It is repeated in later passes for as long as the mean is this many times the median.
SUSPECTED_TAIL = 1.1
# After its first pass, a row is checked again only if it moves at most this many bytes.
MAX_RECHECKED_BYTES = 2**22


def sampling_budget(job: Job, row: Row | None) -> SamplingBudget:
    """Return the budget of one turn. The warm-up also uses the best time of the row's earlier passes."""
    budget = ACCELERATOR_BUDGET if job.target.is_accelerator else CPU_BUDGET
    # A kernel's time says nothing of the host's, by which the warm-up begins.
    budget = replace(budget, known_s=row.min_s or 0.0) if row and job.scope != "kernel" else budget
    if job.target.is_accelerator or not row:
        return replace(budget, cache_bytes=job.device.cache_bytes or 0)
    if rates.is_past_cache(row):
        return replace(budget, self_warming_s=PAST_CACHE_SELF_WARMING_S)
    refill_s = (row.bytes or 0) / REFILL_BYTES_PER_S * (PREPARED_CALL if job.runnable.is_users else 1)
    return replace(
        budget, stretch_s=budget.stretch_s + refill_s / 2, rewarming_s=budget.rewarming_s + refill_s
    )


@dataclass
class Entrant:
    """An entrant is a job's progress in one race."""

    job: Job
    number: int  # what the worker knows the job by
    is_extra: bool  # whether it has this pass only because its contest is still open
    earlier_s: float  # its quiet time in the earlier passes
    worker: Worker | None = None  # the worker in which the job is set up
    best_s: float = math.inf
    shortest_turn_s: float = math.inf  # on the wall clock, without the first turn or any check
    has_more_turns: bool = False
    is_done: bool = False


class Race:
    """A race gives each of its jobs one pass."""

    def __init__(
        self, pool: WorkerPool, prepare: CasePreparer, sparing: Sparing, jobs: Sequence[Job], title: str
    ) -> None:
        self.sparing = sparing
        self.pool, self.runner, self.recorder = pool, pool.runner, pool.runner.recorder
        self.prepare, self.jobs, self.title, self.key = prepare, jobs, title, turns.new_key()
        self.deciding = deciding_scopes((job.case.workload, job.scope) for job in jobs)

    def run(self, max_rounds: int | None = None) -> None:
        rows, options = self.recorder.rows, self.runner.options
        entrants = [
            Entrant(job, number, not passes_owed(job, rows[job], options), rows[job].quiet_s or math.inf)
            for number, job in enumerate(self.jobs)
        ]
        # The first round goes from small to large, so that a size which times out spares the larger ones.
        contests = list(grouped(entrants, lambda each: each.job.contest).values())
        turns_taken = 0
        while contests and turns_taken != max_rounds:
            turns_taken += 1
            for contest in contests:
                self.runner.announce(f"{self.title}: {contest[0].job.case}")
                # Whether a CPU is spared depends on its rivals' times, so it goes last until that is decided.
                for entrant in sorted(random.sample(contest, len(contest)), key=self._may_be_spared):
                    if not (entrant.is_done or rows[entrant.job].is_abandoned or self._spare(entrant)):
                        self._take_turn(entrant)
                self._retire(contest, turns_taken)
            contests = [contest for contest in contests if not all(each.is_done for each in contest)]
            random.shuffle(contests)
        for entrant in filter(self._needs_long_run, entrants):
            self._take_long_run(entrant)
        for job in memory.to_restart({job: rows[job] for job in self.jobs if job in rows}):
            self.pool.discard(job)
        self.pool.release(self.jobs)
        self.recorder.update_rows()

    def _needs_long_run(self, entrant: Entrant) -> bool:
        """Return whether this is the first pass of the user's code, or its passes have had slow calls."""
        job, row = entrant.job, self.recorder.rows.get(entrant.job)
        if not (row and row.inputs and row.status == "ok" and entrant.has_more_turns):
            return False
        if job.scope != self.deciding[job.case.workload] or entrant.worker is not self.pool.worker(job):
            return False
        self.recorder.update_rows()
        tails = means.tails(self.recorder.rows[job])
        return len(tails) == 1 or fmean(tails or [1]) > SUSPECTED_TAIL

    def _take_long_run(self, entrant: Entrant) -> None:
        job, max_s = entrant.job, REVISION_LONG_RUN_S if self.runner.options.against else LONG_RUN_S
        if entrant.best_s * MIN_LONG_RUN_CALLS > max_s:
            return
        self.runner.announce(f"{self.title}: {job.case}")
        outcome = self._ask(job, WorkerState.take_long_run, entrant.number, max_s)
        if isinstance(outcome, LongRun):
            self.recorder.record_long_run(job, outcome, self.key)
        else:
            self.recorder.record(job, outcome, self.key)
            self.pool.discard(job)

    def _may_be_spared(self, entrant: Entrant) -> bool:
        return entrant.job.may_be_spared and not (entrant.is_done or self.recorder.rows[entrant.job].passes)

    def _spare(self, entrant: Entrant) -> bool:
        """Take the entrant out of the run if it is a CPU that has clearly lost, and return whether it was."""
        if self._may_be_spared(entrant):
            self.recorder.update_rows()
            if self.sparing.has_lost(entrant.job):
                self.recorder.spare(entrant.job)
                self.runner.count_measurement()
                entrant.is_done = True
        return entrant.is_done

    def _share(self, entrant: Entrant, is_close: bool) -> tuple[int, float]:
        if self.runner.options.against:
            return REVISION_SHARE
        if entrant.is_extra:
            return OPEN_SHARE
        is_deciding = entrant.job.scope == self.deciding[entrant.job.case.workload]
        return CLOSE_SHARE if is_close and is_deciding else USUAL_SHARE

    def _retire(self, contest: Sequence[Entrant], turns_taken: int) -> None:
        """Mark the entrants that have had their share of turns."""
        times = [min(each.best_s, each.earlier_s) for each in contest]
        close = [each for each, seconds in zip(contest, times, strict=True) if seconds <= CLOSE * min(times)]
        for each in contest:
            max_turns, seconds = self._share(each, is_close=len(close) > 1 and each in close)
            later_turns_s = (turns_taken - 1) * each.shortest_turn_s if turns_taken > 1 else 0
            has_had_enough = turns_taken >= max_turns or each.best_s + later_turns_s >= seconds
            each.is_done |= has_had_enough or each.best_s == math.inf

    def _take_turn(self, entrant: Entrant) -> None:
        job = entrant.job
        was_set_up = entrant.worker is not None and entrant.worker is self.pool.worker(job)
        start = time.perf_counter()
        measurement = self._measure(entrant, was_set_up)
        self.recorder.record(job, measurement, self.key)
        if not entrant.worker:
            self.runner.count_measurement()
        if measurement.status == "ok":
            seconds = median(measurement.samples)
            entrant.worker, entrant.best_s = self.pool.worker(job), min(entrant.best_s, seconds)
            entrant.is_done, entrant.has_more_turns = measurement.is_only_turn, not measurement.is_only_turn
            if was_set_up:
                turn_s = time.perf_counter() - start - measurement.checking_s
                entrant.shortest_turn_s = min(entrant.shortest_turn_s, turn_s)
            return
        entrant.best_s = math.inf
        if measurement.status == "timeout":
            self._skip_larger(job)
        if measurement.status != "unsupported":
            self.pool.discard(job)  # its device may be in an error state, or its inputs overwritten

    def _measure(self, entrant: Entrant, is_set_up: bool) -> Measurement:
        job, row = entrant.job, self.recorder.rows[entrant.job]
        if is_set_up:
            return self._ask(job, WorkerState.next_turn, entrant.number, row.bytes_out or 0)
        check = row.error is None or row.is_fault or (row.bytes or 0) <= MAX_RECHECKED_BYTES
        budget, data = sampling_budget(job, row), self.prepare.data(job.case)
        return self._ask(job, WorkerState.first_turn, job, data, budget, entrant.number, check)

    def _ask(self, job: Job, task: Callable[..., T], *arguments: object) -> T | Measurement:
        """Return the answer of the job's worker, or else the measurement that says why it gave none."""
        try:
            answer = self.pool.ask(job, task, *arguments)
        except WorkerTimedOut as error:
            return Measurement("timeout", [f"{error} (raise it with --time-limit)"])
        except WorkerDied as error:
            return Measurement("failed", [str(error)])
        return Measurement("failed", [answer.reason]) if isinstance(answer, Failure) else answer

    def _skip_larger(self, slow: Job) -> None:
        """Give up the untried jobs that are like one that timed out, and at least as large."""
        larger = [
            job
            for job, row in self.recorder.rows.items()
            if not row.passes
            and job.case.workload == slow.case.workload
            and job.at(slow.case.shape) == slow
            and all(ours >= theirs for ours, theirs in zip(job.size, slow.size, strict=True))
        ]
        self.runner.give_up(
            larger, "timeout", f"not tried: {format_shape(slow.case.shape)} passed the time limit"
        )
