"""Prepare each call of the user's code: new values in its inputs, and fresh ones where it overwrites them."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from breakeven.backends.base import Backend
from breakeven.core import host
from breakeven.core.arrays import Array, HostArray, Operation
from breakeven.core.errors import Unsupported
from breakeven.user.arguments import Sparse, is_integral, returning_inputs
from breakeven.user.buffers import InputBuffer, Step, new_seed
from breakeven.user.footprint import written_part
from breakeven.user.reference import UserCaseData
from breakeven.user.variation import Part

# Launches that are queued together cannot be prepared one by one, and so each gets copies of its own. If they
# overwrite nothing, they go round this many. More than a few must fit in so many bytes.
MAX_SPARES, FEW_SPARES, MAX_SPARE_BYTES = 31, 3, 2**28
# Smaller inputs stay in a core's own cache. Larger ones are back in the last level after so many passes.
MIN_SHARED_CACHE_BYTES, REFILLS = 2**22, 4
# An input is scaled where it lies, which touches no other memory. Its roundings add up for so many calls.
MAX_QUICK_CALLS = 256


@functools.cache
def _cache_bytes() -> int:
    return host.cache_bytes() or 0


def _layout(array: HostArray) -> object:
    return array.shape, array.flags.f_contiguous


class Feeder:
    """The feeder knows which inputs this version of the code overwrites, from watching its first call."""

    def __init__(
        self,
        backend: Backend,
        operation: Operation,
        hosts: Sequence[HostArray],
        data: UserCaseData,
        error_limit: float,
        is_handwritten: bool,
    ) -> None:
        self.backend, self.operation, self.data, self.error_limit = backend, operation, data, error_limit
        # An output buffer starts as NaN, so that an unwritten element shows. It needs no restoring.
        self._poisoned = [at for at in data.output_buffers if not is_integral(hosts[at])]
        self.sources = [np.full_like(x, np.nan) if at in self._poisoned else x for at, x in enumerate(hosts)]
        self.staying = [*data.resident, *data.output_buffers]  # the inputs that no request uploads
        # `cold` pays for the weights' upload, but not for our own copies on the host.
        self._staying = {} if backend.shares_host_memory else {at: self._buffer(at) for at in data.resident}
        # Until the first call has shown otherwise, a hand-written version may overwrite any input.
        suspects = () if backend.immutable else range(len(hosts)) if is_handwritten else data.changed
        self.written: dict[int, Part] = dict.fromkeys(suspects, ...)
        self._has_learnt, self._returns_nothing = backend.immutable, False
        self._first_call: list[tuple[HostArray, Array]] | None = None  # each input before and after it
        self.has_run = False
        self.quick_steps: list[Step] = []
        self.quick_calls, self._reshapes = 0, False
        self._keeps_nothing: bool | None = None
        self._fixed: Sequence[HostArray] | None = None
        self._spares: dict[tuple[int, int], InputBuffer] = {}  # by the launch and the position

    def _buffer(self, at: int, memory: HostArray | None = None) -> InputBuffer:
        return InputBuffer(self.backend, self.sources[at], self.data.variations[at], self.error_limit, memory)

    def buffers(self, on_host: Callable[[HostArray], HostArray] | None = None) -> list[InputBuffer]:
        """Return a buffer for each input. With `on_host`, the moving ones lie in the copies that it makes."""
        self._staying |= {at: self._buffer(at) for at in self.staying if at not in self._staying}
        return [
            self._staying.get(at) or self._buffer(at, on_host(source) if on_host else None)
            for at, source in enumerate(self.sources)
        ]

    def renewed_copy(self, on_host: Callable[[HostArray], HostArray] | None = None) -> list[InputBuffer]:
        """Return buffers as `buffers` does, but share none with it, and give them values of their own."""
        copy = [
            self._buffer(at, on_host(x) if on_host and at not in self.staying else None)
            for at, x in enumerate(self.sources)
        ]
        self.renew(copy)
        return copy

    def renew(self, buffers: Sequence[InputBuffer]) -> None:
        """Give the buffers their values for a much later call."""
        self.learn()
        self.backend.wait_for_device(())
        seed = new_seed()
        for at, buffer in enumerate(buffers):
            self._renew(at, buffer, seed)
        self.backend.wait_for_device([each.array for each in buffers if each.array is not None])

    def work_on(self, renewed: Sequence[InputBuffer]) -> Operation:
        """Return the work of a call on these buffers. Only a watched or a checked call has them touched."""
        self.learn()
        return self.prepare(renewed if self._fixed or not self._has_learnt else ())

    @contextlib.contextmanager
    def fixed(self, values: Sequence[HostArray]) -> Iterator[None]:
        """Give the calls in this context these inputs. Of several launches, only the last gets them."""
        self._fixed, self.quick_calls = values, 0
        try:
            yield
        finally:
            self._fixed = None

    @property
    def results(self) -> list[int]:
        """Return the positions of the inputs that are the result of a call which returns nothing."""
        if self.data.returns_inputs:
            return self.data.changed
        self.learn()
        return sorted(self.written)

    def learn(self) -> None:
        """Look at what the first call has done to its inputs, if that has not been done."""
        if self.has_run and self._keeps_nothing is None:
            self._keeps_nothing = self.backend.keeps_nothing(self.operation, self.sources)
        if self._first_call is None:
            return
        self.backend.wait_for_device([after for _, after in self._first_call])

        def download(array: Array) -> HostArray:  # the code may have asked for its gradient
            return self.backend.download(array.detach() if hasattr(array, "detach") else array)

        pairs = [(before, download(after)) for before, after in self._first_call]
        parts = list(itertools.starmap(written_part, pairs))
        # It then needs a new array for each call, and not only new values.
        self._reshapes = any(
            _layout(x) != _layout(y) for at, (x, y) in enumerate(pairs) if at not in self._poisoned
        )
        # The reference run may have seen writes that happen to change nothing in these values.
        known: dict[int, Part] = dict.fromkeys(self.data.changed if self.data.returns_inputs else (), ...)
        self.written = known | {at: part for at, part in enumerate(parts) if part is not None}
        self._first_call, self._has_learnt, self._spares = None, True, {}

    def _watched(self, before: Sequence[HostArray]) -> Operation:
        def first_call(*arrays: Array) -> Any:
            result = self.operation(*arrays)
            self._first_call, self._returns_nothing = list(zip(before, arrays, strict=True)), result is None
            return [arrays[at] for at in self.results] if result is None else result

        return first_call

    def _renew(self, at: int, buffer: InputBuffer, seed: float) -> list[Step]:
        if self._keeps_nothing:  # new values would only cost it its warm caches and its waiting threads
            buffer.set(buffer.source)
            return []
        return buffer.renew(None if at in self._poisoned else self.written.get(at), seed)

    def renewed_bytes(self) -> int:
        """Return the size of the inputs that each of several queued launches needs a copy of."""
        return sum(source.nbytes for at, source in enumerate(self.sources) if self._needs_spare(at))

    def _needs_spare(self, at: int) -> bool:
        """A sparse matrix gets none, because it would be put together anew within the clock."""
        is_sparse = any(isinstance(each, Sparse) and 0 <= at - each.start < 3 for each in self.data.slots)
        is_changed = self.data.variations[at].varies or (at in self.written and at not in self._poisoned)
        return is_changed and not (is_sparse and at not in self.data.changed)

    def _after_others(self, work: Operation, count: int, steps: list[Step]) -> Operation:
        """Return the work with this many launches before it, on copies whose renewal is added to `steps`."""
        needy = [] if self.backend.immutable else list(filter(self._needs_spare, range(len(self.sources))))
        sets = min(count, max(FEW_SPARES, MAX_SPARE_BYTES // max(1, self.renewed_bytes())))
        if not any(at in self.written for at in needy):
            sets = min(sets, MAX_SPARES)
        elif sets < count and self._has_learnt:
            raise Unsupported(
                f"it overwrites its inputs, and there is no room for {count} copies: lower --repeat"
            )
        seeds = [new_seed() for _ in range(sets)]
        for key in itertools.product(range(sets), needy):
            if key not in self._spares:
                self._spares[key] = self._buffer(key[1])
            steps += self._renew(key[1], self._spares[key], seeds[key[0]])
        operation, spares = self.operation, [{at: self._spares[x, at] for at in needy} for x in range(sets)]

        def launches(*arrays: Array) -> Any:
            for own in itertools.islice(itertools.cycle(spares), count):
                operation(*[own[at].array if at in own else array for at, array in enumerate(arrays)])
            return work(*arrays)

        return launches

    def _refilling(self, buffers: Sequence[InputBuffer]) -> list[Step]:
        """Return steps that go over the inputs as calls in a row would.

        A cache that other cores share drops data that is left alone for as long as a renewal takes.
        """
        used = [each for at, each in enumerate(buffers) if each.how.scales or at in self._poisoned]
        size = sum(each.source[each.how.part].nbytes for each in used)
        if not (self.backend.shares_host_memory and MIN_SHARED_CACHE_BYTES < size < _cache_bytes()):
            return []
        return [functools.partial(each.multiplier(), 1.0) for _ in range(REFILLS) for each in used]

    def prepare(self, buffers: Sequence[InputBuffer], launches: int = 1, is_last: bool = True) -> Operation:
        """Give the buffers their next values, and return the work of so many launches on them.

        Afterwards, `quick_steps` may prepare the same work again, for `quick_calls` further calls.
        """
        backend, steps, seed = self.backend, list[Step](), new_seed()
        self.learn()
        backend.wait_for_device(())  # work on another stream may still be using them
        for at, buffer in enumerate(buffers):
            if self._fixed and is_last:
                buffer.set(self._fixed[at])
            else:
                steps += self._renew(at, buffer, seed)
        work, self.has_run = self.operation, True
        if not self._has_learnt:
            work = self._watched([each.values() for each in buffers])
        elif self._returns_nothing and not backend.shares_host_memory:
            work = returning_inputs(work, self.results)
        if launches > 1:
            work = self._after_others(work, launches - 1, steps)
        every = [*buffers, *self._spares.values()]
        last: list[Step] = self._refilling(buffers)
        if not backend.synchronous:
            steps[:0] = [] if backend.immutable else [functools.partial(backend.wait_for_device, ())]
            last.append(lambda: backend.wait_for_device([x.array for x in every if x.array is not None]))
        for step in last:
            step()
        is_steady = (
            self._has_learnt and self._keeps_nothing is not None and not (self._fixed or self._reshapes)
        )
        self.quick_steps = [*steps, *last] if steps or not backend.immutable else []
        self.quick_calls = MAX_QUICK_CALLS if is_steady else 0
        return work
