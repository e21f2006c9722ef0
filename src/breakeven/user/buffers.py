"""Hold a copy of one of the user's inputs, and give it new values between calls, outside the clock."""

import functools
import operator
import random
from collections.abc import Callable

import numpy as np

from breakeven.backends.base import Backend
from breakeven.core.arrays import Array, HostArray, host_copy
from breakeven.user import variation
from breakeven.user.variation import Part, Variation

# This is not seeded, so that a cache on disk cannot know the values from an earlier pass.
_generator = random.Random()
new_seed = _generator.random

Step = Callable[[], object]


class InputBuffer:
    """The buffer keeps its address, as a captured graph or a plan may need that.

    It lies in `host` if that is given, and otherwise on the device. Where the library works on the host's
    memory, it is both.
    """

    def __init__(
        self, backend: Backend, source: HostArray, how: Variation, error_limit: float, host: HostArray | None
    ) -> None:
        self.backend, self.source, self.how, self.error_limit = backend, source, how, error_limit
        self.host = host_copy(source) if host is None and backend.shares_host_memory else host
        self.array: Array = self._placed() if self.host is None or backend.shares_host_memory else None
        self._base = how.base(source)
        self._is_unused, self._is_foreign = True, False  # it holds the source's values, or some others'

    def _placed(self) -> Array:
        backend = self.backend
        if self.host is not None:
            return backend.upload(self.host[...])  # a view, as the code may change its shape or its flags
        may_alias = not (backend.target.is_accelerator or backend.immutable)
        return backend.wait(backend.upload(host_copy(self.source) if may_alias else self.source))

    def _write(self, part: Part, values: HostArray) -> None:
        if self.host is not None:
            self.host[part] = values
            if part is ... and self.array is not None:
                self.array = self._placed()
        elif self.backend.immutable:
            (whole := host_copy(self.source))[part] = values
            self.array = self.backend.upload(whole)
        else:
            if tuple(self.array.shape) != self.source.shape:
                self.array = self._placed()
            self.backend.assign(self.array, part, self.backend.upload(np.array(values, order="C")))

    def values(self) -> HostArray:
        """Return what it holds now, in memory that no call can change."""
        if self._is_unused or not (self.how.varies or self._is_foreign):
            return self.source
        return np.array(self.backend.download(self.array) if self.host is None else self.host)

    def set(self, values: HostArray) -> None:
        """Give it exactly these values."""
        if not (self._is_unused and values is self.source):
            self._write(..., values)
        self._is_unused, self._is_foreign = False, values is not self.source

    def _rearrange(self) -> None:
        values = self._base
        if self.host is None:
            self._write(self.how.part, self.how.rearrange(values, np.empty_like(values), _generator))
        else:
            self.how.rearrange(values, self.host[self.how.part], _generator)

    def _restoring(self, part: Part, values: HostArray) -> Step:
        if self.host is None:
            return functools.partial(self._write, part, values)
        return functools.partial(operator.setitem, self.host[part], ..., values)

    def multiplier(self) -> Callable[[float], object]:
        """Return a function that multiplies the part that matters by a factor, where it lies."""
        backend, part = self.backend, self.how.part
        if self.host is None:
            return lambda factor: setattr(self, "array", backend.scaled(self.array, part, factor))
        return backend.host_multiplier(self.host[part])

    def _scaling(self, is_restored: bool, seed: float) -> Step:
        """Return a step that gives the part a new factor. Unless it `is_restored`, it has the last one."""
        multiply, draw, last, place = self.multiplier(), random.Random(seed).random, 1.0, seed
        spread = min(variation.spread(self.error_limit), self.how.max_spread)

        def step() -> None:
            nonlocal last, place
            place = (place + 0.25 + draw() / 2) % 1  # far enough from the last to change a 16-bit value
            factor = 1 - spread * (1 + place)
            multiply(factor / last)
            last = 1.0 if is_restored else factor

        return step

    def renew(self, written: Part | None, seed: float) -> list[Step]:
        """Restore the part that a call has `written`, and vary the input.

        Inputs with the same `seed` get the same factors, so that values keep to their side of a bound.
        Return steps that do so again for the following calls, with as little code as they can. Any code that
        runs between two calls displaces theirs from the processor, which slows one of 5 µs by a fifth.
        """
        how, steps = self.how, list[Step]()
        if self._is_foreign:
            self.set(self.source)
        self._is_unused = False
        if written is not None:
            self._write(written, self.source[written])
            steps += (
                [] if how.varies and how.part is ... else [self._restoring(written, self.source[written])]
            )
        if how.varies:
            self._rearrange()
        if not how.scales:
            return [*steps, self._rearrange] if how.varies else steps
        (scale := self._scaling(written is not None, seed))()
        return [scale] if written is None else [*steps, self._restoring(how.part, self._base), scale]
