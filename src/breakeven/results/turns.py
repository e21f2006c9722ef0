"""Read and write the `turns_s` column, from which the paired verdicts can be recovered.

The column lists the time of each turn, pass by pass: `3fa2c1=0.0012 0.0013;9b04e7=0.0011 nan`. The key names
a race, which is a group of rows that took turns together. In two rows that have the same key, the n-th times
come from the same round. `nan` stands for a turn that stalled, and does not count.
"""

import functools
import math
import secrets
from collections.abc import Mapping, Sequence
from statistics import median
from typing import TypeAlias

from breakeven.results.row import split_pairs

Turns: TypeAlias = Mapping[str, Sequence[float]]  # the times of each pass, by the key of its race
Frozen: TypeAlias = tuple[tuple[str, tuple[float, ...]], ...]

_TIME = r"(?:nan|0\.0{0,9}[1-9][0-9]{0,19}|[1-9][0-9]{0,9}(?:\.[0-9]{1,19})?(?:e[+-][0-9]{2})?)"
_PASS = rf"[0-9a-z]+={_TIME}(?: {_TIME})*"
PATTERN = rf"{_PASS}(?:;{_PASS})*"


def new_key() -> str:
    """Return a key for a new race. It is random, so that the races of different runs stay apart."""
    return secrets.token_hex(4)


def format_turns(turns: Turns) -> str:
    return ";".join(f"{key}={' '.join(f'{x:.4g}' for x in times)}" for key, times in turns.items() if times)


@functools.lru_cache(maxsize=4096)
def parse_turns(text: str) -> Turns:
    return {key: list(map(float, times.split())) for key, times in split_pairs(text).items()}


def frozen(turns: Turns) -> Frozen:
    return tuple((key, tuple(times)) for key, times in turns.items())


def counted(times: Sequence[float]) -> list[float]:
    """Return the times without the turns that stalled."""
    return [each for each in times if not math.isnan(each)]


def best_turns(turns: Turns) -> list[float]:
    """Return the shortest turn of each pass."""
    return [min(times) for times in map(counted, turns.values()) if times]


@functools.lru_cache(maxsize=4096)
def paired_log_ratios(first: Frozen, second: Frozen) -> tuple[float, ...]:
    """Return one number for each race that two rows shared.

    It is the median, over the rounds, of the logarithm of the second row's time over the first's.
    """
    theirs, found = dict(second), []
    for key, times in first:
        if ratios := counted([b / a for a, b in zip(times, theirs.get(key, ()), strict=False)]):
            found.append(median(map(math.log, ratios)))
    return tuple(found)
