"""Carry out tasks inside a worker, which holds one library and runs one job at a time."""

import contextlib
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from breakeven.backends import registry
from breakeven.backends.base import Backend
from breakeven.core.arrays import HostArray
from breakeven.core.cases import Case
from breakeven.core.errors import Unsupported, describe
from breakeven.measure.job import Job
from breakeven.measure.worker import energy, scopes, timeline
from breakeven.measure.worker.sampling import SamplingBudget, collector_paused
from breakeven.results.trace_file import Span
from breakeven.workloads.accuracy import AccuracyChecker
from breakeven.workloads.operation import BoundOperation
from breakeven.workloads.store import CaseData, StoredArray

T = TypeVar("T")


@dataclass(frozen=True)
class Measurement:
    """This is the outcome of one pass of one job."""

    status: str
    notes: list[str] = field(default_factory=list)
    samples: list[float] = field(default_factory=list)
    error: float | None = None
    threads: int | None = None


@dataclass(frozen=True)
class Failure:
    """This says why a task in a worker gave no answer."""

    reason: str


class WorkerState:
    """A worker keeps the input streams that all cases share, and the latest case's inputs and checker."""

    def __init__(self) -> None:
        self.streams: dict[StoredArray, HostArray] = {}
        self.case: Case | None = None
        self.inputs: list[HostArray] = []
        self.checker: AccuracyChecker | None = None
        self.backend: Backend | None = None
        self.bound: BoundOperation | None = None

    def load(self, job: Job, data: CaseData) -> None:
        """Load the job's inputs, checker and code, after freeing what only the previous case needed."""
        self.bound = None  # it may hold weights on the device
        if job.case != self.case:
            self.case, self.inputs, self.checker = None, [], None
            if self.backend:
                self.backend.release()
            self.streams = {key: x for key, x in self.streams.items() if key.is_shared or key in data.streams}
            for stored, shape in zip(data.streams, data.shapes, strict=True):
                if stored not in self.streams:
                    self.streams[stored] = stored.load().reshape(-1)
                self.inputs.append(self.streams[stored][: math.prod(shape)].reshape(shape))
            self.checker, self.case = job.runnable.checker(data, self.inputs), job.case
        job.runnable.load(job.target, job.impl, job.case)

    def _bind(self, job: Job, data: CaseData) -> BoundOperation:
        self.backend = registry.adapter(job.target)(job.target, job.case.dtype)
        self.bound = job.runnable.bind(self.backend, job.impl, data, self.inputs, job.repeat)
        return self.bound

    def _measure(self, job: Job, data: CaseData, budget: SamplingBudget) -> Measurement:
        self.load(job, data)
        with collector_paused(), registry.adapter(job.target).without_numpy():
            if job.scope == "cold":
                timing = scopes.cold(lambda: self._bind(job, data))
            else:
                _settle_allocator()
                timing = scopes.WARM[job.scope](self._bind(job, data), budget)
        assert self.bound and self.checker
        notes = timing.notes + [f"throttled by {reason}" for reason in self.bound.backend.throttling()]
        if min(timing.samples, default=1) <= 0:
            return Measurement("failed", ["the clock read no time at all"])
        verdict = self.bound.check(self.checker, timing.output)
        status, notes = ("inaccurate", [verdict.fault, *notes]) if verdict.fault else ("ok", notes)
        threads = 1 if self.bound.is_single_threaded else self.bound.backend.threads()
        return Measurement(status, [*notes, *verdict.notes], timing.samples, verdict.error, threads)

    def measure(self, job: Job, data: CaseData, budget: SamplingBudget) -> Measurement:
        """Take one pass of the job. Whatever goes wrong becomes the measurement's status."""
        try:
            return self._measure(job, data, budget)
        except (Unsupported, NotImplementedError) as error:
            return Measurement("unsupported", [describe(error)])
        except Exception as error:
            return Measurement(self._error_status(job, error), [job.runnable.describe_error(error)])

    def _error_status(self, job: Job, error: Exception) -> str:
        """Return the status of a row whose measurement raised this error."""
        if self.backend.is_out_of_memory(error) if self.backend else isinstance(error, MemoryError):
            return "out_of_memory"
        if self.backend and job.runnable.may_be_unsupported(job.target, job.impl):
            with contextlib.suppress(Exception):
                self.backend.check_health()
                return "unsupported"
        return "failed"

    def measure_peak_memory(self, job: Job, data: CaseData, budget: SamplingBudget) -> int | None:
        """Return a call's peak extra memory, after a first call has compiled and made its workspaces."""
        self.load(job, data)
        bound = self._bind(job, data)
        inputs = bound.inputs_in_place()
        out = bound.poisoned(bound.launches(inputs, bound.reusable_output())())
        return bound.backend.peak_bytes(bound.operation, inputs, out)

    def measure_power(self, job: Job, data: CaseData, budget: SamplingBudget) -> energy.Power:
        """Measure the job's power draw. Raise Unsupported if no counter can be read."""
        meter = energy.meter_of(job.target)
        self.load(job, data)
        with collector_paused():
            _settle_allocator()
            return meter.of(scopes.whole_call(self._bind(job, data), job.scope))

    def trace(self, job: Job, data: CaseData, budget: SamplingBudget) -> list[Span]:
        """Return the phases of one request."""
        self.load(job, data)
        with collector_paused():
            _settle_allocator()
            return timeline.trace(self._bind(job, data), job.workload.source, budget)


@functools.cache
def _settle_allocator() -> None:
    """Put glibc's allocator in the state that it has in any long-running program.

    glibc keeps freed blocks up to the largest size that it has seen, 32 MiB at most. Unless it sees that size
    first, a request's page faults depend on which cases happened to run before it.
    """
    np.empty(32 * 2**20 - 2**16, np.uint8)


def start(first: Job) -> None:
    """Import the library, outside any timed region. Start the device too, unless a `cold` job times that."""
    backend = registry.adapter(first.target)
    backend.import_library()
    if first.scope != "cold":
        backend(first.target, first.case.dtype)


_state = WorkerState()


def perform(task: Callable[..., T], job: Job, data: CaseData, budget: SamplingBudget) -> T | Failure:
    """Call a method of WorkerState on this process's one instance. An exception becomes a Failure."""
    try:
        return task(_state, job, data, budget)
    except Exception as error:
        return Failure(describe(error))
