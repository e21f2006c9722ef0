"""Time against shape, for one workload on one target: a roofline, and a correction learnt from the rows."""

import functools
import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from breakeven.cases import Shape
from breakeven.placement import roofline
from breakeven.placement.estimate import Estimate, weakest
from breakeven.placement.gaussian import GaussianProcess
from breakeven.workloads import Workload

# Matrix units work on tiles of this side, or of one that divides it.
TILE = 128
# Padding is weighted so that a wasted fifth counts as much as a doubled size.
PADDING_WEIGHT = 4
# How far the interval's logarithm widens for each doubling beyond what was measured.
DRIFT = 0.15


class Description(NamedTuple):
    """A shape as the model sees it. All but the first two are in doublings."""

    flops: float
    moved: float
    sizes: tuple[float, ...]
    proportions: tuple[float, ...]
    features: tuple[float, ...]


@functools.lru_cache(maxsize=2**14)
def _describe(workload: Workload, shape: Shape) -> Description:
    flops, moved, output = workload.flops(shape), workload.elements_moved(shape), workload.output(shape)
    sizes = features = tuple(map(math.log2, shape))
    if len(shape) > 1:
        padded = [size + -size % TILE for size in output]
        features += tuple(map(math.log2, [(flops + 1) / moved, moved, math.prod(padded)]))
        # A side far below a tile gets a kernel of its own.
        features += tuple(
            PADDING_WEIGHT * math.log2(whole / size) * (2 * size > TILE)
            for whole, size in zip(padded, output, strict=True)
        )
    proportions = tuple(first - second for first, second in itertools.combinations(sizes, 2))
    return Description(float(flops), float(moved), sizes, proportions, features)


class Box:
    """The least and the greatest value seen on each axis."""

    def __init__(self, points: list[tuple[float, ...]]) -> None:
        self.limits = [(min(axis), max(axis)) for axis in zip(*points, strict=True)]

    def nearest(self, point: tuple[float, ...]) -> list[float]:
        pairs = zip(point, self.limits, strict=True)
        return [low if x < low else high if x > high else x for x, (low, high) in pairs]

    def distance(self, point: tuple[float, ...]) -> float:
        return round(math.dist(point, self.nearest(point)), 9)


class Curve:
    def __init__(self, workload: Workload, known: Mapping[Shape, Estimate], launch_s: float | None) -> None:
        """`launch_s` is the same target's time for doing next to nothing, where that was measured."""
        self._workload = workload
        self._basis = weakest({each.basis for each in known.values()})
        shapes, times = [_describe(workload, shape) for shape in sorted(known)], map(known.get, sorted(known))
        seconds, low, high = np.array([(each.seconds, each.low, each.high) for each in times if each]).T
        self._least_s, self._least_moved = float(seconds.min()), min(each.moved for each in shapes)
        work = [(each.flops, each.moved, time) for each, time in zip(shapes, seconds, strict=True)]
        if launch_s and launch_s < self._least_s:
            work.append((0, 1, launch_s))
        self._roofline = roofline.fit(*np.array(work).T)
        guesses = [self._roofline.seconds(each.flops, each.moved) for each in shapes]
        pairs = list(zip(shapes, map(math.log2, guesses), strict=True))
        points = [(*each.features, guess) for each, guess in pairs]
        self._features, self._sizes = Box(points), Box([each.sizes for each in shapes])
        self._ground = Box([(*each.proportions, guess) for each, guess in pairs])
        variances = (np.log(high / low) / 4) ** 2  # a 90% interval of a few passes spans four deviations
        self._correction = GaussianProcess(np.array(points), np.log(seconds / guesses), variances)

    def at(self, shape: Shape) -> Estimate:
        seen = _describe(self._workload, shape)
        guess = self._roofline.seconds(seen.flops, seen.moved)
        # Beyond the rows, the correction stays as it was at their edge: past the cache is past the cache.
        point = self._features.nearest((*seen.features, math.log2(guess)))
        correction, reach = self._correction.predict(np.array(point))
        beyond = self._ground.distance((*seen.proportions, math.log2(guess)))
        seconds, spread = guess * math.exp(correction), math.exp(math.hypot(reach, DRIFT * beyond))
        # The smallest row may have been all launch.
        high = max(seconds * spread, self._least_s * (seen.moved < self._least_moved))
        basis = "extrapolated" if beyond or self._sizes.distance(seen.sizes) else "interpolated"
        return Estimate(seconds, seconds / spread, high, weakest([self._basis, basis]))
