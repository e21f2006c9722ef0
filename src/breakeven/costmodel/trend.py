"""This module fits a launch cost plus a roofline, which give a time from FLOPs and elements moved."""

from typing import NamedTuple

import numpy as np
import scipy

from breakeven.costmodel.gaussian import Floats

# Relative errors beyond this count linearly, so that a few odd rows do not tilt the fit.
ROBUST_SCALE = 0.1
# These have one entry per field of Trend. They say how far its logarithm may move from the first guess,
# and how strongly it is pulled back where the rows do not determine it.
MAX_SHIFTS = np.array([20, 20, 20, 1, 1])
PENALTIES = np.array([0.001, 0.001, 0.001, 0.05, 0.05])
# A single row says nothing about the launch cost, which is then guessed to be this share of its time.
SINGLE_ROW_LAUNCH_SHARE = 0.01
# Fewer rows than this cannot determine all five fields, so the overlaps keep their defaults.
MIN_ROWS_FOR_OVERLAPS = 8


def _overlapped(first: Floats, second: Floats | float, overlap: float) -> Floats:
    """Combine two times. The result is their sum if `overlap` is 1, and nears the larger as it grows."""
    return (first**overlap + second**overlap) ** (1 / overlap)


class Trend(NamedTuple):
    """Holds the time per launch, per FLOP and per element moved, and how far these overlap."""

    launch_s: float
    flop_s: float
    element_s: float
    memory_overlap: float = 2.0
    launch_overlap: float = 1.0

    def seconds(self, flops: Floats, moved: Floats) -> Floats:
        busy = _overlapped(self.flop_s * flops, self.element_s * moved, self.memory_overlap)
        return _overlapped(busy, self.launch_s, self.launch_overlap)


def fit(flops: Floats, moved: Floats, seconds: Floats) -> Trend:
    """Fit a trend to these times, by robust least squares on their logarithms."""
    launch = seconds.min() * (SINGLE_ROW_LAUNCH_SHARE if len(seconds) == 1 else 1)
    guess = np.log(Trend(launch, (seconds / (flops + 1)).min(), (seconds / moved).min()))
    start = guess if len(seconds) >= MIN_ROWS_FOR_OVERLAPS else guess[:3]
    max_shifts, penalties = MAX_SHIFTS[: len(start)], PENALTIES[: len(start)]

    def shifted(shifts: Floats) -> Trend:
        return Trend(*np.exp(start + np.clip(shifts, -max_shifts, max_shifts)).tolist())

    def residuals(shifts: Floats) -> Floats:
        errors = np.log(shifted(shifts).seconds(flops, moved) / seconds)
        softened = errors * np.sqrt(2 / (1 + np.hypot(1, errors / ROBUST_SCALE)))
        return np.concatenate([softened, shifts * penalties])

    # With `full_output`, scipy does not warn when the rows do not determine a cost.
    return shifted(scipy.optimize.leastsq(residuals, np.zeros(len(start)), ftol=1e-4, full_output=True)[0])
