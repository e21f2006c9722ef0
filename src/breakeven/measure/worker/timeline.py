"""Takes one request apart, in a worker. Nothing here runs while anything is timed."""

import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

from breakeven.backends.base import Backend
from breakeven.backends.cuda import CudaBackend
from breakeven.core.arrays import Array
from breakeven.core.errors import Unsupported
from breakeven.measure.worker import scopes
from breakeven.measure.worker.sampling import SamplingBudget
from breakeven.results.trace_file import DEVICE, HOST, Span
from breakeven.workloads.operation import BoundOperation
from breakeven.workloads.spec import Memory

# The request that is shown is the middle one of these many, or of as many as fit in this time.
MIN_REQUESTS, MAX_REQUESTS, ENOUGH_S = 3, 21, 0.05


class Recorder:
    """For a library without events: it waits after each phase, and the host's clock is all there is."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.origin = backend, time.perf_counter()
        self._spans: list[Span] = []

    def now(self) -> float:
        return time.perf_counter() - self.origin

    def on_host(self, name: str, call: Callable[[], Array]) -> Array:
        with self.backend.marked(name):
            start = self.now()
            result = call()
            self._spans.append(Span(HOST, name, start, self.now()))
        return result

    def on_device(self, name: str, effect: str, call: Callable[[], Array]) -> Array:
        result = self.on_host(name, call)
        start = self._spans[-1].start
        if not self.backend.synchronous:
            self.on_host("wait", lambda: self.backend.wait(result))
        if name == "launch" or self.backend.target.is_accelerator:
            self._spans.append(Span(DEVICE, effect, start, self._spans[-1].end))
        return result

    def spans(self) -> list[Span]:
        return self._spans


class EventRecorder(Recorder):
    backend: CudaBackend

    def __init__(self, backend: CudaBackend) -> None:
        self._first = backend.record()  # the stream is idle, so this ties its clock to the host's
        self._events: list[tuple[str, Any, Any]] = []
        super().__init__(backend)

    def on_device(self, name: str, effect: str, call: Callable[[], Array]) -> Array:
        before = self.backend.record()
        result = self.on_host(name, call)
        self._events.append((effect, before, self.backend.record()))
        return result

    def spans(self) -> list[Span]:
        self.backend.wait(None)
        return self._spans + [
            Span(DEVICE, effect, *(self.backend.milliseconds(self._first, each) / 1e3 for each in events))
            for effect, *events in self._events
        ]


def _request(work: BoundOperation, source: Memory, effect: str) -> list[Span]:
    backend = work.backend
    recorder = EventRecorder(backend) if isinstance(backend, CudaBackend) else Recorder(backend)
    with backend.marked("request"):
        inputs = work.placed(
            (lambda host: recorder.on_device("upload", "upload", partial(work.place, host)))
            if source is Memory.DEVICE
            else work.place
        )
        if work.arrange:
            arrange, placed = work.arrange, inputs
            inputs = recorder.on_host("arrange", lambda: list(map(backend.wait, arrange(*placed))))
        launch = work.launch(inputs, recorder.on_host("allocate", work.output))
        for _ in range(work.repeat):
            result = recorder.on_device("launch", effect, launch)
        if work.ends_on_device:
            recorder.on_device("download", "download", partial(work.fetch, result))
        else:
            recorder.on_host("wait", partial(work.fetch, result))
    return recorder.spans()


def _kernel_s(work: BoundOperation, budget: SamplingBudget) -> float | None:
    if not (work.backend.target.is_accelerator and work.stays_on_device):
        return None
    try:
        return median(scopes.kernel(work, budget).samples) / work.repeat
    except Unsupported:
        return None


def trace(work: BoundOperation, source: Memory, budget: SamplingBudget) -> list[Span]:
    """An idle device passes the mark before a kernel long before that is launched. So a kernel's span ends
    where it was seen to, and is no longer than the device's own clock says.
    """
    kernel_s, effect = _kernel_s(work, budget), "kernel" if work.stays_on_device else "work"
    requests, end = [_request(work, source, effect)], time.perf_counter() + ENOUGH_S
    while len(requests) < (MAX_REQUESTS if time.perf_counter() < end else MIN_REQUESTS):
        requests.append(_request(work, source, effect))
    requests.sort(key=lambda spans: max(span.end for span in spans))
    return [
        span._replace(start=max(span.start, span.end - kernel_s))
        if kernel_s and span.name == "kernel"
        else span
        for span in requests[len(requests) // 2]
    ]
