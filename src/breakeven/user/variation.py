"""Give each call other values than the last, so that no cache of results can answer it.

The values stay close to the user's own, which may be sorted, symmetric or indices. So the reference run tries
the gentlest change first, and keeps the first one that the code accepts and that changes its answer.
"""

import enum
import functools
import itertools
import math
import random
from collections.abc import Callable, Collection, Sequence
from types import EllipsisType
from typing import NamedTuple, TypeAlias

import numpy as np

from breakeven.core.arrays import HostArray

Part: TypeAlias = tuple[slice, ...] | EllipsisType  # a block of an array, or all of it

STEPS = 4
CUTS = 3  # four pieces give even a short axis thousands of orders
# The factor is one to two spreads below 1. A spread is a few error limits, so that an old answer is wrong.
MIN_SPREAD, MAX_SPREAD, LIMITS_PER_SPREAD = 2**-7, 0.2, 3
SMALL_OFFSET = 1e-3
CLEAR_CHANGE = 1e-3  # of an output's largest value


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


def _steps(array: HostArray, is_generated: bool, is_structure: bool) -> list[Variation]:
    """Return the ways to vary the array, from the gentlest. Every array has as many."""
    if is_generated:  # its values mean nothing
        orders = [Order.SHUFFLED] * (STEPS - 1) + [Order.RESAMPLED]
        return [Variation(True, order, max_spread=MAX_SPREAD) for order in orders]
    scaled = Variation(has_fractions(array))
    if is_structure or not array.size:
        return [scaled] * STEPS
    is_uniform = array.dtype.kind in "fc" and (array == array.flat[0]).all()  # as a state at rest is
    if is_uniform and not scaled.scales:
        return [Variation()] * (STEPS - 1) + [Variation(True, offset=0 if array.any() else SMALL_OFFSET)]
    # Short integers are pixels or samples. Longer ones may be indices, and then their order may be the work.
    is_signal = array.dtype.kind in "iu" and array.itemsize <= 2
    if array.ndim == 1 and array.dtype.kind != "c" and (array[1:] >= array[:-1]).all():
        resampled = Variation(False, Order.RESAMPLED, is_sorted=True)
        return [resampled if is_signal else scaled, scaled, Variation(), resampled]
    shuffled, both = Variation(False, Order.SHUFFLED), scaled._replace(order=Order.SHUFFLED)
    return [shuffled if is_signal else scaled, both, shuffled, Variation(False, Order.RESAMPLED)]


def _change(outputs: Sequence[HostArray], others: Sequence[HostArray]) -> float:
    """Return how far the outputs have moved, as a share of their largest values."""

    def moved(first: HostArray, second: HostArray) -> float:
        if first.shape != second.shape or first.dtype.kind in "biu":
            return float(not np.array_equal(first, second))
        finite = np.isfinite(first) & np.isfinite(second)
        gap, size = (np.abs(x[finite]).max(initial=0) for x in (first - second, first))
        return float(gap / size if size else math.ceil(min(gap, 1)))

    return max(map(moved, outputs, others), default=0.0)


class Plan(NamedTuple):
    """Holds the variation of each input, and how far that moved the answer."""

    variations: tuple[Variation, ...]
    change: float = 0.0


class Planner:
    """Chooses how the inputs vary. `attempt` gives the outputs for other inputs, or None if they do not suit.

    `generated` inputs are standard normal, and `structures` are the arrays of a sparse matrix.
    """

    def __init__(
        self,
        inputs: Sequence[HostArray],
        outputs: Sequence[HostArray],
        part_of: Callable[[int], Part],
        attempt: Callable[[list[HostArray]], list[HostArray] | None],
        generated: Collection[int],
        structures: Collection[int],
    ) -> None:
        self.inputs, self.outputs, self.generated = inputs, outputs, generated
        self._part_of, self._attempt = functools.cache(part_of), attempt
        self._steps = functools.cache(lambda at: _steps(inputs[at], at in generated, at in structures))
        self._changes: dict[str, float | None] = {}

    def _change(self, variations: Sequence[Variation], with_spread: float = MIN_SPREAD) -> float | None:
        """Return how far they move the answer at their lowest factor, or None if they do not suit."""
        if (key := f"{variations} {with_spread}") not in self._changes:
            generator, lowest = random.Random(0), 1 - 2 * with_spread
            varied = [x.applied(self.inputs[at], generator, lowest) for at, x in enumerate(variations)]
            others = None if all(map(np.array_equal, varied, self.inputs)) else self._attempt(varied)
            self._changes[key] = None if others is None else _change(self.outputs, others)
        return self._changes[key]

    def plan(self, groups: Sequence[Collection[int]], reorders: bool) -> Plan:
        """Return the gentlest variations that clearly move the answer, or else those that move it most.

        `groups` hold the positions that may vary, and a later one is used only if no earlier one moves it.
        The user's own data keeps its order unless the plan `reorders` it.
        """

        def variation(at: int, step: int, group: Collection[int]) -> Variation:
            found = self._steps(at)[step] if at in group else Variation()
            found = found if reorders or at in self.generated else found._replace(order=Order.KEPT)
            return found._replace(part=self._part_of(at)) if found.varies else Variation()

        best = Plan((Variation(),) * len(self.inputs))
        for group in groups:
            for step in range(STEPS):
                variations = tuple(variation(at, step, group) for at in range(len(self.inputs)))
                if (change := self._change(variations)) is not None and change >= best.change:
                    best = Plan(variations, change)
                if best.change >= CLEAR_CHANGE:
                    return best
            if best.change:
                break
        return best

    def widened(self, plan: Plan, wanted: float) -> Plan:
        """Return the plan with factors of the spread that is `wanted`, if the code accepts them."""
        is_narrow = any(each.scales and each.max_spread < wanted for each in plan.variations)
        if not is_narrow or self._change(plan.variations, wanted) is None:
            return plan
        return plan._replace(variations=tuple(each._replace(max_spread=wanted) for each in plan.variations))
