"""Is another device worth it? A data-parallel step: each device's share of the work, then an all-reduce."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from breakeven.core.cases import parse_shape
from breakeven.core.dtypes import FLOAT32, parse_dtype
from breakeven.core.errors import BadInput
from breakeven.costmodel import links
from breakeven.costmodel.index import ResultIndex
from breakeven.costmodel.links import Link
from breakeven.placement.eligibility import NoEligibleTarget, eligibility
from breakeven.placement.goals import MILLION_SECONDS_IN_HOURS
from breakeven.placement.question import PlacementOptions, Step
from breakeven.results.estimate import ZERO, Estimate, Timed, as_estimated, of_row, times, total, weakest
from breakeven.results.row import Row

# Doubling the devices pays if it makes the step this much faster.
MIN_GAIN = 1.1
USUAL_COUNTS = tuple(2**power for power in range(7))


@dataclass(frozen=True)
class Point(Timed):
    ranks: int
    compute_s: float
    all_reduce_s: float
    speedup: float  # over one device
    cost_per_million: float | None


@dataclass(frozen=True)
class ScalingCurve:
    target: str
    pays_until: int
    links: list[Link]
    points: list[Point]


@dataclass(frozen=True)
class Scaling:
    """The fields are the keys of `breakeven place --gradients N --json`."""

    gradient_bytes: int
    ladders: list[ScalingCurve]
    left_out: dict[str, str]
    notes: list[str]


class Network:
    """One target's all-reduce, of any size over any number of ranks."""

    def __init__(self, index: ResultIndex, rows: Sequence[Row]) -> None:
        self.index, self.rows, self.links = index, rows, links.links(rows)

    def link(self, count: int) -> Link:
        """The node's own for as many ranks as it was seen to hold; beyond, the one between nodes."""
        return next((link for link in self.links if count <= link.ranks[-1]), self.links[-1])

    def _at_measured(self, link: Link, count: int, size: int) -> Estimate:
        """Between the measured sizes on a straight line of logs. Beyond them, by the link's fit."""
        rows = [
            x
            for x in self.rows
            if x.param("ranks") == count and (x.param("nodes") > 1) == (link.between == "nodes")
        ]
        rows.sort(key=lambda row: (row.scope == "resident", -row.repeat, row.dtype == FLOAT32.name))
        known = {row.size_bytes: times(1 / row.repeat, of_row(row)) for row in rows}
        if size in known:
            return known[size]
        sizes = sorted(known)
        near = min(sizes, key=lambda each: abs(math.log(each / size)))
        if sizes[0] < size < sizes[-1]:
            logs = np.log([known[each].seconds for each in sizes])
            seconds, basis = math.exp(np.interp(math.log(size), np.log(sizes), logs)), "interpolated"
        elif not (link.bytes_per_s if size > near else link.latency_s):
            rough = f"all-reduce times of {link.target} near {size} bytes"
            raise self.index.missing(rough, [links.ALL_REDUCE], (math.ceil(size / FLOAT32.itemsize),))
        else:
            seconds = known[near].seconds * link.seconds(count, size) / link.seconds(count, near)
            basis = "extrapolated"
        scaled = times(seconds / known[near].seconds, known[near])
        return replace(scaled, basis=weakest([basis, scaled.basis]))

    def all_reduce(self, count: int, size: int) -> Estimate:
        if count == 1:
            return ZERO
        link = self.link(count)
        near = min(link.ranks, key=lambda each: abs(math.log(each / count)))
        time = self._at_measured(link, near, size)
        return (
            time
            if near == count
            else as_estimated(times(link.seconds(count, size) / link.seconds(near, size), time))
        )


def _share(index: ResultIndex, step: Step, target: str, count: int, options: PlacementOptions) -> Estimate:
    """The first size is what is split. The slowest device has a whole number of it."""
    workload, (first, *rest) = step.resolve(index)
    shape, factor = (math.ceil(first / count), *rest), 1.0
    if workload.unpredictable_reason(shape) or not workload.takes(shape):
        shape, factor = parse_shape(step.shape), shape[0] / first
    part = Step(step.workload, shape, step.dtype)
    found = []
    for profile in eligibility(index, part, step.dtype or FLOAT32.name, [target], options.max_error).profiles:
        if once := profile.resident_time(shape):
            found.append(profile.repeated(shape, once, step.repeat))
    if not found:
        raise index.missing(
            f"resident time of {step.workload} on {target}", [step.workload], shape, on=[target]
        )
    time = min(found, key=lambda each: each.seconds)
    return time if factor == 1 else as_estimated(times(factor, time))


def _pays_until(points: Sequence[Point]) -> int:
    """A count that does not pay may lie on the way to one that does."""
    best = points[0]
    for point in points[1:]:
        if best.seconds / point.seconds >= MIN_GAIN ** math.log2(point.ranks / best.ranks):
            best = point
    return best.ranks


def _ladder(
    index: ResultIndex,
    steps: Sequence[Step],
    network: Network,
    size: int,
    counts: Sequence[int],
    options: PlacementOptions,
) -> ScalingCurve:
    target, points = network.rows[0].target, list[Point]()
    price, on_cpu = options.price(target), network.rows[0].on_cpu
    for count in sorted({1, *(counts or [*USUAL_COUNTS, *(row.param("ranks") for row in network.rows)])}):
        compute = total(*(_share(index, step, target, count, options) for step in steps))
        exchange = network.all_reduce(count, size)
        time = total(compute, exchange)
        if on_cpu and count > 1 and network.link(count).between == "devices":  # its ranks shared one CPU
            time = as_estimated(time)
        speedup = points[0].seconds / time.seconds if points else 1.0
        cost = price and count * price * MILLION_SECONDS_IN_HOURS * time.seconds
        parts: dict[str, Any] = {"compute_s": compute.seconds, "all_reduce_s": exchange.seconds}
        points.append(Point(**time.fields(), **parts, ranks=count, speedup=speedup, cost_per_million=cost))
    return ScalingCurve(target, _pays_until(points), network.links, points)


def _notes(index: ResultIndex, ladders: Sequence[ScalingCurve]) -> Iterator[str]:
    yield "The all-reduce follows the work, with no overlap. Loading the data is not charged."
    on_cpu = {each.target for each in ladders if index.locations[each.target].device == "cpu"}
    concerns: dict[str, Callable[[ScalingCurve], bool]] = {
        "Beyond its measured ranks, {} is given the link within its node. One between nodes may be far "
        "slower: measure it with torchrun.": lambda x: (
            x.links[-1].between == "devices" and x.points[-1].ranks > x.links[-1].ranks[-1]
        ),
        "Each rank of {} is given a whole CPU. Ranks that share one gain nothing.": lambda x: (
            x.target in on_cpu
        ),
        "The latency of {} is unknown, and not charged: measure a small size too.": lambda x: (
            not all(link.latency_s for link in x.links)
        ),
    }
    for note, holds in concerns.items():
        if targets := [each.target for each in ladders if holds(each)]:
            yield note.format(" or ".join(targets))


def scale(
    index: ResultIndex,
    steps: Sequence[Step],
    gradients: int,
    counts: Sequence[int],
    options: PlacementOptions,
) -> Scaling:
    options.allow_only("a data-parallel step", "among", "max_error", "prices")
    options.check(index)
    size = gradients * parse_dtype(steps[-1].dtype or FLOAT32.name).result.itemsize
    targets, rows = index.targets(options.among), links.all_reduces(index.rows)
    ladders, left_out = [], {}
    for step in steps:
        step.resolve(index)
    for target in targets:
        if own := [row for row in rows if row.target == target]:
            try:
                ladders.append(_ladder(index, steps, Network(index, own), size, counts, options))
            except BadInput as error:
                left_out[target] = str(error)
    if left_out and not ladders:
        raise NoEligibleTarget(next(iter(left_out.values())))
    if not ladders:
        raise index.missing(f"valid {links.ALL_REDUCE} rows with ranks in their params", [links.ALL_REDUCE])
    return Scaling(size, ladders, left_out, list(_notes(index, ladders)))
