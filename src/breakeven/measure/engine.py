"""Take a run through its passes. Each pass starts fresh workers, and races their jobs side by side."""

import contextlib
import itertools
import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from breakeven.core.process import WorkerDied
from breakeven.measure import crossovers, memory, schedule
from breakeven.measure.distributed.collectives import CollectiveRunner
from breakeven.measure.distributed.jobs import CollectiveJob
from breakeven.measure.distributed.rendezvous import Rendezvous
from breakeven.measure.dropping import Sweeps
from breakeven.measure.job import Job
from breakeven.measure.pool import WorkerPool, worker_key
from breakeven.measure.preparer import CasePreparer
from breakeven.measure.race import Race, sampling_budget
from breakeven.measure.runner import Runner
from breakeven.measure.skipping import Skipping
from breakeven.measure.worker import energy
from breakeven.measure.worker.state import Failure, Measurement, WorkerState
from breakeven.results.row import DROPPED, PROBE, SCREENED, Row, grouped
from breakeven.results.trace_file import Span
from breakeven.workloads.axes import COLD_CACHE, SUSTAINED
from breakeven.workloads.store import CaseData

T = TypeVar("T")

# Without a budget, open contests get further passes for this share of the time that the owed ones took, or
# for this many seconds if that is more.
EXTRA_SHARE, MIN_EXTRA_S = 0.15, 3.0
# A race against a git revision starts no further pass after this many seconds, and so takes about a minute.
# Three passes seldom prove a few percent, so unclear rows get more time however long those three took.
REVISION_RACE_S, MIN_REVISION_EXTRA_S = 53, 15

# With more unread rows than this, a pass takes only a few turns, so that every row soon has a first reading.
MAX_ROWS_OF_A_FULL_PASS, FIRST_READING_TURNS = 100, 4

# These make glibc give freed memory back at once. Otherwise a call could reuse pages that are not counted.
NO_MALLOC_REUSE = {"MALLOC_MMAP_THRESHOLD_": "16384", "MALLOC_TRIM_THRESHOLD_": "0", "MALLOC_TOP_PAD_": "0"}

# A request with more launches than this would make a trace file that no viewer can open.
MAX_TRACED_LAUNCHES = 10_000
# A trace is labelled with the valid row whose scope is most like a request, which is the latest in this list.
SCOPES_BY_PREFERENCE = ("cold", "kernel", "resident", "request")


class Engine(contextlib.AbstractContextManager["Engine"]):
    """The engine takes a run through its stages. With `adds_sizes`, it also searches for crossovers."""

    def __init__(self, runner: Runner, adds_sizes: bool, traces: bool) -> None:
        self.runner, self.log, self.options = runner, runner.log, runner.options
        self.adds_sizes, self.traces = adds_sizes, traces
        self._tried: set[object] = set()  # the versions that have had harder inputs, or need none
        self._is_short, self.skipping = False, Skipping(self.log.rows)
        for job in self.log.rows:
            if job.skip_reason:
                runner.give_up([job], "unsupported", job.skip_reason)
            elif not job.is_distributed and (shortage := job.memory_shortage(runner.host_bytes)):
                runner.give_up([job], "out_of_memory", shortage)
        rows = self.log.rows.items()
        self.prepare = CasePreparer(
            runner, (x for x, row in rows if not (x.is_distributed or row.is_abandoned))
        )

    def __exit__(self, *exception: object) -> None:
        self.prepare.close()

    def run(self, rendezvous: Rendezvous | None = None) -> None:
        """Time single-worker jobs, measure memory and energy, then time collectives."""
        collectives = [job for job in self.log.rows if isinstance(job, CollectiveJob)]
        self._run_passes(
            has_later_stages=bool(collectives or self.options.energy or self._without_peak() or self.traces)
        )
        self._measure_peak_memory()
        if self.options.energy:
            self._measure_energy()
        self.prepare.close()
        CollectiveRunner(self.runner, None).run([job for job in collectives if job.backend.holds_every_rank])
        if rendezvous:
            rendezvous.gather(None)  # a node that is still measuring would be disturbed
        CollectiveRunner(self.runner, rendezvous).run(collectives)

    def _owed(self) -> list[Job]:
        sweeps = Sweeps(self.log)
        rows = ((x, row) for x, row in self.log.rows.items() if not (x.is_distributed or sweeps.waits(x)))
        owed = [job for job, row in rows if schedule.passes_owed(job, row, self.options)]
        # `cold` rows and probes cost much and decide nothing, so a budget is spent on them last.
        return (
            self.options.budget and [job for job in owed if job.scope != "cold" and job.role != PROBE]
        ) or owed

    def _end_of_extra_passes(self, started: float, has_later_stages: bool) -> float:
        """Return the time by which the further passes must end, now that the owed ones have."""
        now = time.monotonic()
        if self.options.budget:
            return now + (self.runner.deadline - now) / 2 if has_later_stages else math.inf
        share_s = EXTRA_SHARE * (now - started)
        if self.options.against:
            return max(self.options.started + REVISION_RACE_S, now + max(MIN_REVISION_EXTRA_S, share_s))
        return now + max(MIN_EXTRA_S, share_s)

    def _run_passes(self, has_later_stages: bool) -> None:
        """Give every row the passes that it is owed, and then give further ones to the open contests."""
        started, extra_ends, rows = time.monotonic(), None, self.log.rows
        for number in itertools.count(1):
            owed = self._owed()
            if extra_ends is None and (number > schedule.MIN_PASSES or not owed):
                extra_ends = self._end_of_extra_passes(started, has_later_stages)
            has_time = not self.options.passes and time.monotonic() < (extra_ends or math.inf)
            self.adds_sizes &= has_time
            extra = schedule.in_open_contests(rows, self.log.samples, self.options) if has_time else []
            if not (jobs := list(dict.fromkeys(owed + extra))):
                return
            unread = sum(not (rows[job].passes or job.setting) for job in jobs)
            self._is_short = not self.options.passes and unread > MAX_ROWS_OF_A_FULL_PASS
            self.runner.left = schedule.measurements_owed(rows, self.options) + len(jobs) - len(owed)
            for batch in memory.batches(jobs, self.runner.host_bytes):
                self._run_batch(batch, f"pass {number}")
            self.log.flag_suspects()

    def _run_batch(self, jobs: Sequence[Job], title: str) -> None:
        """Give these jobs one pass, with all their workers alive together."""
        rows = self.log.rows
        # Rows without a reading come first, and small ones before large, in case the run is cut short.
        jobs = [job for job in jobs if job in rows]
        unread = {job.case for job in jobs if not rows[job].passes}
        jobs = sorted(
            jobs,
            key=lambda x: (
                x.case not in unread,
                x.case.dtype.name != "float32",
                x.case.dtype.name,
                x.workload.planned_elements(x.case.shape),
                x.size,
            ),
        )
        self.runner.announce(f"{title}: starting the workers")
        if together := [job for job in jobs if job.scope != "cold" or not job.target.is_accelerator]:
            self._run_together(together, title)
        # An accelerator starts faster while another process holds it, so its `cold` jobs run with none alive.
        for job in (job for job in jobs if job.scope == "cold" and job.target.is_accelerator):
            with WorkerPool(self.runner, [job]) as pool:
                self._race(pool, [job], title)

    def _stage(self, job: Job) -> int:
        """Return when the job runs within its batch. Jobs with a lower number come first."""
        if job.scope == "cold":
            return 0  # it needs a worker that has done nothing yet
        if job.variant.has(SUSTAINED):
            return 3  # it would leave the device hot for the others
        if job.role == PROBE:
            return 2
        # A budget may end the first pass, so the rows that give a verdict come before those that explain it.
        decides = job.scope == "request" or (job.scope == "resident" and "request" not in job.workload.scopes)
        explains = not decides or job.repeat > 1 or job.role
        return 2 if explains and self.options.budget and self._is_short else 1

    def _run_together(self, jobs: Sequence[Job], title: str) -> None:
        keeps_streams = memory.can_keep_streams(jobs, self.runner.host_bytes)
        with WorkerPool(self.runner, jobs, keeps_streams=keeps_streams) as pool:
            pool.launch()
            for _, members in sorted(grouped(jobs, self._stage).items()):
                self._race(pool, members, title)
            while self.adds_sizes and not self._is_short and (added := self._add_sizes()):
                self._race(pool, list(filter(pool.serves, added)), title)
            self._try_harder_inputs(pool, jobs)

    def _try_harder_inputs(self, pool: WorkerPool, jobs: Sequence[Job]) -> None:
        """Try each hand-written version once, at its smallest case, and note where it goes wrong."""
        rows = self.log.rows

        def version(job: Job) -> tuple[object, ...]:
            return job.case.workload, job.target, job.impl, job.setting

        valid = (job for job in jobs if job in rows and rows[job].status == "ok" and rows[job].passes)
        valid = (job for job in valid if rows[job].role not in (SCREENED, DROPPED))
        self._tried |= {version(job) for job, row in rows.items() if row.is_fault}
        for key, members in grouped(valid, version).items():
            job = replace(members[0], scope="request")
            if (
                key in self._tried
                or self.options.against
                or not job.runnable.is_handwritten(job.target, job.impl)
            ):
                continue
            self._tried.add(key)
            self.runner.announce(f"trying harder inputs: {job.case}")
            try:
                note = pool.ask(job, WorkerState.try_harder_inputs, job, self.prepare.harder_inputs(job.case))
            except WorkerDied as error:
                note = f"unlike the plain function, it did not finish on harder inputs: {error}"
            if note and isinstance(note, str):
                pool.discard(job)  # its device may be in an error state
                for each in [x for x in rows if version(x) == key]:
                    self.log.add_note(each, note)

    def _race(self, pool: WorkerPool, jobs: Sequence[Job], title: str) -> None:
        for race in memory.races(self._prepared(jobs), self.runner.host_bytes):
            Race(pool, self.prepare, self.skipping, race, title).run(
                FIRST_READING_TURNS if self._is_short else None
            )

    def _prepared(self, jobs: Iterable[Job]) -> Iterator[dict[Job, Row]]:
        """Yield the rows of each case once its data is ready. Give up the jobs that have none."""
        rows = self.log.rows
        for members in grouped((job for job in jobs if job in rows), lambda job: job.plain_case).values():
            for job in members:
                if not rows[job].is_abandoned and isinstance(outcome := self.prepare(job.case), Measurement):
                    self.log.record(job, outcome)
            if ready := {job: rows[job] for job in members if not rows[job].is_abandoned}:
                yield ready

    def _add_sizes(self) -> list[Job]:
        """Add the next size around each crossover, and return the jobs.

        A user's function need not work at sizes that its author did not list. Those are passed over.
        """
        found = [jobs for jobs in crossovers.sizes_to_add(self.log.rows, self.options) if jobs]
        added = [job for jobs in found if isinstance(self.prepare(jobs[0].case), CaseData) for job in jobs]
        self.log.add(added)
        self.runner.left += len(added) * schedule.MIN_PASSES
        return added

    def _valid_rows(self, *scopes: str) -> dict[Job, Row]:
        """Return the rows in these scopes that can win, apart from those of collectives."""
        rows = {job: row for job, row in self.log.rows.items() if not job.is_distributed}
        return {job: row for job, row in rows.items() if row.can_win and job.scope in scopes}

    def _ask_untimed(
        self,
        step: str,
        task: Callable[..., T],
        jobs: Sequence[Job],
        settings: dict[str, str] | None = None,
        allowance_s: float = 0,
    ) -> Iterator[tuple[Job, T | Failure]]:
        """Run the task for each job, in one worker at a time that times no row, and yield the answers."""
        for members in grouped(jobs, worker_key).values():
            with WorkerPool(self.runner, members, settings) as pool:
                for job in members:
                    self.runner.announce(f"{step} {job.target} {job.case}")
                    if isinstance(data := self.prepare(job.case), Measurement):
                        yield job, Failure(data.notes[0])
                        continue
                    budget = sampling_budget(job, self.log.rows.get(job))
                    try:
                        yield job, pool.ask(job, task, job, data, budget, allowance_s=allowance_s)
                    except WorkerDied:
                        yield job, Failure("its worker ended early")
                pool.finish()

    def _measure_energy(self) -> None:
        """Add energy to the valid rows that lack it, and warn of each target where that fails."""
        rows = {job: row for job, row in self._valid_rows(*energy.SCOPES).items() if not row.joules_per_op}
        causes = {job.target: job.device.no_energy_reason for job in rows if job.device.no_energy_reason}
        jobs = [job for job in rows if job.target not in causes]
        for job, power in self._ask_untimed(
            "metering", WorkerState.measure_power, jobs, None, energy.ALLOWANCE_S
        ):
            if isinstance(power, Failure):
                causes[job.target] = power.reason
            else:
                self.log.amend(job, **power.columns(job.repeat))
        for target, cause in causes.items():
            warnings.warn(f"energy is missing from rows of {target}: {cause}", stacklevel=1)

    def _without_peak(self) -> list[Job]:
        rows = self._valid_rows("resident").items()
        return [job for job, row in rows if job.runnable.measures_peak_memory and row.peak_bytes is None]

    def _measure_peak_memory(self) -> None:
        task = WorkerState.measure_peak_memory
        for job, peak in self._ask_untimed("measuring memory", task, self._without_peak(), NO_MALLOC_REUSE):
            self.log.amend(job, peak_bytes=None if isinstance(peak, Failure) else peak)

    def collect_traces(self) -> dict[Row, list[Span]]:
        """Trace one request for each case, target, implementation and params that has a valid row."""
        valid = self._valid_rows(*SCOPES_BY_PREFERENCE)
        valid = {job: row for job, row in valid.items() if row.role not in (DROPPED, PROBE)}
        ordered = sorted(valid, key=lambda job: SCOPES_BY_PREFERENCE.index(job.scope))
        rows = {replace(job, scope="request"): valid[job] for job in ordered}
        refusal = Failure(f"it has more than {MAX_TRACED_LAUNCHES} launches")
        refused = {job: refusal for job in rows if job.repeat > MAX_TRACED_LAUNCHES}
        refused |= {job: Failure("a trace has a warm cache") for job in rows if job.variant.has(COLD_CACHE)}
        traceable = [job for job in rows if job not in refused]
        outcomes = refused | dict(self._ask_untimed("tracing", WorkerState.trace, traceable))
        for job, outcome in outcomes.items():
            if isinstance(outcome, Failure):
                warnings.warn(f"{rows[job].description} is not in the trace: {outcome.reason}", stacklevel=1)
        return {rows[job]: spans for job, spans in outcomes.items() if not isinstance(spans, Failure)}
