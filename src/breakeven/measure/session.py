"""The worker's side of a run: one library, one job at a time."""

import functools
import math
from dataclasses import dataclass, field, replace

import numpy as np

from breakeven import workloads
from breakeven.backends.base import Backend
from breakeven.cases import Case
from breakeven.errors import Unsupported, one_line
from breakeven.measure import energy, scopes, tracing
from breakeven.measure.accuracy import Judge
from breakeven.measure.discovery import backend_class
from breakeven.measure.job import Job
from breakeven.measure.own_reference import KEEPING
from breakeven.measure.own_work import OwnJudge, OwnWork
from breakeven.measure.sampling import Budget, collector_paused
from breakeven.measure.store import Fixture, Stored
from breakeven.measure.work import Work
from breakeven.own.definition import located
from breakeven.results.timeline import Span
from breakeven.workloads import HostArray, SingleThreaded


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


class Session:
    """Keeps the inputs, which all cases share, and the last case's reference."""

    def __init__(self) -> None:
        self.streams: dict[Stored, HostArray] = {}
        self.case: Case | None = None
        self.judge: Judge | OwnJudge | None = None
        self.backend: Backend | None = None
        self.single_threaded = False

    def _inputs(self, case: Case, fixture: Fixture) -> list[HostArray]:
        inputs = []
        self.streams = {key: x for key, x in self.streams.items() if key.is_shared or key in fixture.streams}
        shapes = workloads.installed()[case.workload].inputs(case.shape)
        for stored, shape in zip(fixture.streams, shapes, strict=True):
            if stored not in self.streams:
                self.streams[stored] = stored.load().reshape(-1)
            inputs.append(self.streams[stored][: math.prod(shape)].reshape(shape))
        return inputs

    def _load(self, case: Case, fixture: Fixture) -> Judge | OwnJudge:
        if case != self.case or not self.judge:
            self.case = self.judge = None
            if self.backend:
                self.backend.release()
            if fixture.findings:
                self.judge = OwnJudge(case, fixture)
            else:
                self.judge = Judge(case, self._inputs(case, fixture), fixture.reference)
            self.case = case
        return self.judge

    def _set_up(self, driver: type[Backend], job: Job, judge: Judge | OwnJudge) -> Work:
        self.backend = backend = driver(job.target, job.case.dtype)
        implementation = job.workload.implementation(job.target, job.impl)
        assert implementation
        operation = implementation(backend, job.case)
        self.single_threaded = isinstance(operation, SingleThreaded) and not job.target.is_accelerator
        if isinstance(operation, SingleThreaded):
            operation = operation.operation
        if isinstance(judge, OwnJudge):
            assert judge.fixture.findings and callable(operation)
            return OwnWork(backend, job.workload, operation, judge.inputs, judge.fixture.findings, job.repeat)
        shape = job.workload.output(job.case.shape)
        return Work(backend, job.workload, operation, judge.inputs, shape, job.repeat)

    def _measure(self, job: Job, fixture: Fixture, budget: Budget) -> Measurement:
        judge, driver = self._load(job.case, fixture), backend_class(job.target.driver)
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

    def _keeps_results(self, driver: type[Backend], job: Job, judge: Judge | OwnJudge) -> bool:
        """The plain function was examined with its reference. A hand-written one can be only here."""
        if not _is_handwritten(job) or driver.immutable:
            return False
        work = self._set_up(driver, job, judge)
        assert isinstance(work, OwnWork)
        return bool(judge(work.after_spoiling()).fault)

    def _work(self, job: Job, fixture: Fixture) -> Work:
        return self._set_up(backend_class(job.target.driver), job, self._load(job.case, fixture))

    def weigh(self, job: Job, fixture: Fixture) -> int | None:
        """The most extra memory of one call, after another that has compiled and made its workspaces."""
        work = self._work(job, fixture)
        inputs = work.inputs_in_place()
        out = work.poisoned(work.launches(inputs, work.reusable_output())())
        return work.backend.peak_bytes(work.operation, inputs, out)

    def meter(self, job: Job, fixture: Fixture) -> energy.Power | str:
        """Or what went wrong."""
        try:
            meter, work = energy.meter_of(job.target), self._work(job, fixture)
            with collector_paused():
                _settle_allocator()
                return meter.of(scopes.whole_call(work, job.scope))
        except Exception as error:
            return str(error) if isinstance(error, Unsupported) else one_line(error)

    def trace(self, job: Job, fixture: Fixture, budget: Budget) -> list[Span] | str:
        """The spans of one request, or what went wrong."""
        try:
            work = self._work(job, fixture)
            with collector_paused():
                _settle_allocator()
                return tracing.trace(work, job.workload.source, budget)
        except Exception as error:
            return one_line(error)

    def measure(self, job: Job, fixture: Fixture, budget: Budget) -> Measurement:
        try:
            return self._measure(job, fixture, budget)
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


_session = Session()


def start(first: Job) -> None:
    """Outside every clock and time limit, import the library; and start the device, unless that is timed."""
    backend = backend_class(first.target.driver)
    if first.scope != "cold":
        backend(first.target, first.case.dtype)


def measure(job: Job, fixture: Fixture, budget: Budget) -> Measurement:
    return _session.measure(job, fixture, budget)


def trace(job: Job, fixture: Fixture, budget: Budget) -> list[Span] | str:
    return _session.trace(job, fixture, budget)


def weigh(job: Job, fixture: Fixture, budget: Budget) -> int | None:
    return _session.weigh(job, fixture)


def meter(job: Job, fixture: Fixture, budget: Budget) -> energy.Power | str:
    return _session.meter(job, fixture)
