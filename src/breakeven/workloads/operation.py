"""Bind an operation to a back end, and move its operands to and from the memory that it works in."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from breakeven.core.arrays import Array, HostArray, Operation, host_copy
from breakeven.core.cases import Shape
from breakeven.core.errors import Unsupported
from breakeven.devices.runtime import Call, DeviceClock, Runtime, TimedCall, repeated
from breakeven.workloads.accuracy import AccuracyChecker, Verdict
from breakeven.workloads.rotation import Rotation
from breakeven.workloads.spec import Memory, Workload

T = TypeVar("T")


@dataclass(frozen=True)
class SingleThreaded:
    """This wrapper marks an operation that does not use its library's thread pool."""

    operation: Operation


@dataclass(frozen=True)
class Arranged:
    """This wrapper marks an operation that needs its inputs in another layout.

    `arrange` converts the inputs. Only the time of a request includes that conversion.
    """

    operation: Operation
    arrange: Callable[..., Sequence[Array]]


def whole_call(
    work: Callable[..., Any],
    inputs: Sequence[Array] = (),
    place: Callable[[], Sequence[Array]] | None = None,
    allocate: Call | None = None,
    fetch: Callable[[Any], Any] | None = None,
) -> Call:
    """Return what lies within a clock: placing the inputs, allocating an output, the work, and its fetch.

    A step that would do nothing is None, because even an empty call costs a tenth of a small operation.
    """

    def call() -> Any:
        arguments = place() if place else inputs
        result = work(*arguments, allocate()) if allocate else work(*arguments)
        return fetch(result) if fetch else result

    return call if place or allocate or fetch else functools.partial(work, *inputs)


class BoundOperation:
    """A bound operation has its back end and its host inputs, and builds the calls that are timed.

    Every choice is made beforehand, so that none is made inside a timed call. The constructor chooses three
    functions by the workload's source and destination memory: `place` moves a host input to where the
    operation reads it, `output` allocates an output, and `fetch` waits for a result and returns it as a host
    array.
    """

    fills_output = True  # the operation writes into the `out` that it is given
    renews_inputs = False  # each call gets new values, and the case's own only within `on_checked_inputs`

    def __init__(
        self,
        backend: Runtime,
        workload: Workload,
        operation: Operation | SingleThreaded | Arranged,
        hosts: Sequence[HostArray],
        shape: Shape,  # the shape of the output
        repeat: int,
    ) -> None:
        self.backend, self.hosts, self.shape, self.repeat = backend, hosts, shape, repeat
        self.operation = operation if callable(operation) else operation.operation
        self.is_single_threaded = isinstance(operation, SingleThreaded) and not backend.target.is_accelerator
        self.arrange = operation.arrange if isinstance(operation, Arranged) else None
        self.weights: dict[int, Array] = {}  # the inputs that stay on the device, by position
        # The rows of one case may share their inputs on an accelerator, which are then uploaded only once.
        self.uploads: dict[int, Array] | None = None
        self.cold_bytes = 0  # the size of the cache that each call must find its inputs outside of, if any
        self.stays_on_device = workload.stays_on_device
        self.ends_on_device = workload.destination == Memory.DEVICE
        self.caches_result = backend.caches_downloads and workload.destination == Memory.HOST
        if self.caches_result and repeat > 1:
            raise Unsupported("this library downloads an array only once, so there is nothing to repeat")

        pageable = functools.partial(np.empty, shape, backend.numpy_dtype)
        movers: dict[Memory, Callable[[HostArray], Array]] = {
            Memory.DEVICE: backend.upload,
            Memory.HOST: lambda host: host,
            Memory.PINNED: backend.pin,
        }
        outputs: dict[Memory, Call] = {
            Memory.DEVICE: pageable if backend.xp is np else functools.partial(backend.empty, shape),
            Memory.HOST: pageable,
            Memory.PINNED: lambda: backend.pin(pageable()),
        }
        self.place, self.output = movers[workload.source], outputs[workload.destination]
        self.fetch: Callable[[Array], HostArray] = (
            backend.download if self.ends_on_device else lambda result: np.asarray(backend.wait(result))
        )

    @property
    def moving(self) -> list[int]:
        """Return the positions of the inputs that each request uploads."""
        return [position for position in range(len(self.hosts)) if position not in self.weights]

    def placed(self, place: Callable[[HostArray], Array]) -> list[Array]:
        """Return all the inputs, passing each through `place` unless it is already on the device."""
        return [self.weights[at] if at in self.weights else place(x) for at, x in enumerate(self.hosts)]

    def inputs_in_place(self) -> list[Array]:
        """Return the inputs ready for a launch. Wait for the uploads, so that they are not timed later."""
        uploads = {} if self.uploads is None else self.uploads
        for at in self.moving:
            if at not in uploads:
                uploads[at] = self.backend.wait(self.place(self.hosts[at]))
        inputs = [(self.weights | uploads)[at] for at in range(len(self.hosts))]
        return list(map(self.backend.wait, self.arrange(*inputs))) if self.arrange else inputs

    def reusable_output(self) -> Array:
        return self.backend.reusable(self.shape) if self.ends_on_device else self.output()

    def poisoned(self, out: Array) -> Array:
        """Return the output filled with NaN, so that any element that is not written later shows."""
        if self.ends_on_device:
            return self.backend.poison(out)
        if self.backend.immutable:
            return np.full(self.shape, math.nan, self.backend.numpy_dtype)
        out[...] = math.nan
        return out

    def launch(self, inputs: Sequence[Array], out: Array) -> Call:
        """Return a call that queues the operation once, without waiting."""
        return self.backend.bind(self.operation, inputs, out)

    def launches(self, inputs: Sequence[Array], out: Array) -> Call:
        """Return a call that queues the operation `repeat` times, without waiting."""
        return repeated(self.launch(inputs, out), self.repeat)

    def rotation(self, copy: Callable[[], T], is_on_host: bool) -> Rotation[T]:
        size = sum(each.nbytes for each in self.hosts)
        return Rotation(copy, size, self.cold_bytes, None if is_on_host else self.backend)

    @functools.cached_property
    def _cold_inputs(self) -> Rotation[Sequence[Array]]:
        def copy() -> Sequence[Array]:
            inputs = [self.place(host_copy(each)) for each in self.hosts]
            return list(map(self.backend.wait, self.arrange(*inputs) if self.arrange else inputs))

        return self.rotation(copy, is_on_host=False)

    def _cold_launches(self, out: Array) -> Callable[[int], Call]:
        """Return a step that prepares so many launches, each on the next copy of the inputs."""
        queue, operation = list[Sequence[Array]](), self.operation
        launch = self.backend.bind(lambda out: operation(*queue.pop(), out), (), out)

        def prepare(count: int) -> Call:
            queue[:] = [self._cold_inputs.advance() for _ in range(count)]
            return repeated(launch, count)

        return prepare

    def resident(self, inputs: Sequence[Array], out: Array) -> TimedCall:
        """Return the timed call that runs the operation `repeat` times on data in place, and waits."""
        wait = self.backend.wait
        if self.cold_bytes:
            prepare, fetch = self._cold_launches(out), None if self.backend.synchronous else wait
            return TimedCall(lambda: whole_call(prepare(1), fetch=fetch))
        if self.caches_result:  # so each download gets a new array
            return TimedCall(lambda: whole_call(self.launches(self.inputs_in_place(), out), fetch=wait))
        launches = self.launches(inputs, out)
        return TimedCall.of(launches if self.backend.synchronous else whole_call(launches, fetch=wait))

    def device_clock(
        self, inputs: Sequence[Array], out: Array, seconds: float, cache_bytes: int
    ) -> DeviceClock:
        """Return the device's clock for `repeat` launches, which take about `seconds` by the host's."""
        if self.cold_bytes:
            return self.backend.queue_clock(
                self._cold_launches(out), seconds, len(self._cold_inputs.copies) // 4
            )
        return self.backend.device_clock(self.operation, inputs, out, self.repeat, seconds)

    @property
    def takes_hosts(self) -> bool:
        """Return whether a request can hand the host's arrays straight to the operation.

        A jitted function uploads its own arguments, several times faster than device_put.
        """
        uploads_itself = self.backend.immutable and self.repeat == 1
        return self.stays_on_device and not self.arrange and (self.backend.xp is np or uploads_itself)

    def _repeated_operation(self) -> Operation:
        operation, times = self.operation, range(self.repeat)

        def chained(*arrays: Array) -> Array:
            *inputs, out = arrays
            for _ in times:
                out = operation(*inputs, out)
            return out

        return chained if self.repeat > 1 else operation

    def request(self) -> TimedCall:
        """Return the timed call that uploads, runs the operation `repeat` times and fetches the result."""
        if not self.cold_bytes:
            return TimedCall.of(self._request(self.hosts))
        rotation = self.rotation(lambda: list(map(host_copy, self.hosts)), is_on_host=True)
        return TimedCall(lambda: self._request(rotation.advance()))

    def _request(self, hosts: Sequence[HostArray]) -> Call:
        arrange, place = self.arrange, self.place

        def placed() -> Sequence[Array]:
            return arrange(*map(place, hosts)) if arrange else [*map(place, hosts)]

        work, fetch = self._repeated_operation(), None if self.backend.xp is np else self.fetch
        return whole_call(work, hosts, None if self.takes_hosts else placed, self.output, fetch)

    def outputs(self, result: Any) -> list[Array]:
        """Return the arrays and numbers that a result consists of."""
        return [result]

    def from_outputs(self, outputs: list[HostArray]) -> Any:
        """Return what `fetch` would give for a result with these outputs."""
        return outputs[0]

    def pinned_staging(self, buffers: Sequence[HostArray]) -> Callable[[], Sequence[Array]]:
        """Return a step that copies these pinned buffers into the moving inputs, which stay allocated.

        Every input and output starts as zeros, so that a copy which is left out or not waited for gives a
        wrong answer.
        """
        backend, arrange = self.backend, self.arrange
        if not all(self.hosts[at].flags.c_contiguous for at in self.moving):
            raise Unsupported("the pinned buffers would not keep the layout of its inputs")
        inputs = self.placed(lambda host: backend.wait(backend.upload(np.zeros(host.shape, host.dtype))))
        uploads = [(buffer, inputs[at]) for at, buffer in zip(self.moving, buffers, strict=True)]

        def stage() -> Sequence[Array]:
            for buffer, array in uploads:
                backend.copy_in(buffer, array)
            return arrange(*inputs) if arrange else inputs

        return stage

    def pinned_fetch(self, first_output: Any) -> Callable[[Any], Any]:
        """Return a step that copies a result into pinned buffers, which have the shapes of this output."""
        backend = self.backend
        buffers = [
            backend.pin(np.zeros(x.shape, x.dtype)) if isinstance(x, np.ndarray) else None
            for x in self.outputs(first_output)
        ]

        def copied(output: Any, buffer: HostArray) -> HostArray:
            if output.shape != buffer.shape:
                raise Unsupported("the size of an output depends on the values, so no buffer can be reused")
            return backend.copy_out_pinned(output, buffer)

        def fetch(result: Any) -> Any:
            pairs = zip(self.outputs(result), buffers, strict=True)
            return self.from_outputs(backend.wait([x if to is None else copied(x, to) for x, to in pairs]))

        return fetch

    def pinned_request(self) -> TimedCall:
        """Return a request whose inputs and outputs lie in pinned buffers, which it reuses."""
        stage = self.pinned_staging([self.backend.pin(host) for host in self.hosts])
        work, out = self._repeated_operation(), self.poisoned(self.reusable_output())
        fetch = self.pinned_fetch(self.fetch(work(*stage(), out)))
        return TimedCall.of(whole_call(work, place=stage, allocate=lambda: out, fetch=fetch))

    def renew(self) -> None:
        """Bring `hosts`, `weights` and `operation` up to date, for a request that is made step by step."""

    def on_checked_inputs(self) -> contextlib.AbstractContextManager[object]:
        """Return a context in which the timed calls get the inputs that the reference was computed from."""
        return contextlib.nullcontext()

    def captured(self, result: Any, is_fetched: bool) -> Any:
        """Return a timed call's result on the host. `is_fetched` says that it is there already."""
        return result if is_fetched else self.fetch(result)

    def check(self, checker: Callable[[], AccuracyChecker], output: Any, again: Callable[[], Any]) -> Verdict:
        """Return the verdict on a captured output. `again` makes the timed call, and captures its output."""
        return checker()(output)
