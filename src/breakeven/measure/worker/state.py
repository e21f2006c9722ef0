"""Carry out tasks inside a worker, which holds one library and keeps the jobs of one race ready."""

import contextlib
import functools
import gc
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from breakeven.backends import registry, settings
from breakeven.backends.base import Backend
from breakeven.core import clock
from breakeven.core.arrays import Array, HostArray
from breakeven.core.dtypes import TF32
from breakeven.core.errors import Unsupported, cause_of, describe
from breakeven.devices.runtime import Sensors
from breakeven.measure.job import Job
from breakeven.measure.worker import energy, layout, scopes, timeline
from breakeven.measure.worker.sampling import (
    LongRun,
    SamplingBudget,
    Turn,
    TurnTaker,
    collector_paused,
    long_run,
)
from breakeven.results.trace_file import Span
from breakeven.user import harder
from breakeven.workloads.accuracy import Verdict
from breakeven.workloads.axes import PINNED, SUSTAINED
from breakeven.workloads.operation import BoundOperation
from breakeven.workloads.store import CaseData, StoredArray

T = TypeVar("T")

DEFAULT_GC_THRESHOLD = 700
# An accelerator keeps its clock raised for at least this long after its last work.
STAYS_AWAKE_S = 0.25
# The error of a product in TF32 is about 3e-4.
MIN_TF32_ERROR = 1e-5
NO_TF32 = "its error is that of float32, so the library did not use TF32"
UNIFIED_MEMORY = "the device shares the host's memory, so its uploads and downloads are copies within that"


@dataclass(frozen=True)
class Measurement:
    """This is the outcome of one turn of one job. `error` is None if its output was not checked."""

    status: str
    notes: list[str] = field(default_factory=list)
    samples: list[float] = field(default_factory=list)
    error: float | None = None
    threads: int | None = None
    is_paging: bool = False  # most of the time went into taking fresh pages
    is_only_turn: bool = False  # the job takes no further turn in this pass
    sensors: Sensors | None = None  # what the device reported under sustained load
    checking_s: float = 0  # how long a further check has taken after the turn
    mean_s: float | None = None  # of the samples, without their waits for a core
    cause: str = ""  # as in its row
    throttling: tuple[str, ...] = ()


@dataclass(frozen=True)
class Failure:
    """This says why a task in a worker gave no answer."""

    reason: str
    cause: str = ""


@dataclass
class Running:
    """This is a job that is set up in a worker, and takes its turns."""

    job: Job
    data: CaseData
    inputs: list[HostArray]
    timer: scopes.Timer
    budget: SamplingBudget
    is_checked: bool  # in this pass
    turns: int = 0

    @property
    def is_due_again(self) -> bool:
        """The user's code may keep state, so it is checked again each time that its turns have doubled."""
        return self.timer.bound.renews_inputs and self.turns.bit_count() == 1 and not self.budget.is_screening


class WorkerState:
    """A worker keeps its copies of the inputs, and a timer for each job of the current race."""

    def __init__(self) -> None:
        self.streams: dict[StoredArray, HostArray] = {}
        self.keeps_streams = True  # whether there is memory to keep the inputs that many cases share
        self.running: dict[int, Running] = {}  # by the job's number
        self.cpu: int | None = None  # where every worker of this pass starts its turns
        self.padding: list[HostArray] = []
        self.displaced: dict[int, list[HostArray]] = {}  # by the job's number
        self.backend: Backend | None = None
        self.uploads: dict[object, dict[int, Array]] = {}  # the inputs on the device, by case and position
        self.overwriting: set[object] = set()  # the operations that have filled a NaN-filled output
        self.settings: dict[object, dict[int, object]] = {}  # as each version of the user's code left them
        self.busy_at = -math.inf  # when the last turn ended

    def release(self) -> None:
        """Free everything that only the current race needed."""
        for tree in filter(None, {each.job.workload.tree for each in self.running.values()}):
            tree.record_libraries()
        has_cycles = any(each.job.runnable.is_users for each in self.running.values())
        self.running, self.padding, self.displaced, self.uploads = {}, [], {}, {}
        if has_cycles:
            gc.collect()
        self.streams = {key: x for key, x in self.streams.items() if key.is_shared and self.keeps_streams}
        if self.backend:
            self.backend.release()
        layout.trim_heap()

    def load(self, job: Job, data: CaseData) -> list[HostArray]:
        """Load the job's code, and return its inputs."""
        inputs = []
        for stored, shape in zip(data.streams, data.shapes, strict=True):
            count = math.prod(shape)
            needed = stored if self.keeps_streams else replace(stored, shape=(count,))
            if needed not in self.streams:
                self.streams[needed] = needed.load_flat()
            inputs.append(stored.shaped(self.streams[needed][:count], shape))
        job.runnable.load(job.target, job.impl, job.case)
        return inputs

    def _bind(self, job: Job, data: CaseData, inputs: list[HostArray]) -> BoundOperation:
        self.backend = registry.adapter(job.target)(job.target, job.case.dtype)
        bound = job.runnable.bind(self.backend, job.impl, data, inputs, job.repeat, job.setting)
        bound.cold_bytes = job.cold_bytes
        return self._sharing_uploads(job, bound)

    def _sharing_uploads(self, job: Job, bound: BoundOperation) -> BoundOperation:
        if job.target.is_accelerator and bound.stays_on_device and not bound.renews_inputs:
            bound.uploads = self.uploads.setdefault(job.case, {})
        return bound

    def _bind_alone(self, job: Job, data: CaseData) -> BoundOperation:
        self.release()
        return self._bind(job, data, self.load(job, data))

    @contextlib.contextmanager
    def _timing(self, job: Job, data: CaseData) -> Iterator[None]:
        if self.cpu is not None and not job.target.is_accelerator:
            layout.move_to(self.cpu)
        known = registry.adapter(job.target).settings() if job.runnable.is_users else []
        apart = settings.kept_apart(known, self.settings.setdefault((job.case, job.impl, job.setting), {}))
        with collector_paused(), job.runnable.running(job.target, job.impl, data), apart:
            yield

    def _adjusted(self, budget: SamplingBudget, job: Job, is_checked: bool = True) -> SamplingBudget:
        """Return the budget with the job's load, and with a longer warm-up if the device has been idle."""
        is_idle = clock.now() - self.busy_at > STAYS_AWAKE_S
        stretch_s = max(budget.stretch_s, budget.waking_stretch_s if is_idle else 0)
        is_known = (job.case, job.impl) in self.overwriting
        return replace(
            budget,
            stretch_s=stretch_s,
            is_sustained=job.variant.has(SUSTAINED),
            is_overwriting_known=is_known,
            is_checked=is_checked,
        )

    def _first_turn(
        self, number: int, job: Job, data: CaseData, budget: SamplingBudget, check: bool
    ) -> Measurement:
        inputs = self.load(job, data)
        with self._timing(job, data):
            if job.scope == "cold":
                timer = scopes.cold(lambda: self._bind(job, data, inputs))
            else:
                layout.settle_allocator()
                self.padding += layout.padding()
                set_up = scopes.pinned_request if job.variant.has(PINNED) else scopes.WARM[job.scope]
                timer = set_up(self._bind(job, data, inputs), self._adjusted(budget, job, check))
            running = self.running[number] = Running(job, data, inputs, timer, budget, check)
            return self._take_turn(running)

    @staticmethod
    def _verdict(running: Running, output: object) -> Verdict:
        job, timer = running.job, running.timer
        checker = functools.partial(job.runnable.checker, running.data, running.inputs, job.impl)
        return timer.bound.check(checker, output, lambda: timer.captured_call()[1])

    def _take_turn(self, running: Running) -> Measurement:
        job, timer, bound = running.job, running.timer, running.timer.bound
        running.turns += 1
        is_checked = running.is_checked and (running.turns == 1 or running.is_due_again)
        if is_checked and running.turns == 1:
            (turn, output), ended = timer.checked_turn(), clock.now()
        else:  # the checked inputs are no longer new, so that call's time does not count
            turn, ended = timer.take_turn(), clock.now()
            output = timer.checked_call()[1] if is_checked else None
        self.busy_at = clock.now()
        measurement = _measurement(timer, turn)
        if not is_checked:
            return measurement
        verdict = self._verdict(running, output)
        if measurement.status != "ok" or (running.turns > 1 and not verdict.fault):
            return replace(measurement, checking_s=clock.now() - ended)
        running.is_checked = not verdict.fault
        notes = [*filter(None, [verdict.fault]), *measurement.notes, *verdict.notes, *bound.backend.remarks]
        notes += job.runnable.remarks(job.target, job.impl)
        if job.case.dtype == TF32 and not verdict.fault and (verdict.error or 0) < MIN_TF32_ERROR:
            notes.append(NO_TF32)
        if job.backend.has_unified_memory and (job.scope != "resident" or not bound.stays_on_device):
            notes.append(UNIFIED_MEMORY)
        if not verdict.fault and job.scope in ("kernel", "resident"):
            self.overwriting.add((job.case, job.impl))
        return replace(
            measurement,
            status="inaccurate" if verdict.fault else "ok",
            notes=notes,
            error=verdict.error,
            threads=1 if bound.is_single_threaded else bound.backend.threads(),
        )

    def first_turn(
        self, job: Job, data: CaseData, budget: SamplingBudget, number: int = 0, check: bool = True
    ) -> Measurement:
        """Set the job up, warm it up and take a turn. Whatever goes wrong becomes the status."""
        try:
            return self._first_turn(number, job, data, budget, check)
        except Exception as error:
            plainer = None if isinstance(error, Unsupported) else data.with_fewer_variations()
            return self.first_turn(job, plainer, budget, number) if plainer else self._failed(job, error)

    def next_turn(self, number: int, output_bytes: int = 0) -> Measurement:
        """Take another turn of the job that was set up under this number."""
        job = (running := self.running[number]).job
        try:
            if job.scope == "request":
                self.displaced[number] = layout.displacement(output_bytes)
            with self._timing(job, running.data):
                return self._take_turn(running)
        except Exception as error:
            return self._failed_later(number, error)

    def _failed_later(self, number: int, error: Exception) -> Measurement:
        """The job ran in its first turn, so the library lacks no feature. Its new values may be why."""
        running = self.running[number]
        if plainer := running.data.with_fewer_variations():
            return self.first_turn(running.job, plainer, running.budget, number)
        return self._failed(running.job, error, may_be_unsupported=False)

    def take_long_run(self, number: int, max_s: float) -> LongRun | Measurement:
        """Call the job without a pause, for about `max_s` at most. A fault comes back as a measurement."""
        running = self.running[number]
        job, taker = running.job, running.timer.take_turn
        assert isinstance(taker, TurnTaker)
        try:
            with self._timing(job, running.data):
                run = long_run(taker, max_s)
                verdict = (
                    self._verdict(running, running.timer.checked_call()[1]) if running.is_checked else None
                )
        except Exception as error:
            return self._failed_later(number, error)
        if verdict and verdict.fault:
            return Measurement("inaccurate", [verdict.fault, *verdict.notes], error=verdict.error)
        return run

    def try_harder_inputs(self, job: Job, trials: Sequence[harder.Trial]) -> str:
        """Return a note on the inputs at which a hand-written version parts from the plain function."""
        with settings.kept_apart(registry.adapter(job.target).settings(), {}):
            return harder.parting_note(job.target, job.impl, job.setting, trials)

    def _failed(self, job: Job, error: Exception, may_be_unsupported: bool = True) -> Measurement:
        if isinstance(error, Unsupported):
            return Measurement("unsupported", [job.runnable.describe_error(error)])
        status = self._error_status(job, error, may_be_unsupported)
        return Measurement(status, [job.runnable.describe_error(error)], cause=cause_of(error))

    def _error_status(self, job: Job, error: Exception, may_be_unsupported: bool) -> str:
        """Return the status of a row whose measurement raised this error."""
        if self.backend.is_out_of_memory(error) if self.backend else isinstance(error, MemoryError):
            return "out_of_memory"
        if may_be_unsupported and job.runnable.may_be_unsupported(
            job.target, job.impl, job.case.dtype, error
        ):
            with contextlib.suppress(Exception):
                if not isinstance(error, NotImplementedError):
                    assert self.backend
                    self.backend.check_health()
                return "unsupported"
        return "failed"

    def measure_peak_memory(self, job: Job, data: CaseData, budget: SamplingBudget) -> int | None:
        """Return a call's peak extra memory, after a first call has compiled and made its workspaces."""
        with job.runnable.running(job.target, job.impl, data):
            bound = self._bind_alone(job, data)
            inputs = bound.inputs_in_place()
            out = bound.poisoned(bound.launches(inputs, bound.reusable_output())())
            return bound.backend.peak_bytes(bound.operation, inputs, out)

    def measure_power(self, job: Job, data: CaseData, budget: SamplingBudget) -> energy.Power:
        """Measure the job's power draw. Raise Unsupported if no counter can be read."""
        meter = energy.meter_of(job.target)
        with collector_paused(), job.runnable.running(job.target, job.impl, data):
            layout.settle_allocator()
            return meter.of(
                scopes.timed_call(self._bind_alone(job, data), job.scope, job.variant.has(PINNED))
            )

    def trace(self, job: Job, data: CaseData, budget: SamplingBudget) -> list[Span]:
        """Return the phases of one request."""
        with collector_paused(), job.runnable.running(job.target, job.impl, data):
            layout.settle_allocator()
            return timeline.trace(
                self._bind_alone(job, data),
                job.workload.source,
                self._adjusted(budget, job),
                job.variant.has(PINNED),
            )


def _measurement(timer: scopes.Timer, turn: Turn) -> Measurement:
    if min(turn.samples, default=1) <= 0:
        return Measurement("failed", ["the clock read no time at all"])
    reasons = (turn.sensors or timer.bound.backend.sensors()).throttling
    notes = timer.notes(turn) + [f"throttled by {reason}" for reason in reasons]
    return Measurement(
        "ok",
        notes,
        turn.samples,
        is_paging=turn.is_paging,
        is_only_turn=timer.has_one_turn,
        sensors=turn.sensors,
        mean_s=turn.mean_s,
        throttling=reasons,
    )


_state = WorkerState()


def hold(streams: Sequence[StoredArray]) -> None:
    """Load these shared inputs into a template, so that no fork of it has to."""
    with contextlib.suppress(MemoryError, OSError):  # the job that needs them will say so
        _state.streams |= {each: each.load_flat() for each in streams if each not in _state.streams}


def start(first: Job, keeps_streams: bool, cpu: int | None) -> None:
    """Import the library, outside any timed region. Start the device too, unless a `cold` job times that."""
    _state.keeps_streams, _state.cpu = keeps_streams, cpu
    backend = registry.adapter(first.target)
    backend.import_library()
    if first.scope != "cold":
        backend(first.target, first.case.dtype)
    gc.freeze()  # later collections then skip the library's own objects
    gc.set_threshold(DEFAULT_GC_THRESHOLD)


def perform(task: Callable[..., T], *arguments: object) -> T | Failure:
    """Call a method of WorkerState on this process's one instance. An exception becomes a Failure."""
    try:
        return task(_state, *arguments)
    except Exception as error:
        return Failure(describe(error), cause_of(error))
