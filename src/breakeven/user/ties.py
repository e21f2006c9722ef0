"""Find the values of an answer that rounding decides, such as the order of two numbers that nearly tie."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from breakeven.core.arrays import HostArray
from breakeven.user.arguments import is_integral
from breakeven.user.footprint import differs
from breakeven.user.reruns import Reruns
from breakeven.user.variation import has_fractions
from breakeven.workloads.store import SEED

ROUNDINGS, TRIES = 8, 3  # each try moves the inputs by up to so many roundings, one way and the other
# If rounding decides more than this share of an output, the dtype is too coarse for it.
MAX_SHARE = 0.5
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
    """Return a mask for each output that has values which jump when the inputs move by a few roundings."""
    masks, size = [np.zeros(each.shape, bool) for each in outputs], ROUNDINGS * roundoff
    for seed in range(TRIES if any(map(has_fractions, reruns.inputs)) else 0):
        above, below = (reruns.with_floats(_mover(side * size, seed)) or () for side in (1, -1))
        for mask, *values in zip(masks, outputs, above, below, strict=False):
            mask |= _jumped(values[0], values[1], values[2], size)
        if not any(each.any() for each in masks):
            break
    return {at: x for at, x in enumerate(masks) if x.any() and x.mean() <= MAX_SHARE}
