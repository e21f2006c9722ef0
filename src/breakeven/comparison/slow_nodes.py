"""The nodes and devices that are slower than their peers, beyond the noise."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean, median, variance
from typing import NamedTuple, TypeAlias

from scipy.special import stdtrit

from breakeven.core.targets import Target
from breakeven.results.merge import merged
from breakeven.results.row import Row, grouped, identity_without

# It must seem this much slower, and beyond the noise be this much.
MIN_RATIO, MIN_CERTAIN_RATIO = 1.25, 1.1
# Of a whole fleet, however large.
FALSE_ALARMS = 0.05

Device: TypeAlias = tuple[str, str]  # a machine and a target
Levels: TypeAlias = dict[Device, list[tuple[Row, list[float]]]]

_case = identity_without("machine", "target", "requested_target")


class Standing(NamedTuple):
    """One device in one family of workloads, against the middle one of its peers."""

    machine: str
    target: str
    device_name: str
    family: str
    rows: int
    peers: int
    ratio: float
    slower: bool | None  # None without passes to tell the noise by


def _model(row: Row) -> tuple[str, ...]:
    return Target.parse(row.target).backend, row.device_name


def unfinished(rows: Sequence[Row]) -> dict[Device, int]:
    """How many cases each device lost that a peer ran. One that is slow enough has no times to compare."""
    done = {(_case(row), _model(row)) for row in rows if row.can_win}
    lost = (row for row in rows if row.status != "ok" and (_case(row), _model(row)) in done)
    ran = {row.identity for row in rows if row.can_win}
    return Counter(
        (row.machine, row.target) for row in lost if row.identity not in ran and row.status != "unsupported"
    )


def _levels(rows: Sequence[Row]) -> Levels:
    """For each device, the logs of each row's passes over the middle time of that case."""
    levels = defaultdict(list)
    for twins in grouped(rows, _case).values():
        middle = median(math.log(row.median_s or 1) for row in twins)
        for row in twins if twins[1:] else ():
            passes = row.pass_medians or [row.median_s or 1]
            levels[row.machine, row.target].append((row, [math.log(each) - middle for each in passes]))
    return levels


def _readings(levels: Levels) -> dict[Device, list[float]]:
    """A pass is one process, so its rows together make one reading."""
    return {x: list(map(fmean, zip(*(logs for _, logs in own), strict=False))) for x, own in levels.items()}


def _among_peers(family: str, levels: Levels, false_alarms: float) -> Iterator[Standing]:
    readings = _readings(levels)
    ranking = sorted(readings, key=lambda device: median(readings[device]))
    noises = {device: variance(each) for device, each in readings.items() if each[1:]}
    # A device's own few passes can agree by luck, so it is given at least the fleet's typical noise.
    typical, freedom = median(noises.values() or [0]), sum(len(readings[each]) - 1 for each in noises)
    for device in ranking:
        peers = [each for each in ranking if each != device]
        pair = device, peers[(len(peers) - 1) // 2]
        gap, is_slower = median(readings[device]) - median(readings[pair[1]]), None
        if noises.keys() >= {*pair}:
            spread = math.sqrt(sum(max(noises[each], typical) / len(readings[each]) for each in pair))
            certain = gap - float(stdtrit(freedom, 1 - false_alarms)) * spread
            is_slower = gap >= math.log(MIN_RATIO) and certain >= math.log(MIN_CERTAIN_RATIO)
        name, count = levels[device][0][0].device_name, len(levels[device])
        yield Standing(*device, name, family, count, len(peers), math.exp(gap), is_slower)


def standings(rows: Sequence[Row]) -> list[Standing]:
    """Peers have the same library and the same model of device. The slowest come first."""
    valid = (
        x for x in merged(list(rows)) if x.can_win and x.scope != "cold" and x.target == x.requested_target
    )
    groups = grouped(valid, lambda row: (row.workload.partition(".")[0], *_model(row)))
    levels = [(family, _levels(members)) for (family, *_), members in groups.items()]
    share = FALSE_ALARMS / max(1, sum(len(each) for _, each in levels))
    found = (each for family, own in levels for each in _among_peers(family, own, share))
    return sorted(found, key=lambda each: -each.ratio)
