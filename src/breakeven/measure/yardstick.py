"""Time a piece of work that no change to a library or to the user's code can touch.

It is timed in every round, while all workers are frozen. Between two runs, it tells a slower machine from
slower code. Stored times of it are compared, so it must never change.
"""

import functools
import os
import random
from collections.abc import Callable
from statistics import geometric_mean

from breakeven.core import clock
from breakeven.measure.worker.layout import move_to

STEPS, SCANNED_BYTES = 500, 2**22


def _count() -> None:
    total = 0
    for number in range(STEPS):
        total += number * number


@functools.cache
def _text() -> bytes:
    return b"x" * SCANNED_BYTES


def _scan() -> None:
    _text().find(b"y")


def _warm_time(work: Callable[[], None], cpu: int | None) -> float:
    if cpu is not None:
        move_to(cpu)
    work()
    start = clock.now()
    work()
    return clock.now() - start


def seconds(cpu: int | None) -> float | None:
    """Return the geometric mean of three times: of a loop on another core and on this one, and of a scan."""
    others = [] if cpu is None else [*os.sched_getaffinity(0) - {cpu}]
    times = [
        _warm_time(_count, random.choice(others or [cpu])),
        _warm_time(_count, cpu),
        _warm_time(_scan, cpu),
    ]
    return geometric_mean(times) if min(times) > 0 else None
