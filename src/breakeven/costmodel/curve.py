"""This module predicts the time of one workload on one target from its shape.

The prediction is a fitted trend (launch cost plus a roofline), multiplied by a correction that a Gaussian
process learns from what the trend misses.
"""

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

# Matrix units work on square tiles whose side is this long, or divides this length.
TILE = 128
# With this weight, wasting a fifth of the tiles on padding counts as much as doubling a size.
PADDING_WEIGHT = 4
# The logarithm of the interval widens by this much per doubling beyond the measured shapes.
DRIFT = 0.15


class ShapeFeatures(NamedTuple):
    """Describes shapes to the model, one per array row. All but `flops` and `moved` are base-2 logarithms."""

    flops: Floats
    moved: Floats  # elements read and written
    sizes: Floats
    proportions: Floats  # the ratio of each pair of sizes
    features: Floats  # the sizes; with several axes, also the intensity, traffic and padding


@functools.lru_cache(maxsize=64)  # every target is asked about the same shapes
def _shape_features(workload: CountedWorkload, shapes: tuple[Shape, ...]) -> ShapeFeatures:
    flops, moved, outputs = (
        np.array(list(map(count, shapes)), float)
        for count in (workload.flops, workload.elements_moved, workload.output)
    )
    sizes = features = np.log2(np.array(shapes, float))
    if sizes.shape[1] > 1:
        padded = outputs + -outputs % TILE
        totals = np.log2([(flops + 1) / moved, moved, padded.prod(1)]).T
        # Libraries use another kernel for a side of half a tile or less, so such a side is not padded.
        waste = np.where(2 * outputs > TILE, PADDING_WEIGHT * np.log2(padded / outputs), 0)
        features = np.hstack([sizes, totals, waste])
    pairs = np.array(list(itertools.combinations(range(sizes.shape[1]), 2)), int).reshape(-1, 2)
    return ShapeFeatures(flops, moved, sizes, sizes[:, pairs[:, 0]] - sizes[:, pairs[:, 1]], features)


class BoundingBox:
    """Holds the least and the greatest value that some points have on each axis."""

    def __init__(self, points: Floats) -> None:
        self.least, self.greatest = points.min(0), points.max(0)

    def nearest(self, points: Floats) -> Floats:
        """Return, for each point, the nearest point inside the box."""
        return np.minimum(np.maximum(points, self.least), self.greatest)

    def distance(self, points: Floats) -> Floats:
        """Return how far each point lies outside the box, which is 0 for a point inside."""
        return np.sqrt(((points - self.nearest(points)) ** 2).sum(1)).round(9)


class Curve:
    """Predicts the time at any shape from the times that are known at some shapes."""

    def __init__(
        self, workload: CountedWorkload, known: Mapping[Shape, Estimate], launch_s: float | None
    ) -> None:
        """Fit the curve. `launch_s` is the target's time for a tiny case, if that was measured."""
        self._workload, self._basis = workload, weakest({each.basis for each in known.values()})
        shapes = tuple(sorted(known))
        described = _shape_features(workload, shapes)
        seconds, low, high = np.array([(known[x].seconds, known[x].low, known[x].high) for x in shapes]).T
        self._least_s, self._least_moved = seconds.min(), described.moved.min()
        samples = np.array([described.flops, described.moved, seconds])
        if launch_s and launch_s < self._least_s:
            samples = np.column_stack([samples, [0, 1, launch_s]])
        self._trend = trend.fit(*samples)
        trend_s, points, extents = self._locate(described)
        self._features, self._extents, self._sizes = map(BoundingBox, (points, extents, described.sizes))
        variances = (np.log(high / low) / 4) ** 2  # a 90% interval of a few passes spans four deviations
        self._correction = GaussianProcess(points, np.log(seconds / trend_s), variances)

    def _locate(self, described: ShapeFeatures) -> tuple[Floats, Floats, Floats]:
        """Return the trend's times, the inputs of the correction, and the extents of the shapes.

        A shape's extents are its proportions and the trend's time for it. They tell how far the shape is from
        the measured ones.
        """
        trend_s = self._trend.seconds(described.flops, described.moved)
        log_seconds = np.log2(trend_s)[:, None]
        points = np.hstack([described.features, log_seconds])
        return trend_s, points, np.hstack([described.proportions, log_seconds])

    def at(self, shapes: tuple[Shape, ...]) -> list[Estimate]:
        """Return the predicted time of each shape, with its interval and its basis."""
        described = _shape_features(self._workload, shapes)
        trend_s, points, extents = self._locate(described)
        # Beyond the rows, the correction keeps its value at their edge: a larger case misses the cache too.
        corrections, half_widths = self._correction.predict(self._features.nearest(points))
        beyond = self._extents.distance(extents)
        seconds, spreads = trend_s * np.exp(corrections), np.exp(np.hypot(half_widths, DRIFT * beyond))
        high = seconds * spreads
        # The smallest row may have been all launch cost, so a smaller shape may take just as long.
        high = np.where(described.moved < self._least_moved, np.maximum(high, self._least_s), high)
        inside, outside = (weakest([self._basis, basis]) for basis in ("interpolated", "extrapolated"))
        distances = (beyond + self._sizes.distance(described.sizes)).tolist()
        bases = [outside if distance > 0 else inside for distance in distances]
        return list(map(Estimate, seconds.tolist(), (seconds / spreads).tolist(), high.tolist(), bases))
