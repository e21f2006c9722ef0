"""An operation, and how its operands get to and from the memory that it works in."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from breakeven.backends.base import Backend, Call
from breakeven.core.arrays import Array, HostArray, Operation
from breakeven.core.cases import Shape
from breakeven.core.errors import Unsupported
from breakeven.workloads.accuracy import AccuracyChecker, Verdict
from breakeven.workloads.spec import Memory, Workload


@dataclass(frozen=True)
class SingleThreaded:
    """An operation that leaves its library's thread pool unused."""

    operation: Operation


@dataclass(frozen=True)
class Arranged:
    """An operation that needs its inputs in another layout. Only a request pays for the arranging."""

    operation: Operation
    arrange: Callable[..., Sequence[Array]]


class BoundOperation:
    """Every choice is made here, once, so that none is left inside a clock."""

    fills_output = True  # the one that it is given

    def __init__(
        self,
        backend: Backend,
        workload: Workload,
        operation: Operation | SingleThreaded | Arranged,
        hosts: Sequence[HostArray],
        shape: Shape,  # of the output
        repeat: int,
    ) -> None:
        self.backend, self.hosts, self.shape, self.repeat = backend, hosts, shape, repeat
        self.operation = operation if callable(operation) else operation.operation
        self.is_single_threaded = isinstance(operation, SingleThreaded) and not backend.target.is_accelerator
        self.arrange = operation.arrange if isinstance(operation, Arranged) else None
        self.weights: dict[int, Array] = {}  # by position, the inputs that are in place for good
        self.stays_on_device = workload.stays_on_device
        self.ends_on_device = workload.destination == Memory.DEVICE
        self.caches_result = backend.caches_downloads and workload.destination == Memory.HOST
        if self.caches_result and repeat > 1:
            raise Unsupported("this library downloads an array only once, so there is nothing to repeat")

        pageable = functools.partial(np.empty, shape, backend.numpy_dtype)
        places: dict[Memory, Callable[[HostArray], Array]] = {
            Memory.DEVICE: backend.upload,
            Memory.HOST: lambda host: host,
            Memory.PINNED: backend.pin,
        }
        outputs: dict[Memory, Call] = {
            Memory.DEVICE: functools.partial(backend.empty, shape),
            Memory.HOST: pageable,
            Memory.PINNED: lambda: backend.pin(pageable()),
        }
        self.place, self.output = places[workload.source], outputs[workload.destination]
        self.fetch: Callable[[Array], HostArray] = (
            backend.download if self.ends_on_device else lambda result: np.asarray(backend.wait(result))
        )

    @property
    def moving(self) -> list[int]:
        return [position for position in range(len(self.hosts)) if position not in self.weights]

    def placed(self, place: Callable[[HostArray], Array]) -> list[Array]:
        return [self.weights[at] if at in self.weights else place(x) for at, x in enumerate(self.hosts)]

    def inputs_in_place(self) -> list[Array]:
        """Uploads are queued too, and must not be billed to what follows them."""
        inputs = self.placed(lambda host: self.backend.wait(self.place(host)))
        return list(map(self.backend.wait, self.arrange(*inputs))) if self.arrange else inputs

    def reusable_output(self) -> Array:
        return self.backend.reusable(self.shape) if self.ends_on_device else self.output()

    def poisoned(self, out: Array) -> Array:
        if self.ends_on_device:
            return self.backend.poison(out)
        if self.backend.immutable:
            return np.full(self.shape, math.nan, self.backend.numpy_dtype)
        out[...] = math.nan
        return out

    def launch(self, inputs: Sequence[Array], out: Array) -> Call:
        return self.backend.bind(self.operation, inputs, out)

    def launches(self, inputs: Sequence[Array], out: Array) -> Call:
        """Queues the operation `repeat` times, without waiting."""
        launch, further = self.launch(inputs, out), range(self.repeat - 1)

        def repeated() -> Array:
            for _ in further:
                launch()
            return launch()

        return repeated if further else launch

    def request(self) -> Call:
        """From host arrays to a host array."""
        if self.stays_on_device and self.repeat == 1 and not self.arrange:
            return self.backend.request(self.operation, self.hosts, self.shape)
        operation, arrange, times = self.operation, self.arrange or (lambda *same: same), range(self.repeat)

        def request() -> HostArray:
            inputs, out = arrange(*map(self.place, self.hosts)), self.output()
            for _ in times:
                out = operation(*inputs, out)
            return self.fetch(out)

        return request

    def check(self, checker: AccuracyChecker, output: Any) -> Verdict:
        """Return the verdict on the timed output."""
        return checker(output)
