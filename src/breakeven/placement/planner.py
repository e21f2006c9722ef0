"""This module finds the cheapest path through a chain of stages, in time linear in the number of stages.

The search first ignores memory. If the best path overflows a device, the search is repeated, and keeps track
of how full that device is.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

# This holds, for each device that might overflow, the bytes of its weights and of its largest scratch space.
Usage: TypeAlias = tuple[tuple[int, int], ...]

# Fitting weights into memory is a knapsack problem. These limit how many usages the search follows.
MAX_TOTAL_STATES, MIN_STATES = 100_000, 32


class Move(NamedTuple):
    """Describes one way to run one stage, with its times in seconds.

    If two consecutive moves have different locations, the first pays `leave` and the second pays `enter`.
    """

    location: Hashable
    work: float
    enter: float
    leave: float
    device: str = ""
    weights: int = 0  # bytes that stay on the device for the whole chain
    scratch: int = 0  # bytes that are needed only during this stage


class Path(NamedTuple):
    """Holds the move chosen at each stage. `is_exact` is false if the search had to drop some states."""

    seconds: float
    choices: list[int]
    is_exact: bool


class _Label(NamedTuple):
    """Ends a partial path: it holds the time so far, the last move, and the label before that move."""

    seconds: float
    move: Move
    choice: int
    before: "_Label | None"


# For each usage of memory, this holds the fastest path that ends in each choice of the current stage.
Frontier: TypeAlias = dict[Usage, dict[int, _Label]]


def _usage_after(usage: Usage, position: int, move: Move, capacity: int) -> Usage | None:
    """Return the usage after this move on the device at `position`, or None if the move does not fit."""
    weights, scratch = usage[position][0] + move.weights, max(usage[position][1], move.scratch)
    fits = weights + scratch <= capacity
    return (*usage[:position], (weights, scratch), *usage[position + 1 :]) if fits else None


def _advance(frontier: Frontier, moves: Sequence[Move], capacities: Mapping[str, int]) -> Frontier:
    """Extend every path of the frontier by one stage."""
    positions = {device: position for position, device in enumerate(capacities)}
    reached: Frontier = defaultdict(dict)
    for usage, labels in frontier.items():
        slowest_first = sorted(labels.values(), key=lambda label: label.seconds, reverse=True)
        staying = {label.move.location: label for label in slowest_first}
        leaving = min(labels.values(), key=lambda label: label.seconds + label.move.leave)
        for choice, move in enumerate(moves):
            next_usage: Usage | None = usage
            if move.device in positions:
                next_usage = _usage_after(usage, positions[move.device], move, capacities[move.device])
            if next_usage is None:
                continue
            before, seconds = leaving, leaving.seconds + leaving.move.leave + move.enter
            if (same_location := staying.get(move.location)) and same_location.seconds <= seconds:
                before, seconds = same_location, same_location.seconds
            best_so_far = reached[next_usage].get(choice)
            if not best_so_far or seconds + move.work < best_so_far.seconds:
                reached[next_usage][choice] = _Label(seconds + move.work, move, choice, before)
    return reached


def _thinned(frontier: Frontier, capacities: Sequence[int], max_states: int) -> Frontier:
    """Shrink the frontier: among the usages that fill the devices about equally, keep only the fastest."""
    buckets = max(2, int((max_states / 2) ** (1 / len(capacities))))
    slowest_first = sorted(frontier, key=lambda usage: -min(x.seconds for x in frontier[usage].values()))
    kept = {
        tuple(
            sum(used) * buckets // capacity for used, capacity in zip(usage, capacities, strict=True)
        ): usage
        for usage in slowest_first
    }
    return {usage: frontier[usage] for usage in kept.values()}


def _search(stages: Sequence[Sequence[Move]], capacities: Mapping[str, int]) -> Path | None:
    """Return the cheapest path that fits these devices, or None. Other devices have no limit."""
    starts = {choice: _Label(move.work, move, choice, None) for choice, move in enumerate(stages[0])}
    frontier: Frontier = {((0, 0),) * len(capacities): starts}
    max_states, is_exact = max(MIN_STATES, MAX_TOTAL_STATES // len(stages)), True
    for moves in stages[1:]:
        frontier = _advance(frontier, moves, capacities)
        if len(frontier) > max_states:
            frontier, is_exact = _thinned(frontier, list(capacities.values()), max_states), False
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
    """Return the devices whose memory cannot hold these moves."""
    by_device: dict[str, list[Move]] = defaultdict(list)
    for move in moves:
        by_device[move.device].append(move)
    return {
        device
        for device, members in by_device.items()
        if sum(x.weights for x in members) + max(x.scratch for x in members)
        > capacities.get(device, math.inf)
    }


def cheapest(stages: Sequence[Sequence[Move]], capacities: Mapping[str, int]) -> Path | None:
    """Return the cheapest path that fits in memory, or None if there is none.

    The first stage is where the data starts, and it needs no memory.
    """
    watched: dict[str, int] = {}
    while path := _search(stages, watched):
        taken = [moves[choice] for moves, choice in zip(stages, path.choices, strict=True)]
        if not (overflowing := _overflowing(taken, capacities)):
            return path
        watched |= {device: capacities[device] for device in sorted(overflowing)}
    return None
