"""Time against shape, for one workload on one target: a roofline, and a correction learnt from the rows."""

import functools
import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from breakeven.core.cases import Shape
from breakeven.costmodel import trend
from breakeven.costmodel.gaussian import Floats, GaussianProcess
from breakeven.results.estimate import Estimate, weakest
from breakeven.workloads.spec import CountedWorkload

# Matrix units work on tiles of this side, or of one that divides it.
TILE = 128
# Padding is weighted so that a wasted fifth counts as much as a doubled size.
PADDING_WEIGHT = 4
# How far the interval's logarithm widens for each doubling beyond what was measured.
DRIFT = 0.15


class Description(NamedTuple):
    """Shapes as the model sees them, a line for each. All but the first two are in doublings."""

    flops: Floats
    moved: Floats
    sizes: Floats
    proportions: Floats
    features: Floats


@functools.lru_cache(maxsize=64)  # every target is asked about the same shapes
def _describe(workload: CountedWorkload, shapes: tuple[Shape, ...]) -> Description:
    flops, moved, outputs = (
        np.array(list(map(count, shapes)), float)
        for count in (workload.flops, workload.elements_moved, workload.output)
    )
    sizes = features = np.log2(np.array(shapes, float))
    if sizes.shape[1] > 1:
        padded = outputs + -outputs % TILE
        totals = np.log2([(flops + 1) / moved, moved, padded.prod(1)]).T
        # A side far below a tile gets a kernel of its own.
        waste = PADDING_WEIGHT * np.log2(padded / outputs) * (2 * outputs > TILE)
        features = np.hstack([sizes, totals, waste])
    pairs = np.array(list(itertools.combinations(range(sizes.shape[1]), 2)), int).reshape(-1, 2)
    return Description(flops, moved, sizes, sizes[:, pairs[:, 0]] - sizes[:, pairs[:, 1]], features)


class Box:
    """The least and the greatest value seen on each axis."""

    def __init__(self, points: Floats) -> None:
        self.least, self.greatest = points.min(0), points.max(0)

    def nearest(self, points: Floats) -> Floats:
        return np.minimum(np.maximum(points, self.least), self.greatest)

    def distance(self, points: Floats) -> Floats:
        return np.sqrt(((points - self.nearest(points)) ** 2).sum(1)).round(9)


class Curve:
    def __init__(
        self, workload: CountedWorkload, known: Mapping[Shape, Estimate], launch_s: float | None
    ) -> None:
        """`launch_s` is the same target's time for doing next to nothing, where that was measured."""
        self._workload, self._basis = workload, weakest({each.basis for each in known.values()})
        shapes = tuple(sorted(known))
        seen = _describe(workload, shapes)
        seconds, low, high = np.array([(known[x].seconds, known[x].low, known[x].high) for x in shapes]).T
        self._least_s, self._least_moved = seconds.min(), seen.moved.min()
        work = np.array([seen.flops, seen.moved, seconds])
        if launch_s and launch_s < self._least_s:
            work = np.column_stack([work, [0, 1, launch_s]])
        self._roofline = trend.fit(*work)
        guesses, points, ground = self._locate(seen)
        self._features, self._ground, self._sizes = Box(points), Box(ground), Box(seen.sizes)
        variances = (np.log(high / low) / 4) ** 2  # a 90% interval of a few passes spans four deviations
        self._correction = GaussianProcess(points, np.log(seconds / guesses), variances)

    def _locate(self, seen: Description) -> tuple[Floats, Floats, Floats]:
        """The roofline's times; what the correction learns from; and what says how new a shape is."""
        guesses = self._roofline.seconds(seen.flops, seen.moved)
        length = np.log2(guesses)[:, None]
        return guesses, np.hstack([seen.features, length]), np.hstack([seen.proportions, length])

    def at(self, shapes: tuple[Shape, ...]) -> list[Estimate]:
        seen = _describe(self._workload, shapes)
        guesses, points, ground = self._locate(seen)
        # Beyond the rows, the correction stays as it was at their edge: past the cache is past the cache.
        corrections, reaches = self._correction.predict(self._features.nearest(points))
        beyond = self._ground.distance(ground)
        seconds, spreads = guesses * np.exp(corrections), np.exp(np.hypot(reaches, DRIFT * beyond))
        # The smallest row may have been all launch.
        high = np.maximum(seconds * spreads, self._least_s * (seen.moved < self._least_moved))
        bases = [weakest([self._basis, basis]) for basis in ("interpolated", "extrapolated")]
        outside = (beyond + self._sizes.distance(seen.sizes) > 0).tolist()
        columns = seconds.tolist(), (seconds / spreads).tolist(), high.tolist(), [bases[x] for x in outside]
        return list(map(Estimate, *columns))
