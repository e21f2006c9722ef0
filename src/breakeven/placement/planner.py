"""The cheapest way through a chain of stages: a shortest path, in time linear in the stages."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

# For each device that might overflow: the bytes of its weights, and the most that one stage needs besides.
Usage: TypeAlias = tuple[tuple[int, int], ...]

# Fitting weights into memory is a knapsack problem. These limit the ways of filling it that are followed.
WAYS_IN_ALL, MIN_WAYS = 100_000, 32


class Move(NamedTuple):
    """One way to do one stage. Between different homes, the data leaves one and enters the other."""

    home: Hashable
    work: float
    enter: float
    leave: float
    device: str = ""
    weights: int = 0
    scratch: int = 0


class Path(NamedTuple):
    seconds: float
    choices: list[int]
    is_exact: bool


class _Label(NamedTuple):
    seconds: float
    move: Move
    choice: int
    before: "_Label | None"


def _after(usage: Usage, position: int, move: Move, capacity: int) -> Usage | None:
    weights, scratch = usage[position][0] + move.weights, max(usage[position][1], move.scratch)
    fits = weights + scratch <= capacity
    return (*usage[:position], (weights, scratch), *usage[position + 1 :]) if fits else None


def _advance(
    frontier: dict[Usage, dict[int, _Label]], moves: Sequence[Move], capacities: Mapping[str, int]
) -> dict[Usage, dict[int, _Label]]:
    positions = {device: position for position, device in enumerate(capacities)}
    reached: dict[Usage, dict[int, _Label]] = defaultdict(dict)
    for usage, labels in frontier.items():
        slowest_first = sorted(labels.values(), key=lambda label: label.seconds, reverse=True)
        staying = {label.move.home: label for label in slowest_first}
        leaving = min(labels.values(), key=lambda label: label.seconds + label.move.leave)
        for choice, move in enumerate(moves):
            then: Usage | None = usage
            if move.device in positions:
                then = _after(usage, positions[move.device], move, capacities[move.device])
            if then is None:
                continue
            before, seconds = leaving, leaving.seconds + leaving.move.leave + move.enter
            if (stayer := staying.get(move.home)) and stayer.seconds <= seconds:
                before, seconds = stayer, stayer.seconds
            rival = reached[then].get(choice)
            if not rival or seconds + move.work < rival.seconds:
                reached[then][choice] = _Label(seconds + move.work, move, choice, before)
    return reached


def _thinned(
    frontier: dict[Usage, dict[int, _Label]], capacities: Sequence[int], ways: int
) -> dict[Usage, dict[int, _Label]]:
    """Of those that fill the devices about equally, the fastest."""
    grades = max(2, int((ways / 2) ** (1 / len(capacities))))
    slowest_first = sorted(frontier, key=lambda usage: -min(x.seconds for x in frontier[usage].values()))
    kept = {
        tuple(sum(used) * grades // room for used, room in zip(usage, capacities, strict=True)): usage
        for usage in slowest_first
    }
    return {usage: frontier[usage] for usage in kept.values()}


def _search(stages: Sequence[Sequence[Move]], capacities: Mapping[str, int]) -> Path | None:
    starts = {choice: _Label(move.work, move, choice, None) for choice, move in enumerate(stages[0])}
    frontier: dict[Usage, dict[int, _Label]] = {((0, 0),) * len(capacities): starts}
    ways, is_exact = max(MIN_WAYS, WAYS_IN_ALL // len(stages)), True
    for moves in stages[1:]:
        frontier = _advance(frontier, moves, capacities)
        if len(frontier) > ways:
            frontier, is_exact = _thinned(frontier, list(capacities.values()), ways), False
    ends = [label for labels in frontier.values() for label in labels.values()]
    if not ends:
        return None
    last = min(ends, key=lambda label: label.seconds)
    choices, label = [last.choice], last.before
    while label:
        choices.append(label.choice)
        label = label.before
    return Path(last.seconds, choices[::-1], is_exact)


def _overflowing(moves: Sequence[Move], capacities: Mapping[str, int]) -> set[str]:
    by_device: dict[str, list[Move]] = defaultdict(list)
    for move in moves:
        by_device[move.device].append(move)
    return {
        device
        for device, own in by_device.items()
        if sum(x.weights for x in own) + max(x.scratch for x in own) > capacities.get(device, math.inf)
    }


def cheapest(stages: Sequence[Sequence[Move]], capacities: Mapping[str, int]) -> Path | None:
    """None if the weights fit nowhere. The first stage is where the data starts, and needs no memory."""
    watched: dict[str, int] = {}
    while path := _search(stages, watched):
        taken = [moves[choice] for moves, choice in zip(stages, path.choices, strict=True)]
        if not (overflowing := _overflowing(taken, capacities)):
            return path
        watched |= {device: capacities[device] for device in sorted(overflowing)}
    return None
