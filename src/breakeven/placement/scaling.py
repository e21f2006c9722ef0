"""This module says whether more devices are worth it for a data-parallel step.

In such a step, each device does its share of the work, and then all devices all-reduce their gradients.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from breakeven.core.cases import parse_number, parse_shape
from breakeven.core.display import Displayed
from breakeven.core.dtypes import FLOAT32, parse_dtype
from breakeven.core.errors import BadInput
from breakeven.core.targets import Target
from breakeven.costmodel import links
from breakeven.costmodel.hardware.device import LINK_SHARE, around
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
COUNTS_IN_A_NODE = (2, 4, 8)
# A ring of devices that are not here is given about the time per hop of nccl-tests on eight A100s.
HOP_S, NETWORK_SPREAD = 2.5e-6, 2.0


@dataclass(frozen=True)
class Point(Timed):
    """Holds the time of one data-parallel step on one number of ranks."""

    ranks: int
    compute_s: float
    all_reduce_s: float
    speedup: float  # over one device
    cost_per_million: float | None


@dataclass(frozen=True)
class ScalingCurve:
    """Shows how the time of the step on one target changes with the number of ranks."""

    target: str
    pays_until: int  # the most ranks that are worth using
    links: list[Link]
    points: list[Point]


@dataclass(frozen=True, repr=False)
class Scaling(Displayed):
    """Answers for a data-parallel step. The fields are the keys of `breakeven place --gradients N --json`."""

    gradient_bytes: int
    ladders: list[ScalingCurve]
    left_out: dict[str, str]
    notes: list[str]


class Network:
    """Predicts one target's all-reduce, for any size and any number of ranks."""

    def __init__(self, index: ResultIndex, rows: Sequence[Row]) -> None:
        self.index, self.rows, self.links = index, rows, links.links(rows)
        self.target = rows[0].target

    def link(self, count: int) -> Link:
        """Return the link within a node if one node was measured with this many ranks, or else the last link.

        The last link is the one between nodes, if that was measured.
        """
        return next((link for link in self.links if count <= link.ranks[-1]), self.links[-1])

    def _at_measured(self, link: Link, count: int, size: int) -> Estimate:
        """Return the time to all-reduce `size` bytes, over a number of ranks that was measured.

        Between the measured sizes, it is interpolated on a log-log line. Beyond them, it follows the link's
        fit.
        """
        rows = [row for row in self.rows if row.axes.count("ranks") == count]
        rows = [row for row in rows if (row.axes.count("nodes") > 1) == (link.between == "nodes")]
        # Where several rows have the same size, the last one counts.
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
            what = f"all-reduce times of {link.target} near {size} bytes"
            raise self.index.missing(what, [links.ALL_REDUCE], (math.ceil(size / FLOAT32.itemsize),))
        else:
            seconds = known[near].seconds * link.seconds(count, size) / link.seconds(count, near)
            basis = "extrapolated"
        scaled = times(seconds / known[near].seconds, known[near])
        return replace(scaled, basis=weakest([basis, scaled.basis]))

    def all_reduce(self, count: int, size: int) -> Estimate:
        """Return the time to all-reduce `size` bytes over `count` ranks, from the nearest measured count."""
        if count == 1:
            return ZERO
        link = self.link(count)
        near = min(link.ranks, key=lambda each: abs(math.log(each / count)))
        time = self._at_measured(link, near, size)
        if near == count:
            return time
        return as_estimated(times(link.seconds(count, size) / link.seconds(near, size), time))


class EstimatedNetwork(Network):
    """Estimates the all-reduce of a device that is not here, over its peer link or else its host link."""

    def __init__(self, index: ResultIndex, target: str) -> None:
        sheet = index.hardware[target].sheet
        rate = sheet.figures.get("peer_link_bytes_per_s") or sheet.figure("host_link_bytes_per_s")
        self.index, self.target = index, target
        self.links = [Link(target, "devices", HOP_S, LINK_SHARE * rate, [])]

    def all_reduce(self, count: int, size: int) -> Estimate:
        return around(self.links[0].seconds(count, size), NETWORK_SPREAD) if count > 1 else ZERO


def _compute_time(
    index: ResultIndex, step: Step, target: str, count: int, max_error: float | None
) -> Estimate:
    """Return the time of one device's share of a step that is split over `count` devices.

    The first size of the shape is split. The share is rounded up, because the slowest device sets the time.
    """
    workload, (first, *rest) = step.resolve(index)
    shape, factor = (math.ceil(first / count), *rest), 1.0
    if workload.unpredictable_reason(shape) or not workload.takes(shape):
        shape, factor = parse_shape(step.shape), shape[0] / first
    part = Step(step.workload, shape, step.dtype)
    found = []
    for profile in eligibility(index, part, step.dtype or FLOAT32.name, [target], max_error).profiles:
        if once := profile.resident_time(shape):
            found.append(profile.repeated(shape, once, step.repeat))
    if not found:
        what = f"resident time of {step.workload} on {target}"
        raise index.missing(what, [step.workload], shape, on=[target])
    time = min(found, key=lambda each: each.seconds)
    return time if factor == 1 else as_estimated(times(factor, time))


def _pays_until(points: Sequence[Point]) -> int:
    """Return the most ranks that are worth using. A count that does not pay may precede one that does."""
    best = points[0]
    for point in points[1:]:
        if best.seconds / point.seconds >= MIN_GAIN ** math.log2(point.ranks / best.ranks):
            best = point
    return best.ranks


def _scaling_curve(
    network: Network, steps: Sequence[Step], size: int, counts: Sequence[int], options: PlacementOptions
) -> ScalingCurve:
    target, points = network.target, list[Point]()
    price, on_cpu = options.price(target), not Target.parse(target).is_accelerator
    measured = [count for link in network.links for count in link.ranks]
    for count in sorted({1, *(counts or ([*USUAL_COUNTS, *measured] if measured else COUNTS_IN_A_NODE))}):
        compute = total(
            *(_compute_time(network.index, step, target, count, options.max_error) for step in steps)
        )
        exchange = network.all_reduce(count, size)
        time = total(compute, exchange)
        if on_cpu and count > 1 and network.link(count).between == "devices":  # its ranks shared one CPU
            time = as_estimated(time)
        speedup = points[0].seconds / time.seconds if points else 1.0
        cost = count * price * MILLION_SECONDS_IN_HOURS * time.seconds if price else None
        parts: dict[str, Any] = {"compute_s": compute.seconds, "all_reduce_s": exchange.seconds}
        points.append(Point(**time.fields(), **parts, ranks=count, speedup=speedup, cost_per_million=cost))
    return ScalingCurve(target, _pays_until(points), network.links, points)


def _notes(index: ResultIndex, curves: Sequence[ScalingCurve]) -> Iterator[str]:
    yield "The all-reduce follows the work, with no overlap. Loading the data is not charged."
    if targets := [each.target for each in curves if each.target in index.hardware]:
        yield f"The times of {', '.join(targets)} are estimates from data sheets, within one node."
    in_one_node = [each for each in curves if each.links[-1].between == "devices" and each.links[-1].ranks]
    if targets := [x.target for x in in_one_node if x.points[-1].ranks > x.links[-1].ranks[-1]]:
        yield (
            f"Beyond its measured ranks, {' or '.join(targets)} is given the link within its node. "
            "One between nodes may be far slower: measure it with torchrun."
        )
    if targets := [each.target for each in curves if index.locations[each.target].device == "cpu"]:
        yield f"Each rank of {' or '.join(targets)} is given a whole CPU. Ranks that share one gain nothing."
    if targets := [each.target for each in curves if not all(link.latency_s for link in each.links)]:
        yield f"The latency of {' or '.join(targets)} is unknown, and not charged: measure a small size too."


def parse_gradients(given: object) -> int:
    """Parse a count of elements, which may be written as 7e9."""
    if 1 <= (count := parse_number(given)) < 1e18 and count.is_integer():
        return int(count)
    raise BadInput(f"--gradients must be a whole number of elements, such as 25000000 or 7e9, not {given!r}")


def scale(
    index: ResultIndex, steps: Sequence[Step], gradients: int, counts: list[int], options: PlacementOptions
) -> Scaling:
    """Return each target's scaling curve. `counts` are the numbers of ranks, or empty for the usual ones."""
    options.allow_only("a data-parallel step", "among", "max_error", "prices")
    options.check(index)
    size = gradients * parse_dtype(steps[-1].dtype or FLOAT32.name).result.itemsize
    targets, rows = index.targets(options.among), links.all_reduces(index.rows)
    curves, left_out = [], {}
    for step in steps:
        step.resolve(index)
    for target in targets:
        if (target_rows := [row for row in rows if row.target == target]) or target in index.hardware:
            network = Network(index, target_rows) if target_rows else EstimatedNetwork(index, target)
            try:
                curves.append(_scaling_curve(network, steps, size, counts, options))
            except BadInput as error:
                left_out[target] = str(error)
    if left_out and not curves:
        raise NoEligibleTarget(next(iter(left_out.values())))
    if not curves:
        raise index.missing(f"valid {links.ALL_REDUCE} rows with ranks in their params", [links.ALL_REDUCE])
    return Scaling(size, curves, left_out, list(_notes(index, curves)))
