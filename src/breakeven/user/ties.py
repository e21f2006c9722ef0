"""Find the values of an answer that rounding decides, such as the order of two numbers that nearly tie."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from breakeven.core.arrays import HostArray
from breakeven.user.arguments import is_integral, widened
from breakeven.user.footprint import differs
from breakeven.user.reruns import Reruns
from breakeven.user.variation import has_fractions
from breakeven.workloads.store import SEED

ROUNDINGS, TRIES = 8, 8  # each try moves the inputs by up to so many roundings, one way and the other
# If more than this share of an output jumps in one try, the dtype is too coarse for it.
MAX_SHARE = 0.25
MIN_JUMP = 100  # in multiples of what the inputs have moved


def jumps(middle: HostArray, above: HostArray, below: HostArray) -> HostArray:
    """Return how far each value has moved, or 0 if it moved about equally both ways, as a smooth one does."""
    moved = np.maximum(np.abs(above - middle), np.abs(below - middle))
    return np.where(np.abs(above + below - 2 * middle) > moved / 2, moved, 0)


def _jumped(exact: HostArray, above: HostArray, below: HostArray, size: float) -> HostArray:
    if not exact.shape == above.shape == below.shape:
        return np.zeros(exact.shape, bool)
    if is_integral(exact):
        return np.asarray(differs(above, exact) | differs(below, exact))
    typical = np.nanmean(np.abs(exact)) if exact.size else math.inf
    return np.asarray(jumps(exact, above, below) > MIN_JUMP * size * np.maximum(np.abs(exact), typical))


def _mover(size: float, seed: int) -> Callable[[HostArray], HostArray]:
    generator = np.random.default_rng([SEED, seed])
    return lambda x: x * (1 + size * generator.uniform(-1, 1, x.shape)) if has_fractions(x) else x


def decided_by_rounding(
    reruns: Reruns, outputs: Sequence[HostArray], roundoff: float
) -> dict[int, HostArray]:
    """Return the values that jump when the inputs move by a few roundings, for each output that has any.

    Such an array has two rows: a flat position, and a value that came out there.
    """
    found, size = defaultdict[int, list[tuple[HostArray, HostArray]]](list), ROUNDINGS * roundoff
    for seed in range(TRIES if any(map(has_fractions, reruns.inputs)) else 0):
        above, below = (reruns.with_floats(_mover(side * size, seed)) or () for side in (1, -1))
        for at, (exact, *sides) in enumerate(zip(outputs, above, below, strict=False)):
            places = np.flatnonzero(_jumped(exact, sides[0], sides[1], size))
            if 0 < places.size <= MAX_SHARE * exact.size:
                found[at] += [(places, each.flat[places]) for each in sides]
        if not found:
            break
    return {at: np.stack([np.concatenate(each) for each in zip(*x, strict=True)]) for at, x in found.items()}


def settled(output: HostArray, exact: HostArray, ties: HostArray, limit: float) -> HostArray:
    """Return the output with the reference's value wherever it has one that rounding could have given."""
    places, values, result = ties[0].real.astype(int), ties[1], np.array(output)
    allowed = 0 if is_integral(exact) else limit * np.maximum(np.abs(values), np.nanmean(np.abs(exact)))
    excused = places[np.abs(widened(result.flat[places]) - values) <= allowed]
    result.flat[excused] = exact.flat[excused]
    return result
