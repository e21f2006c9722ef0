"""Say how an input differs from one call to the next, so that no cache of results can answer a call."""

import enum
import itertools
import random
from types import EllipsisType
from typing import NamedTuple, TypeAlias

import numpy as np

from breakeven.core.arrays import HostArray

Part: TypeAlias = tuple[slice, ...] | EllipsisType  # a block of an array, or all of it

CUTS = 3  # four pieces give even a short axis thousands of orders
# The factor is one to two spreads below 1. A spread is a few error limits, so that an old answer is wrong.
MIN_SPREAD, MAX_SPREAD, LIMITS_PER_SPREAD = 2**-7, 0.2, 3


class Order(enum.Enum):
    """An input keeps its order, or is cut along its longest axis into pieces that are shuffled or redrawn."""

    KEPT = enum.auto()
    SHUFFLED = enum.auto()
    RESAMPLED = enum.auto()  # the pieces may overlap, which changes a sum or a histogram too


class Variation(NamedTuple):
    """Says how one input differs from call to call. By default it does not."""

    scales: bool = False  # it is multiplied by a factor near 1
    order: Order = Order.KEPT
    is_sorted: bool = False  # it must stay so
    max_spread: float = MIN_SPREAD  # the code is known to accept the factors of this one
    offset: float = 0.0  # this is added first, because no factor or order changes zeros
    part: Part = ...  # the answer depends on nothing else, and touching the rest would only empty the caches

    @property
    def varies(self) -> bool:
        return self.scales or self.order is not Order.KEPT

    def rearrange(self, values: HostArray, out: HostArray, generator: random.Random) -> HostArray:
        """Write the values to `out` in a new order, and return it."""
        if self.order is Order.KEPT or values.size < 2:
            out[...] = values
            return out
        length = max(values.shape)
        source, destination = (x.swapaxes(0, values.shape.index(length)) for x in (values, out))
        cuts = sorted(generator.sample(range(1, length), min(CUTS, length - 1)))
        first, *pieces = itertools.pairwise([0, *cuts, length])
        generator.shuffle(pieces)
        pieces.insert(generator.randint(1, len(pieces)), first)  # never the order that it had
        filled = 0
        for start, end in pieces:
            count = end - start
            if self.order is Order.RESAMPLED:
                start = generator.randint(0, length - count)
            destination[filled : filled + count] = source[start : start + count]
            filled += count
        if self.is_sorted:
            out.sort()
        return out

    def base(self, array: HostArray) -> HostArray:
        """Return the values that are rearranged and scaled."""
        part = array[self.part]
        return part + part.dtype.type(self.offset) if self.offset else part

    def applied(self, array: HostArray, generator: random.Random, factor: float) -> HostArray:
        """Return a varied copy of the array."""
        result = np.copy(array)
        self.rearrange(self.base(array), result[self.part], generator)
        if self.scales:
            result[self.part] *= factor
        return result


def spread(error_limit: float) -> float:
    """Return the spread of the factors. They lie below 1, so that probabilities stay in their range."""
    return min(max(LIMITS_PER_SPREAD * error_limit, MIN_SPREAD), MAX_SPREAD)


def has_fractions(array: HostArray) -> bool:
    """Return whether the array holds measurements, and not whole numbers that may be labels or counts."""
    return array.dtype.kind not in "biu" and not np.array_equal(array, np.round(array), equal_nan=True)
