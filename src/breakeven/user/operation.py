"""Run the user's code on a target. Only the call is within the clock, and all of its work is."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from breakeven.backends.base import Backend
from breakeven.backends.cuda import CudaBackend, EventClock, calls_between_events
from breakeven.core.arrays import Array, HostArray, Operation, host_copy
from breakeven.core.errors import Unsupported
from breakeven.core.trees import leaves
from breakeven.devices.runtime import Call, DeviceClock, TimedCall
from breakeven.user.buffers import InputBuffer
from breakeven.user.checker import UserChecker
from breakeven.user.examiner import Captured, Examiner
from breakeven.user.feeding import Feeder
from breakeven.user.reference import is_view
from breakeven.workloads.accuracy import AccuracyChecker, Verdict
from breakeven.workloads.operation import BoundOperation, whole_call
from breakeven.workloads.rotation import Rotation
from breakeven.workloads.spec import Workload

NUMBERS = frozenset[type]([bool, int, float, complex, *np.sctypeDict.values()])
# Before a checked call, this many freed blocks of each output's size are filled with NaN, or one large one.
POISONED_BLOCKS, MAX_SMALL_BYTES = 3, 2**25
# This holds a stream for about ten milliseconds, in which the host can queue a call.
PROBE_CYCLES = 20_000_000
OTHER_STREAM = (
    "part of its work runs on a stream that is not ordered with the caller's, where events cannot time it: "
    "use the resident scope, or make the streams wait for each other"
)


class UserOperation(BoundOperation):
    """Binds the user's code to a back end. It takes no `out`, and makes outputs of any number and dtype."""

    fills_output, renews_inputs = False, True

    def __init__(self, backend: Backend, workload: Workload, feeder: Feeder, examiner: Examiner, repeat: int):
        super().__init__(backend, workload, feeder.operation, feeder.sources, (), repeat)
        self.feeder, self.examiner = feeder, examiner
        self.output, self.fetch = lambda: None, self._fetch
        self._buffers: Sequence[InputBuffer] = ()  # those of the latest timed call
        self._used: list[list[InputBuffer]] = []  # with a cold cache, the copies that are to be renewed
        self._has_device_clock = self._is_stream_checked = self._returns_plain = False

    @functools.cached_property
    def _plain(self) -> frozenset[type]:
        """Return the classes of the results that no code of the user's can be hidden in."""
        return frozenset([*self.backend.array_classes, *NUMBERS, type(None)])

    def _download(self, leaf: Any) -> Any:
        """Bring one output to the host. Raise Unsupported unless it is a finished array of the target's."""
        backend = self.backend
        if type(leaf) in NUMBERS or (isinstance(leaf, np.generic) and leaf.dtype.type is type(leaf)):
            return leaf
        if isinstance(leaf, np.ndarray) and backend.xp is not np:
            raise Unsupported("it returns a numpy array, so numpy did the work")
        if type(leaf) not in self._plain:
            raise Unsupported(
                f"it returns a {type(leaf).__name__}, which could put its work off until it is read, after "
                f"the clock has stopped: return {backend.spec.library}'s own arrays"
            )
        if not backend.holds(leaf):
            raise Unsupported(
                f"an output does not lie on {backend.target}, so other hardware or code made it"
            )
        return backend.download(leaf)

    def _fetch(self, result: Any) -> Any:
        outputs = leaves(result)
        if self.backend.spec.has_events:  # a download would wait only for its own stream
            self.backend.wait_for_device(outputs)
        return list(map(self._download, outputs)) if result is not None else None

    def _is_plain(self, result: Any) -> bool:
        plain = self._plain
        return type(result) in plain or (
            type(result) in (tuple, list) and plain.issuperset(map(type, result))
        )

    def _finish(self, result: Any) -> Any:
        """Open any container of the user's, which could hold work back, and wait for the device."""
        self._returns_plain = self._is_plain(result)
        return self.backend.wait_for_device(result if self._returns_plain else leaves(result))

    def outputs(self, result: Any) -> list[Array]:
        return leaves(result)

    def from_outputs(self, outputs: list[HostArray]) -> Any:
        return outputs

    def reusable_output(self) -> None:
        return None

    def poisoned(self, out: Array) -> Array:
        return out

    def launch(self, inputs: Sequence[Array], out: Array) -> Call:
        return functools.partial(self.operation, *inputs)

    def _timed(
        self, buffers: Sequence[InputBuffer], call: Callable[[Operation], Call], launches: int
    ) -> TimedCall:
        """Return the timed call that `call` makes of so many launches, once the buffers have been renewed.

        On the host's own memory, each launch is prepared and clocked by itself.
        """
        steps = launches if self.backend.shares_host_memory else 1
        feeder, counter, is_immutable = self.feeder, itertools.count(1), self.backend.immutable
        self._buffers, feeder.quick_calls = buffers, 0
        work: Operation
        ready: Call

        def prepare(is_last: bool = True) -> Call:
            nonlocal work, ready
            if not feeder.quick_calls:
                work = feeder.prepare(buffers, launches // steps, is_last)
                return (ready := call(work))
            feeder.quick_calls -= 1
            for step in feeder.quick_steps:
                step()
            return call(work) if is_immutable and feeder.quick_steps else ready

        def prepare_each() -> Call:
            whole = prepare(is_last := not next(counter) % steps)
            return whole if is_last else self._in_place(work)

        return TimedCall(prepare_each if steps > 1 else prepare, steps=steps)

    def _rotating(
        self, rotation: Rotation[list[InputBuffer]], call: Callable[[Operation], Call]
    ) -> Callable[[int], Call]:
        """Return a step that prepares so many calls, each on the next copy of the inputs.

        Renewing a copy brings it into the cache, so that is done after its call, and not before.
        """

        def prepare(count: int) -> Call:
            for each in self._used:
                self.feeder.renew(each)
            self._used = [rotation.advance() for _ in range(count)]
            *earlier, self._buffers = self._used
            last = call(self.feeder.work_on(self._buffers))
            launches = [self.launch([x.array for x in each], None) for each in earlier]

            def calls() -> Any:
                for launch in launches:
                    launch()
                return last()

            return calls if launches else last

        return prepare

    @functools.cached_property
    def _cold_buffers(self) -> Rotation[list[InputBuffer]]:
        return self.rotation(self.feeder.renewed_copy, is_on_host=False)

    def _in_place(self, work: Operation) -> Call:
        is_finished = self._returns_plain and self.backend.synchronous
        return whole_call(work, [x.array for x in self._buffers], fetch=None if is_finished else self._finish)

    def inputs_in_place(self) -> list[Array]:
        self._buffers = self.feeder.buffers()
        return [each.array for each in self._buffers]

    def resident(self, inputs: Sequence[Array], out: Array) -> TimedCall:
        if self.cold_bytes:
            return TimedCall(functools.partial(self._rotating(self._cold_buffers, self._in_place), 1))
        return self._timed(self._buffers, self._in_place, self.repeat)

    def device_clock(
        self, inputs: Sequence[Array], out: Array, seconds: float, cache_bytes: int
    ) -> DeviceClock:
        backend, feeder, buffers = self.backend, self.feeder, self._buffers
        self._has_device_clock = True
        if not isinstance(backend, CudaBackend):  # a compiled program keeps nothing, and changes no input
            with feeder.fixed(feeder.sources):
                work = feeder.prepare(buffers)
            with_out = functools.wraps(work)(lambda *arrays: work(*arrays[:-1]))
            return backend.device_clock(with_out, [x.array for x in buffers], None, self.repeat, seconds)

        def queued(work: Operation) -> Call:
            return whole_call(work, [each.array for each in self._buffers])

        if self.cold_bytes:
            launches = self._rotating(self._cold_buffers, queued)
            return backend.queue_clock(launches, seconds, len(self._cold_buffers.copies) // 4)
        # Each call between two events has inputs of its own. Together they must still fit the cache.
        fitting = cache_bytes // 2 // max(1, self.repeat * feeder.renewed_bytes())
        calls = max(1, min(calls_between_events(self.repeat, seconds), fitting))
        return EventClock(backend, self._timed(buffers, queued, calls * self.repeat), calls)

    def _on_host(self, buffers: Sequence[InputBuffer]) -> None:
        """Take the buffers' arrays for a request's `hosts` and `weights`."""
        self.weights = {at: buffers[at].array for at in self.feeder.staying}
        self.hosts = [each.source if each.host is None else each.host[...] for each in buffers]

    def request(self) -> TimedCall:
        upload, moving = (
            self.backend.upload,
            [at for at in range(len(self.hosts)) if at not in self.feeder.staying],
        )

        def call(work: Operation) -> Call:
            if self.backend.xp is np:
                return self._in_place(work)
            self._on_host(self._buffers)
            given = self.placed(lambda host: host)

            def uploaded() -> list[Array]:
                arrays = given.copy()
                for at in moving:
                    arrays[at] = upload(arrays[at])
                return arrays

            return whole_call(work, given, None if self.takes_hosts else uploaded, fetch=self._fetch)

        if not self.cold_bytes:
            return self._timed(self.feeder.buffers(host_copy), call, self.repeat)
        rotation = self.rotation(lambda: self.feeder.renewed_copy(host_copy), is_on_host=True)
        return TimedCall(functools.partial(self._rotating(rotation, call), 1))

    def pinned_request(self) -> TimedCall:
        self._on_host(buffers := self.feeder.buffers(self.backend.pin))
        pinned, self.hosts = self.hosts, self.feeder.sources  # these have the layout that must be kept
        stage = self.pinned_staging([pinned[at] for at in self.moving])
        fetch = self.pinned_fetch(self._fetch(self.feeder.prepare(buffers)(*stage())))

        def finish(result: Any) -> Any:
            return fetch(self._finish(result))

        return self._timed(buffers, lambda work: whole_call(work, place=stage, fetch=finish), self.repeat)

    def renew(self) -> None:
        self.operation = self.feeder.prepare(self._traced)
        self._on_host(self._traced)

    @functools.cached_property
    def _traced(self) -> list[InputBuffer]:
        return self.feeder.buffers(host_copy)

    def _poison_free_memory(self) -> None:
        """Fill with NaN the memory that the next outputs will get, as it may hold a rival's right answer."""
        backend = self.backend
        blocks = [
            backend.poison(backend.empty((size // backend.dtype.itemsize,)))
            for size in ([] if backend.immutable else self.feeder.data.output_bytes)
            for _ in range(POISONED_BLOCKS if size <= MAX_SMALL_BYTES else 1)
        ]
        del blocks

    @contextlib.contextmanager
    def on_checked_inputs(self) -> Iterator[None]:
        if self.feeder.has_run:  # a cold call must find the allocator untouched
            self._poison_free_memory()
        with self.feeder.fixed(self.feeder.sources):
            yield

    def captured(self, result: Any, is_fetched: bool) -> Captured:
        is_fetched = is_fetched and self.backend.xp is not np  # numpy's request has no such step
        if self._returns_plain and not (is_fetched or self._is_plain(result)):
            raise Unsupported(
                f"it returns a {type(result).__name__} in some calls, and plain arrays in others"
            )
        outputs = result if is_fetched else self._fetch(result)
        if outputs is None:
            outputs = [self._buffers[at].host for at in self.feeder.results]
        captured = Captured.of(outputs)
        self.feeder.learn()
        hosts = [each.host for each in self._buffers if each.host is not None]
        is_idle = outputs and not self.feeder.written and all(is_view(np.asarray(x), hosts) for x in outputs)
        return captured._replace(is_only_views=bool(is_idle))

    def check(self, checker: Callable[[], AccuracyChecker], output: Any, again: Callable[[], Any]) -> Verdict:
        def rerun(values: Sequence[HostArray]) -> Captured:
            with self.feeder.fixed(values):
                if self.backend.immutable and self._has_device_clock:  # that clock holds on to its inputs
                    return self.captured(self.resident((), None).run(), is_fetched=False)
                return again()

        verdict = self.examiner.verdict(checker, output, self.feeder.sources, rerun)
        has_events = self._has_device_clock and isinstance(self.backend, CudaBackend)
        if has_events and not (verdict.fault or self._is_stream_checked):
            self._is_stream_checked = True
            judge = checker()
            assert isinstance(judge, UserChecker)
            # The first try loads the kernels that copy, which waits for the whole device.
            if any(judge(self._in_stream_order()).fault for _ in range(2)):
                raise Unsupported(OTHER_STREAM)
        return verdict

    def _in_stream_order(self) -> list[Any]:
        """Return the outputs of a call whose inputs arrive, and whose outputs leave, on the timed stream.

        Work on another stream gets other inputs, or finishes too late, unless the two wait for each other.
        """
        backend, buffers = self.backend, self._buffers
        assert isinstance(backend, CudaBackend)
        copy = backend.namespace().copy
        for each in buffers:
            each.set(each.source)
        work = self.feeder.prepare(buffers)
        arriving = [(x.array, backend.wait(backend.upload(x.source))) for x in buffers if x.how.varies]
        self._poison_free_memory()
        backend.block(PROBE_CYCLES)
        for array, values in arriving:
            backend.assign(array, ..., values)
        outputs = leaves(work(*[each.array for each in buffers]))
        found = self._fetch([copy(x) if type(x) in backend.array_classes else x for x in outputs])
        self.feeder.quick_calls = 0  # the inputs are no longer as those steps left them
        return found
