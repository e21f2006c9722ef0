"""Launch cost plus roofline: the time of an operation from its FLOPs and the elements that it moves."""

from typing import NamedTuple

import numpy as np
import scipy

from breakeven.costmodel.gaussian import Floats

# Misses beyond this share count linearly, so that a few odd rows do not tilt the fit.
ORDINARY_MISS = 0.1
# For the logs of the three costs and the two overlaps: how far each may move from the first guess, and
# how hard it is pulled back where the rows leave it open.
REACH = np.array([20, 20, 20, 1, 1])
PULLS = np.array([0.001, 0.001, 0.001, 0.05, 0.05])
# A lone row says nothing of the launch cost, which is then guessed to be this share of it.
LONE_LAUNCH = 0.01
# Rows that are fewer than the unknowns keep the overlaps as guessed.
MIN_FOR_OVERLAPS = 8


def _overlapped(first: Floats, second: Floats | float, overlap: float) -> Floats:
    """Their sum when `overlap` is 1, and ever nearer the larger as it grows."""
    return (first**overlap + second**overlap) ** (1 / overlap)


class Roofline(NamedTuple):
    launch_s: float
    flop_s: float
    element_s: float
    memory_overlap: float = 2.0
    launch_overlap: float = 1.0

    def seconds(self, flops: Floats, moved: Floats) -> Floats:
        busy = _overlapped(self.flop_s * flops, self.element_s * moved, self.memory_overlap)
        return _overlapped(busy, self.launch_s, self.launch_overlap)


def fit(flops: Floats, moved: Floats, seconds: Floats) -> Roofline:
    launch = seconds.min() * (LONE_LAUNCH if len(seconds) == 1 else 1)
    guess = np.log(Roofline(launch, (seconds / (flops + 1)).min(), (seconds / moved).min()))
    start = guess if len(seconds) >= MIN_FOR_OVERLAPS else guess[:3]
    reach, pulls = REACH[: len(start)], PULLS[: len(start)]

    def roofline(shifts: Floats) -> Roofline:
        return Roofline(*np.exp(start + np.clip(shifts, -reach, reach)).tolist())

    def misses(shifts: Floats) -> Floats:
        miss = np.log(roofline(shifts).seconds(flops, moved) / seconds)
        softened = miss * np.sqrt(2 / (1 + np.hypot(1, miss / ORDINARY_MISS)))
        return np.concatenate([softened, shifts * pulls])

    # With full output, it does not warn when the rows leave a cost open.
    return roofline(scipy.optimize.leastsq(misses, np.zeros(len(start)), ftol=1e-4, full_output=True)[0])
