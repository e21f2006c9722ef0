"""Choose how each input varies, by trying the gentlest change first in float64.

The user's own data may be sorted, symmetric or indices, and its values may decide how much work there is.
"""

import functools
import math
import random
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from breakeven.core.arrays import HostArray
from breakeven.user.variation import MAX_SPREAD, MIN_SPREAD, Order, Part, Variation, has_fractions

CLEAR_CHANGE = 1e-3  # of an output's largest value
SMALL_OFFSET = 1e-3
LOWEST_FACTOR = 1 - 2 * MIN_SPREAD
# A probe scales an input by this many error limits, which is too little to change a key made of rough values.
LIMITS_PER_PROBE = 4
UNVARIED = Variation()


class Probe(NamedTuple):
    """Describes a change of one input that is known to change the answer."""

    position: int
    variation: Variation
    factor: float

    def applied(self, inputs: Sequence[HostArray]) -> list[HostArray]:
        changed = self.variation.applied(inputs[self.position], random.Random(0), self.factor)
        return [changed if at == self.position else each for at, each in enumerate(inputs)]


def _ways(array: HostArray, is_structure: bool) -> list[Variation]:
    """Return the ways to vary an array of the user's, from the gentlest."""
    scaled = [Variation(scales=True)] if has_fractions(array) else []
    if is_structure or not array.size:
        return scaled
    if not scaled and array.dtype.kind in "fc" and (array == array.flat[0]).all():  # as a state at rest is
        return [Variation(scales=True, offset=0 if array.any() else SMALL_OFFSET)]
    if array.ndim == 1 and array.dtype.kind != "c" and (array[1:] >= array[:-1]).all():
        return [*scaled, Variation(order=Order.RESAMPLED, is_sorted=True)]
    both = [each._replace(order=Order.SHUFFLED) for each in scaled]
    return [*scaled, *both, Variation(order=Order.SHUFFLED), Variation(order=Order.RESAMPLED)]


def _distance(outputs: Sequence[HostArray], others: Sequence[HostArray], is_reordered: bool) -> float:
    """Return how far the outputs have moved, as a share of their largest values."""

    def moved(first: HostArray, second: HostArray) -> float:
        if first.shape != second.shape:
            return float(is_reordered)
        if first.dtype.kind in "biu":  # under a factor, rounding may decide a few of them
            return float(is_reordered and not np.array_equal(first, second))
        finite = np.isfinite(first) & np.isfinite(second)
        gap, size = (np.abs(x[finite]).max(initial=0) for x in (first - second, first))
        return float(gap / size if size else math.ceil(min(gap, 1)))

    return max(map(moved, outputs, others), default=0.0)


class Planner:
    """`attempt` gives the outputs for other inputs, or None if they do not suit the code.

    `generated` inputs are standard normal, and `structures` are the arrays of a sparse matrix. The `moving`
    inputs vary. The `staying` ones are weights, which are the same in every call of a real program too, and
    so vary only if no other input moves the answer.
    """

    def __init__(
        self,
        inputs: Sequence[HostArray],
        outputs: Sequence[HostArray],
        part_of: Callable[[int], Part],
        attempt: Callable[[list[HostArray]], list[HostArray] | None],
        *,
        generated: Collection[int],
        structures: Collection[int],
        moving: Sequence[int],
        staying: Sequence[int],
    ) -> None:
        self.inputs, self.outputs, self.moving, self.staying = inputs, outputs, moving, staying
        self.generated, self._structures = generated, structures
        self._part_of, self._attempt = functools.cache(part_of), attempt
        self._known_ways: dict[int, list[Variation]] = {}
        self._changes: dict[str, float | None] = {}

    def _ways(self, at: int, reorders: bool) -> list[Variation]:
        if at not in self._known_ways:
            ways = [Variation(True, x, max_spread=MAX_SPREAD) for x in (Order.SHUFFLED, Order.RESAMPLED)]
            ways = ways if at in self.generated else _ways(self.inputs[at], at in self._structures)
            self._known_ways[at] = [each._replace(part=self._part_of(at)) for each in ways]
        return [x for x in self._known_ways[at] if reorders or at in self.generated or x.order is Order.KEPT]

    def change(self, ways: dict[int, Variation], factor: float = LOWEST_FACTOR) -> float | None:
        """Return how far these variations move the answer, or None if they do not suit the code."""
        if (key := f"{sorted(ways.items())} {factor}") not in self._changes:
            varied = list(self.inputs)
            for at, way in ways.items():
                varied = Probe(at, way, factor).applied(varied)
            others = None if all(map(np.array_equal, varied, self.inputs)) else self._attempt(varied)
            is_reordered = any(each.order is not Order.KEPT for each in ways.values())
            self._changes[key] = None if others is None else _distance(self.outputs, others, is_reordered)
        return self._changes[key]

    def cautious(self) -> dict[int, Variation]:
        """Return variations that keep the order of the user's data, after a call or two."""
        for group in (self.moving, [*self.moving, *self.staying]):
            ways = {at: found[0] for at in group if (found := self._ways(at, reorders=False))}
            if self.change(ways) is not None:
                return ways
        return {}

    def _alone(self, at: int, reorders: bool) -> tuple[Variation, float]:
        """Return the gentlest variation of one input that clearly moves the answer, or else the best one."""
        best = UNVARIED, 0.0
        for way in self._ways(at, reorders):
            change = self.change({at: way})
            if change is not None and (change > best[1] or (way.scales and best[0] is UNVARIED)):
                best = way, change
            if best[1] >= CLEAR_CHANGE:
                break
        return best

    def thorough(self) -> dict[int, Variation]:
        """Return a variation for each input that the answer depends on. Code may hang on a new order."""
        cautious, ways = self.cautious(), dict[int, Variation]()
        is_clear = (self.change(cautious) or 0) >= CLEAR_CHANGE
        for group in (self.moving, self.staying):
            for at in group:
                is_settled = at in cautious and (is_clear or at in self.generated)
                if (way := cautious[at] if is_settled else self._alone(at, reorders=True)[0]).varies:
                    ways[at] = way
            if self.change(ways):
                break
            if group is self.staying:  # they do not move it either
                ways = {at: way for at, way in ways.items() if at in self.moving} or ways
        return ways if self.change(ways) is not None else cautious

    def widened(self, ways: dict[int, Variation], spread: float) -> dict[int, Variation]:
        """Return the variations with factors of this spread, if the code accepts those."""
        is_narrow = any(each.scales and each.max_spread < spread for each in ways.values())
        if not is_narrow or self.change(ways, 1 - 2 * spread) is None:
            return ways
        return {at: each._replace(max_spread=spread) for at, each in ways.items()}

    def probes(self, positions: Collection[int], limit: float, reorders: bool) -> Iterator[Probe]:
        """Yield, for each of these inputs, the slightest change that moves the answer by the error limit."""
        slight = 1 - min(LIMITS_PER_PROBE * limit, MAX_SPREAD)
        for at in positions:
            ways = self._ways(at, reorders)
            scalings = [each._replace(order=Order.KEPT) for each in ways[:1] if each.scales]
            tries = [Probe(at, x, factor) for x in scalings for factor in (slight, 1 - MAX_SPREAD)]
            tries += [Probe(at, x, LOWEST_FACTOR) for x in ways if x.order is not Order.KEPT]
            moving = (x for x in tries if (self.change({at: x.variation}, x.factor) or 0) > limit)
            if probe := next(moving, None):
                yield probe
