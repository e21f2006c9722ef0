"""Finds results that cannot be true. The rules are loose, so that an honest row never trips one."""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from breakeven.core.cases import Shape, parse_shape
from breakeven.results.rates import CACHE_MULTIPLE, cache_bytes, counts, is_past_cache
from breakeven.results.row import Row, identity_without

# Name -> dense 16-bit FLOP/s and memory bytes/s of its fastest variant. Data-sheet figures, as
# tabulated in stas00/ml-engineering, compute/accelerator/README.md.
DATA_SHEETS = {
    "A100": (312e12, 2.0e12),
    "L40S": (362e12, 0.86e12),
    "H100": (989e12, 3.9e12),
    "H200": (989e12, 4.8e12),
    "GH200": (989e12, 4.8e12),
    "B200": (2250e12, 8.0e12),
    "GB200": (2500e12, 8.0e12),
}
ANY_ACCELERATOR = (10e15, 32e12)  # four times the fastest above
BOOST = 1.2  # a cool card clocks above its data sheet
# A generous core: 7 GHz with a 16-bit matrix unit, and 300 GB/s of memory to itself.
CPU_CORE = (7e9 * 2048, 300e9)
MAX_CPU_CORES = 1024
# Of the 16-bit rate, at most.
SHARES = {"float64": 1 / 8, "float32": 1 / 3, "tf32": 1 / 2, "float8_e4m3": 4, "int8": 4}

LONG_JOB_S = 2e-3
HOST_OVER_DEVICE = 4
MORE_WORK, MORE_TIME = 16, 1.25
# Launches are no excuse for a time this far above the smallest case's. On a busy CPU, though, a threaded
# call of any size can wait several of the scheduler's time slices.
ABOVE_FLOOR, THREADS_AWAKE_S = 3, 0.1


class Point(NamedTuple):
    row: Row
    seconds: float  # of one launch
    least_s: float  # which a stall does not raise
    flops: int
    moved: int

    @property
    def shape(self) -> Shape:
        return parse_shape(self.row.shape)


def _point(row: Row) -> Point:
    seconds = row.median_s or math.inf
    return Point(row, seconds / row.repeat, (row.min_s or seconds) / row.repeat, *counts(row))


@functools.lru_cache(maxsize=256)
def _ceiling(on_cpu: bool, cores: int | None, device_name: str) -> tuple[float, ...]:
    if on_cpu:
        return tuple(each * (cores or MAX_CPU_CORES) for each in CPU_CORE)
    sheets = [DATA_SHEETS[word] for word in re.findall(r"\w+", device_name) if word in DATA_SHEETS]
    return tuple(BOOST * each for each in (sheets or [ANY_ACCELERATOR])[0])


def _above_ceiling(point: Point) -> str | None:
    row = point.row
    flops, bandwidth = _ceiling(row.on_cpu, row.cpu_cores, row.device_name)
    if point.flops / point.seconds > flops * SHARES.get(row.dtype, 1):
        return "more FLOP/s than the device can do"
    cache = cache_bytes(row)
    beyond = point.moved >= CACHE_MULTIPLE * cache and is_past_cache(row)
    if beyond and (point.moved - cache) / point.seconds > bandwidth:
        return "more bytes a second than the device's memory can deliver"
    return None


def _stops_growing(series: Sequence[Point]) -> bool:
    """Whether the largest case takes no longer than a far smaller one that is not bound by its launch."""
    smallest, largest = (each(series, key=attrgetter("flops", "moved")) for each in (min, max))
    busy = THREADS_AWAKE_S if largest.row.on_cpu else ABOVE_FLOOR * smallest.seconds
    return any(
        point.least_s >= busy
        and largest.seconds < MORE_TIME * point.least_s
        and max(largest.flops, largest.moved) >= MORE_WORK * max(point.flops, point.moved, 1)
        and all(large >= 2 * small for large, small in zip(largest.shape, point.shape, strict=False))
        for point in series
    )


def _findings(rows: Sequence[Row]) -> Iterator[tuple[Row, str]]:
    points = [_point(row) for row in rows if row.status == "ok" and row.median_s and row.scope != "cold"]
    series: dict[object, list[Point]] = defaultdict(list)
    any_scope, any_shape = identity_without("scope"), identity_without("shape")
    host_times = {any_scope(point.row): point.least_s for point in points if point.row.scope == "resident"}
    for point in points:
        series[any_shape(point.row)].append(point)
        if reason := _above_ceiling(point):
            yield point.row, reason
        host_s = host_times.get(any_scope(point.row), 0) if point.row.scope == "kernel" else 0
        if host_s > max(LONG_JOB_S, HOST_OVER_DEVICE * point.seconds):
            yield point.row, "the device's time is far below the host's on a long job"
    for members in series.values():
        if members[1:] and _stops_growing(members):
            yield from ((point.row, "the time does not grow with the work") for point in members)


def flag_suspects(rows: Sequence[Row]) -> list[Row]:
    """The same rows, with `suspect` saying which cannot be true, and why."""
    reasons: dict[int, list[str]] = defaultdict(list)
    for row, reason in _findings(rows):
        reasons[id(row)].append(reason)
    if not reasons and not any(row.suspect for row in rows):
        return list(rows)
    verdicts = ["; ".join(reasons.get(id(row), ())) for row in rows]
    return [
        row if row.suspect == said else row._replace(suspect=said)
        for row, said in zip(rows, verdicts, strict=True)
    ]
