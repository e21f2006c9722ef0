"""Is another device worth it? A data-parallel step: each device's share of the work, then an all-reduce."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from breakeven.cases import parse_shape
from breakeven.dtypes import FLOAT32, parse_dtype
from breakeven.errors import BadInput
from breakeven.placement import links
from breakeven.placement.catalogue import Catalogue
from breakeven.placement.entrants import NoEntrant, entrants
from breakeven.placement.estimate import NOTHING, Estimate, of_row, stand_in, times, total, weakest
from breakeven.placement.goal import A_MILLION_BY_THE_HOUR
from breakeven.placement.links import Link
from breakeven.placement.question import Step, Terms
from breakeven.results.rates import ranks
from breakeven.results.row import Row

# Doubling the devices pays if it makes the step this much faster.
LEAST_GAIN = 1.1
USUAL_COUNTS = tuple(2**power for power in range(7))


@dataclass(frozen=True)
class Point:
    ranks: int
    seconds: float
    low: float
    high: float
    basis: str
    compute_s: float
    all_reduce_s: float
    speedup: float  # over one device
    cost_per_million: float | None


@dataclass(frozen=True)
class Ladder:
    target: str
    pays_until: int
    links: list[Link]
    points: list[Point]


@dataclass(frozen=True)
class Scaling:
    """The fields are the keys of `breakeven place --gradients N --json`."""

    gradient_bytes: int
    ladders: list[Ladder]
    left_out: dict[str, str]
    notes: list[str]


class Network:
    """One target's all-reduce, of any size over any number of ranks."""

    def __init__(self, catalogue: Catalogue, rows: Sequence[Row]) -> None:
        self.catalogue, self.rows, self.links = catalogue, rows, links.links(rows)

    def link(self, count: int) -> Link:
        """The node's own for as many ranks as it was seen to hold; beyond, the one between nodes."""
        return next((link for link in self.links if count <= link.ranks[-1]), self.links[-1])

    def _at_measured(self, link: Link, count: int, size: int) -> Estimate:
        """Between the measured sizes on a straight line of logs. Beyond them, by the link's fit."""
        rows = [
            x for x in self.rows if ranks(x) == count and links.spans_nodes(x) == (link.between == "nodes")
        ]
        rows.sort(key=lambda row: (row.scope == "resident", -row.repeat, row.dtype == FLOAT32.name))
        known = {links.size_of(row): times(1 / row.repeat, of_row(row)) for row in rows}
        if size in known:
            return known[size]
        sizes = sorted(known)
        near = min(sizes, key=lambda each: abs(math.log(each / size)))
        if sizes[0] < size < sizes[-1]:
            logs = np.log([known[each].seconds for each in sizes])
            seconds, basis = math.exp(np.interp(math.log(size), np.log(sizes), logs)), "interpolated"
        elif not (link.bytes_per_s if size > near else link.latency_s):
            rough = f"all-reduce times of {link.target} near {size} bytes"
            raise self.catalogue.lacking(rough, [links.ALL_REDUCE], (math.ceil(size / FLOAT32.itemsize),))
        else:
            seconds = known[near].seconds * link.seconds(count, size) / link.seconds(count, near)
            basis = "extrapolated"
        scaled = times(seconds / known[near].seconds, known[near])
        return Estimate(scaled.seconds, scaled.low, scaled.high, weakest([basis, scaled.basis]))

    def all_reduce(self, count: int, size: int) -> Estimate:
        if count == 1:
            return NOTHING
        link = self.link(count)
        near = min(link.ranks, key=lambda each: abs(math.log(each / count)))
        time = self._at_measured(link, near, size)
        return (
            time
            if near == count
            else stand_in(times(link.seconds(count, size) / link.seconds(near, size), time))
        )


def _share(catalogue: Catalogue, step: Step, target: str, count: int, terms: Terms) -> Estimate:
    """The first size is what is split. The slowest device has a whole number of it."""
    workload, (first, *rest) = catalogue.step(step)
    shape, factor = (math.ceil(first / count), *rest), 1.0
    if workload.doubt(shape) or not workload.takes(shape):
        shape, factor = parse_shape(step.shape), shape[0] / first
    part = Step(step.workload, shape, step.dtype)
    found = []
    for profile in entrants(catalogue, part, step.dtype or FLOAT32.name, [target], terms.max_error).profiles:
        if once := profile.in_place(shape):
            found.append(total(once, times(step.repeat - 1, profile.further(shape) or once)))
    if not found:
        raise catalogue.lacking(
            f"resident time of {step.workload} on {target}", [step.workload], shape, on=[target]
        )
    time = min(found, key=lambda each: each.seconds)
    return time if factor == 1 else stand_in(times(factor, time))


def _pays_until(points: Sequence[Point]) -> int:
    """A count that does not pay may lie on the way to one that does."""
    best = points[0]
    for point in points[1:]:
        if best.seconds / point.seconds >= LEAST_GAIN ** math.log2(point.ranks / best.ranks):
            best = point
    return best.ranks


def _ladder(
    catalogue: Catalogue,
    steps: Sequence[Step],
    network: Network,
    size: int,
    counts: Sequence[int],
    terms: Terms,
) -> Ladder:
    target, points = network.rows[0].target, list[Point]()
    price = terms.price(target)
    for count in sorted({1, *(counts or [*USUAL_COUNTS, *map(ranks, network.rows)])}):
        compute = total(*(_share(catalogue, step, target, count, terms) for step in steps))
        exchange = network.all_reduce(count, size)
        time = total(compute, exchange)
        if (
            count > 1
            and catalogue.locations[target].device == "cpu"
            and network.link(count).between == "devices"
        ):
            time = stand_in(time)
        speedup = points[0].seconds / time.seconds if points else 1.0
        cost = price and count * price * A_MILLION_BY_THE_HOUR * time.seconds
        points.append(
            Point(
                count,
                time.seconds,
                time.low,
                time.high,
                time.basis,
                compute.seconds,
                exchange.seconds,
                speedup,
                cost,
            )
        )
    return Ladder(target, _pays_until(points), network.links, points)


def _notes(catalogue: Catalogue, ladders: Sequence[Ladder]) -> Iterator[str]:
    yield "The all-reduce follows the work, with no overlap. Loading the data is not charged."
    on_cpu = {each.target for each in ladders if catalogue.locations[each.target].device == "cpu"}
    concerns: dict[str, Callable[[Ladder], bool]] = {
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
    catalogue: Catalogue, steps: Sequence[Step], gradients: int, counts: Sequence[int], terms: Terms
) -> Scaling:
    terms.allow_only("a data-parallel step", "among", "max_error", "prices")
    catalogue.check(terms)
    size = gradients * parse_dtype(steps[-1].dtype or FLOAT32.name).result.itemsize
    targets, rows = catalogue.targets(terms.among), links.all_reduces(catalogue.rows)
    ladders, left_out = [], {}
    for step in steps:
        catalogue.step(step)
    for target in targets:
        if own := [row for row in rows if row.target == target]:
            try:
                ladders.append(_ladder(catalogue, steps, Network(catalogue, own), size, counts, terms))
            except BadInput as error:
                left_out[target] = str(error)
    if left_out and not ladders:
        raise NoEntrant(next(iter(left_out.values())))
    if not ladders:
        raise catalogue.lacking(
            f"valid {links.ALL_REDUCE} rows with ranks in their params", [links.ALL_REDUCE]
        )
    return Scaling(size, ladders, left_out, list(_notes(catalogue, ladders)))
