"""Trace the phases of one request, in a worker. Nothing here runs while a row is being timed."""

from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

from breakeven.backends.cuda import CudaBackend
from breakeven.core import clock
from breakeven.core.arrays import Array
from breakeven.core.errors import Unsupported
from breakeven.devices.runtime import Runtime
from breakeven.measure.worker import scopes
from breakeven.measure.worker.sampling import SamplingBudget
from breakeven.results.trace_file import DEVICE, HOST, Span
from breakeven.workloads.operation import BoundOperation
from breakeven.workloads.spec import Memory

# As many requests are traced as fit in TRACING_S, within these bounds. The median one is shown.
MIN_REQUESTS, MAX_REQUESTS, TRACING_S = 3, 21, 0.05


class SpanRecorder:
    """This records spans for a library without events: it waits after each phase, on the host's clock."""

    def __init__(self, backend: Runtime) -> None:
        self.backend, self.origin = backend, clock.now()
        self._spans: list[Span] = []

    def now(self) -> float:
        return clock.now() - self.origin

    def on_host(self, name: str, call: Callable[[], Array]) -> Array:
        """Make the call, and record it as a span on the host."""
        with self.backend.nvtx_range(name):
            start = self.now()
            result = call()
            self._spans.append(Span(HOST, name, start, self.now()))
        return result

    def on_device(self, name: str, device_label: str, call: Callable[[], Array]) -> Array:
        """Make the call, and record both its span on the host and the work that it gives the device."""
        result = self.on_host(name, call)
        start = self._spans[-1].start
        if not self.backend.synchronous:
            self.on_host("wait", lambda: self.backend.wait(result))
        if name == "launch" or self.backend.target.is_accelerator:
            self._spans.append(Span(DEVICE, device_label, start, self._spans[-1].end))
        return result

    def spans(self) -> list[Span]:
        return self._spans


class EventSpanRecorder(SpanRecorder):
    """This records the device's spans with CUDA events, so it need not wait between phases."""

    backend: CudaBackend

    def __init__(self, backend: CudaBackend) -> None:
        self._first = backend.record()  # the stream is idle, so this ties its clock to the host's
        self._events: list[tuple[str, Any, Any]] = []
        super().__init__(backend)

    def on_device(self, name: str, device_label: str, call: Callable[[], Array]) -> Array:
        before = self.backend.record()
        result = self.on_host(name, call)
        self._events.append((device_label, before, self.backend.record()))
        return result

    def spans(self) -> list[Span]:
        self.backend.wait(None)
        return self._spans + [
            Span(
                DEVICE, device_label, *(self.backend.milliseconds(self._first, each) / 1e3 for each in events)
            )
            for device_label, *events in self._events
        ]


def _request(bound: BoundOperation, source: Memory, device_label: str, is_pinned: bool) -> list[Span]:
    """Run one request, and return its spans."""
    backend, allocate, fetch = bound.backend, bound.output, bound.fetch
    bound.renew()
    if is_pinned:
        stage = bound.pinned_staging([backend.pin(bound.hosts[at]) for at in bound.moving])
        out = bound.reusable_output()
        allocate, fetch = lambda: out, bound.pinned_fetch(fetch(bound.launch(stage(), out)()))
    recorder = EventSpanRecorder(backend) if isinstance(backend, CudaBackend) else SpanRecorder(backend)

    def upload(host: Array) -> Array:
        return recorder.on_device("upload", "upload", partial(bound.place, host))

    with backend.nvtx_range("request"):
        if is_pinned:
            inputs = recorder.on_device("upload", "upload", stage)
        else:
            inputs = placed = bound.placed(upload if source is Memory.DEVICE else bound.place)
            if arrange := bound.arrange:
                inputs = recorder.on_host("arrange", lambda: list(map(backend.wait, arrange(*placed))))
        launch = bound.launch(inputs, recorder.on_host("allocate", allocate))
        for _ in range(bound.repeat):
            result = recorder.on_device("launch", device_label, launch)
        if bound.ends_on_device:
            recorder.on_device("download", "download", partial(fetch, result))
        else:
            recorder.on_host("wait", partial(fetch, result))
    return recorder.spans()


def _kernel_s(bound: BoundOperation, budget: SamplingBudget) -> float | None:
    """Return the time of one launch on the device's clock, or None if there is no such time."""
    if not (bound.backend.target.is_accelerator and bound.stays_on_device):
        return None
    try:
        timer = scopes.kernel(bound, budget)
        timer.notes(turn := timer.take_turn())  # raises Unsupported if the clock reads mostly its own cost
        return median(turn.samples) / bound.repeat
    except Unsupported:
        return None


def trace(bound: BoundOperation, source: Memory, budget: SamplingBudget, is_pinned: bool) -> list[Span]:
    """Return the spans of the median of several requests.

    An idle device passes the event before a kernel long before that kernel is launched. So a kernel's span
    keeps its observed end, and is shortened to the time that the device's own clock gives.
    """
    kernel_s, device_label = _kernel_s(bound, budget), "kernel" if bound.stays_on_device else "work"
    if budget.is_sustained and not kernel_s:  # otherwise the device has just had its load
        scopes.resident(bound, budget).take_turn()
    request = partial(_request, bound, source, device_label, is_pinned)
    requests, end = [request()], clock.now() + TRACING_S
    while len(requests) < (MAX_REQUESTS if clock.now() < end else MIN_REQUESTS):
        requests.append(request())
    requests.sort(key=lambda spans: max(span.end for span in spans))
    spans = requests[len(requests) // 2]
    for position, span in enumerate(spans):
        if kernel_s and span.name == "kernel":
            spans[position] = span._replace(start=max(span.start, span.end - kernel_s))
    return spans
