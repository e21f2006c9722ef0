"""The worker's side of a run: one library, one job at a time."""

import functools
import math
from dataclasses import dataclass, field, replace

import numpy as np

from breakeven import workloads
from breakeven.backends.base import Backend
from breakeven.core.arrays import HostArray
from breakeven.core.cases import Case
from breakeven.core.errors import Unsupported, one_line
from breakeven.measure.discovery import backend_class
from breakeven.measure.job import Job
from breakeven.measure.worker import energy, scopes, timeline
from breakeven.measure.worker.sampling import SamplingBudget, collector_paused
from breakeven.results.trace_file import Span
from breakeven.user.operation import UserChecker, UserOperation
from breakeven.user.reference import KEEPING
from breakeven.user.workload import located
from breakeven.workloads import SingleThreaded
from breakeven.workloads.accuracy import ArrayChecker
from breakeven.workloads.operation import BoundOperation
from breakeven.workloads.store import CaseData, StoredArray


@dataclass(frozen=True)
class Measurement:
    """One pass's outcome for one job."""

    status: str
    notes: list[str] = field(default_factory=list)
    samples: list[float] = field(default_factory=list)
    error: float | None = None
    threads: int | None = None


def _is_handwritten(job: Job) -> bool:
    own = job.workload.own
    return bool(own and own.is_handwritten(job.workload.key(job.target, job.impl)))


class WorkerState:
    """Keeps the inputs, which all cases share, and the last case's reference."""

    def __init__(self) -> None:
        self.streams: dict[StoredArray, HostArray] = {}
        self.case: Case | None = None
        self.judge: ArrayChecker | UserChecker | None = None
        self.backend: Backend | None = None
        self.single_threaded = False

    def _inputs(self, case: Case, data: CaseData) -> list[HostArray]:
        inputs = []
        self.streams = {key: x for key, x in self.streams.items() if key.is_shared or key in data.streams}
        shapes = workloads.installed()[case.workload].inputs(case.shape)
        for stored, shape in zip(data.streams, shapes, strict=True):
            if stored not in self.streams:
                self.streams[stored] = stored.load().reshape(-1)
            inputs.append(self.streams[stored][: math.prod(shape)].reshape(shape))
        return inputs

    def _load(self, case: Case, data: CaseData) -> ArrayChecker | UserChecker:
        if case != self.case or not self.judge:
            self.case = self.judge = None
            if self.backend:
                self.backend.release()
            if data.findings:
                self.judge = UserChecker(case, data)
            else:
                self.judge = ArrayChecker(case, self._inputs(case, data), data.reference)
            self.case = case
        return self.judge

    def _set_up(self, driver: type[Backend], job: Job, judge: ArrayChecker | UserChecker) -> BoundOperation:
        self.backend = backend = driver(job.target, job.case.dtype)
        implementation = job.workload.implementation(job.target, job.impl)
        assert implementation
        operation = implementation(backend, job.case)
        self.single_threaded = isinstance(operation, SingleThreaded) and not job.target.is_accelerator
        if isinstance(operation, SingleThreaded):
            operation = operation.operation
        if isinstance(judge, UserChecker):
            assert judge.data.findings and callable(operation)
            return UserOperation(
                backend, job.workload, operation, judge.inputs, judge.data.findings, job.repeat
            )
        shape = job.workload.output(job.case.shape)
        return BoundOperation(backend, job.workload, operation, judge.inputs, shape, job.repeat)

    def _measure(self, job: Job, data: CaseData, budget: SamplingBudget) -> Measurement:
        judge, driver = self._load(job.case, data), backend_class(job.target.driver)
        if own := job.workload.own:
            own.unpack(job.workload.key(job.target, job.impl), job.case)
        with collector_paused(), driver.without_numpy():
            if job.scope == "cold":
                timing = scopes.cold(lambda: self._set_up(driver, job, judge))
            else:
                _settle_allocator()
                timing = scopes.WARM[job.scope](self._set_up(driver, job, judge), budget)
        assert self.backend
        notes = timing.notes + [f"throttled by {reason}" for reason in self.backend.throttling()]
        if min(timing.samples, default=1) <= 0:
            return Measurement("failed", ["the clock read no time at all"])
        verdict = judge(timing.output)
        if not verdict.fault and self._keeps_results(driver, job, judge):
            verdict = replace(verdict, fault=KEEPING)
        status, notes = ("inaccurate", [verdict.fault, *notes]) if verdict.fault else ("ok", notes)
        notes += verdict.notes
        threads = 1 if self.single_threaded else self.backend.threads()
        return Measurement(status, notes, timing.samples, verdict.error, threads)

    def _keeps_results(self, driver: type[Backend], job: Job, judge: ArrayChecker | UserChecker) -> bool:
        """The plain function was examined with its reference. A hand-written one can be only here."""
        if not _is_handwritten(job) or driver.immutable:
            return False
        work = self._set_up(driver, job, judge)
        assert isinstance(work, UserOperation)
        return bool(judge(work.after_spoiling()).fault)

    def _work(self, job: Job, data: CaseData) -> BoundOperation:
        return self._set_up(backend_class(job.target.driver), job, self._load(job.case, data))

    def measure_peak_memory(self, job: Job, data: CaseData) -> int | None:
        """The most extra memory of one call, after another that has compiled and made its workspaces."""
        work = self._work(job, data)
        inputs = work.inputs_in_place()
        out = work.poisoned(work.launches(inputs, work.reusable_output())())
        return work.backend.peak_bytes(work.operation, inputs, out)

    def meter(self, job: Job, data: CaseData) -> energy.Power | str:
        """Or what went wrong."""
        try:
            meter, work = energy.meter_of(job.target), self._work(job, data)
            with collector_paused():
                _settle_allocator()
                return meter.of(scopes.whole_call(work, job.scope))
        except Exception as error:
            return str(error) if isinstance(error, Unsupported) else one_line(error)

    def trace(self, job: Job, data: CaseData, budget: SamplingBudget) -> list[Span] | str:
        """The spans of one request, or what went wrong."""
        try:
            work = self._work(job, data)
            with collector_paused():
                _settle_allocator()
                return timeline.trace(work, job.workload.source, budget)
        except Exception as error:
            return one_line(error)

    def measure(self, job: Job, data: CaseData, budget: SamplingBudget) -> Measurement:
        try:
            return self._measure(job, data, budget)
        except Unsupported as error:
            return Measurement("unsupported", [str(error)])
        except NotImplementedError as error:
            return Measurement("unsupported", [one_line(error)])
        except Exception as error:
            own = job.workload.own
            return Measurement(self._status(job, error), [located(error, own.file if own else "")])

    def _status(self, job: Job, error: Exception) -> str:
        """What ran under numpy in float64, and raises here, is beyond this library."""
        if self.backend.is_out_of_memory(error) if self.backend else isinstance(error, MemoryError):
            return "out_of_memory"
        if not (job.workload.own and self.backend) or _is_handwritten(job):
            return "failed"
        try:
            self.backend.check_health()
        except Exception:
            return "failed"
        return "unsupported"


@functools.cache
def _settle_allocator() -> None:
    """glibc keeps freed blocks up to the largest that it has seen, 32 MiB at most.

    Show it that one, as any long-lived program has, or a request's page faults would depend on
    which cases happened to run before it.
    """
    np.empty(32 * 2**20 - 2**16, np.uint8)


_session = WorkerState()


def start(first: Job) -> None:
    """Outside every clock and time limit, import the library; and start the device, unless that is timed."""
    backend = backend_class(first.target.driver)
    if first.scope != "cold":
        backend(first.target, first.case.dtype)


def measure(job: Job, data: CaseData, budget: SamplingBudget) -> Measurement:
    return _session.measure(job, data, budget)


def trace(job: Job, data: CaseData, budget: SamplingBudget) -> list[Span] | str:
    return _session.trace(job, data, budget)


def measure_peak_memory(job: Job, data: CaseData, budget: SamplingBudget) -> int | None:
    return _session.measure_peak_memory(job, data)


def meter(job: Job, data: CaseData, budget: SamplingBudget) -> energy.Power | str:
    return _session.meter(job, data)
