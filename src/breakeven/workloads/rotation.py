"""Go round copies of a call's inputs, so that each has left the cache before its turn comes again.

Flushing the cache before each call would be simpler, but would evict the interpreter's own code too.
"""

import random
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from breakeven.core.host import CACHE_MULTIPLE
from breakeven.devices.runtime import Runtime

T = TypeVar("T")

MAX_COPIES = 1024


class Rotation(Generic[T]):
    """Holds copies of `size` bytes each. Small ones are too few to fill the cache, and each gets a filler.

    The fillers lie on the `device`, or without one on the host.
    """

    def __init__(self, copy: Callable[[], T], size: int, cache_bytes: int, device: Runtime | None) -> None:
        lap_bytes = CACHE_MULTIPLE * cache_bytes
        count = min(MAX_COPIES, -(-lap_bytes // max(1, size)))
        self.copies, self._device, self._next = [copy() for _ in range(count)], device, 0
        random.shuffle(self.copies)  # or reading one would prefetch the next
        elements = max(0, lap_bytes // count - size) // 4
        fillers = (np.ones(elements, np.float32) for _ in range(count if elements else 0))
        self._fillers = [device.wait(device.upload(each)) if device else each for each in fillers]

    def advance(self) -> T:
        """Return the copy that has been left alone for longest."""
        at, self._next = self._next, (self._next + 1) % len(self.copies)
        if self._fillers and self._device:
            self._device.wait(self._device.xp.max(self._fillers[at]))
        elif self._fillers:
            self._fillers[at].max()
        return self.copies[at]
