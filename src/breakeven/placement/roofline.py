"""Launch cost plus roofline: the time of an operation from its FLOPs and the elements that it moves."""

import math
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.optimize import least_squares

from breakeven.placement.gaussian import Floats

Amount = TypeVar("Amount", float, Floats)

# Misses beyond this share count linearly, so that a few odd rows do not tilt the fit.
ORDINARY_MISS = 0.1
# How hard the costs and the two overlaps are pulled towards the first guess, where the rows leave them open.
PULLS = np.array([0.001, 0.001, 0.001, 0.05, 0.05])
# A lone row says nothing of the launch cost, which is then guessed to be this share of it.
LONE_LAUNCH = 0.01
# Rows that are fewer than the unknowns keep the overlaps as guessed.
FEWEST_FOR_OVERLAPS = 8


def _overlapped(first: Amount, second: Amount | float, overlap: float) -> Amount:
    """Their sum when `overlap` is 1, and ever nearer the larger as it grows."""
    return (first**overlap + second**overlap) ** (1 / overlap)


class Roofline(NamedTuple):
    launch_s: float
    flop_s: float
    element_s: float
    memory_overlap: float = 2.0
    launch_overlap: float = 1.0

    def seconds(self, flops: Amount, moved: Amount) -> Amount:
        busy = _overlapped(self.flop_s * flops, self.element_s * moved, self.memory_overlap)
        return _overlapped(busy, self.launch_s, self.launch_overlap)


def fit(flops: Floats, moved: Floats, seconds: Floats) -> Roofline:
    launch = seconds.min() * (LONE_LAUNCH if len(seconds) == 1 else 1)
    guess = np.log(Roofline(launch, (seconds / (flops + 1)).min(), (seconds / moved).min()))
    start = guess if len(seconds) >= FEWEST_FOR_OVERLAPS else guess[:3]
    reach = np.array([20, 20, 20, 1, 1])[: len(start)]

    def misses(logs: Floats) -> Floats:
        predicted = Roofline(*np.exp(logs)).seconds(flops, moved)
        return np.concatenate([np.log(predicted / seconds), (logs - start) * PULLS[: len(start)]])

    bounds = start - reach, start + reach
    found = least_squares(misses, start, bounds=bounds, loss="soft_l1", f_scale=ORDINARY_MISS, ftol=1e-4)
    return Roofline(*map(math.exp, found.x))
