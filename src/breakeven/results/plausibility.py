"""Find results that cannot be true. The rules are loose, so that a correct row never breaks one."""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from breakeven import workloads
from breakeven.core.cases import Shape, parse_shape
from breakeven.core.errors import DISPUTED
from breakeven.core.host import CACHE_MULTIPLE
from breakeven.devices.datasheet import DataSheet, catalogue_files
from breakeven.results.rates import cache_bytes, counts, is_past_cache
from breakeven.results.row import Row, identity_without, join_notes

# These are the 16-bit FLOP/s and the bytes/s of memory of an unknown device: four times the fastest known.
ANY_ACCELERATOR = (10e15, 32e12)
BOOST = 1.2  # a cool card clocks above its data sheet
# No real core is this fast: 7 GHz with a 16-bit matrix unit, and 300 GB/s of memory bandwidth to itself.
CPU_CORE = (7e9 * 2048, 300e9)
# In the wide dtypes it does two fused multiply-adds of 512 bits in a cycle, unless it is Apple's.
CPU_RATE_BY_DTYPE = {"float64": 1 / 64, "float32": 1 / 32}
MAX_CPU_CORES = 1024
# Each dtype's FLOP/s are at most this multiple of the 16-bit rate.
RATE_BY_DTYPE = {"float64": 1 / 8, "float32": 1 / 3, "tf32": 1 / 2, "float8_e4m3": 4, "int8": 4}

# On a job longer than this, the host's time may be at most this many times the device's.
LONG_JOB_S, MAX_HOST_OVER_DEVICE = 2e-3, 4
# The user's own code can launch hundreds of kernels, each of which takes the host longer than the device.
MAX_HOST_OVER_DEVICE_IN_USER_CODE = 100
# A case with this many times the work of another must take at least this many times as long.
MORE_WORK, MORE_TIME = 16, 1.25
# Launch overhead cannot explain a time that is this many times the smallest case's. A CPU gets a fixed time
# instead, because on a busy one a threaded call of any size can wait several of the scheduler's time slices.
ABOVE_FLOOR, THREADS_AWAKE_S = 3, 0.1
# A `cold` call gets the inputs that the reference had. Luck may make it this much faster than any warm one.
MAX_COLD_LEAD = 2


class Point(NamedTuple):
    """Holds a row together with the time and the work of one of its launches."""

    row: Row
    seconds: float  # the median time of one launch
    min_s: float  # the best time of one launch, which a stall does not raise
    flops: int
    moved: int  # bytes

    @property
    def shape(self) -> Shape:
        return parse_shape(self.row.shape)


def _point(row: Row) -> Point:
    seconds = row.median_s or math.inf
    # The user's code may read little of an input, as a look-up does, and its work may not follow its shape.
    is_sure = not row.inputs or row.workload in workloads.counted()
    return Point(
        row, seconds / row.repeat, (row.min_s or seconds) / row.repeat, *(counts(row) if is_sure else (0, 0))
    )


@functools.lru_cache(maxsize=256)
def _variants(device_name: str) -> list[DataSheet]:
    """Return the data sheets of the model that the name mentions, such as all those of the H100."""
    models = {word for word in re.findall(r"\w+", device_name.lower()) if not word.isalpha()}
    return [sheet for name, (sheet, _) in catalogue_files().items() if name.partition("-")[0] in models]


def _peak_flops(row: Row) -> float:
    """Return the FLOP/s that the row's device cannot exceed in its dtype."""
    if row.on_cpu:
        has_vector_units = "Apple" not in row.cpu_name + row.device_name
        rates = RATE_BY_DTYPE | CPU_RATE_BY_DTYPE if has_vector_units else RATE_BY_DTYPE
        cores = (has_vector_units and row.threads) or row.cpu_cores or MAX_CPU_CORES
        return CPU_CORE[0] * cores * rates.get(row.dtype, 1)
    return _accelerator_flops(row.device_name, row.dtype)


@functools.lru_cache(maxsize=256)
def _accelerator_flops(device_name: str, dtype: str) -> float:
    peaks = [(each.name, sheet.peak(each)) for sheet in _variants(device_name) for each in sheet.dtypes]
    narrow = max((peak for name, peak in peaks if "16" in name), default=ANY_ACCELERATOR[0])
    return BOOST * max([narrow * RATE_BY_DTYPE.get(dtype, 1), *(x for name, x in peaks if name == dtype)])


def _peak_bandwidth(row: Row) -> float:
    if row.on_cpu:
        return CPU_CORE[1] * (row.cpu_cores or MAX_CPU_CORES)
    rates = (sheet.figure("memory_bytes_per_s") for sheet in _variants(row.device_name))
    return BOOST * max(rates, default=ANY_ACCELERATOR[1])


def _is_above_peak(row: Row, flops: int) -> bool:
    """Return whether so many FLOPs per operation, in the row's time, are more than its device can do."""
    return flops * row.repeat / (row.median_s or math.inf) > _peak_flops(row)


def with_possible_count(row: Row) -> Row:
    """Return a row of the user's code without its count of FLOPs, if its device could not have done so many.

    The answer was right and the whole call was timed, so this version has a shorter way to it.
    """
    if not (row.inputs and row.flops and row.status == "ok" and _is_above_peak(row, row.flops)):
        return row
    note = "it needs fewer FLOPs than were counted in the plain function, so its rate is unknown"
    return row._replace(flops=None, note=join_notes(row.note, note))


def _above_ceiling_reason(point: Point) -> str | None:
    """Return which of the row's rates is more than its device can reach, or None if neither is."""
    row = point.row
    if _is_above_peak(row, point.flops or row.flops or 0):
        return "more FLOP/s than the device can do"
    cache, bandwidth = cache_bytes(row), _peak_bandwidth(row)
    is_memory_traffic = point.moved >= CACHE_MULTIPLE * cache and is_past_cache(row)
    if is_memory_traffic and (point.moved - cache) / point.seconds > bandwidth:
        return "more bytes a second than the device's memory can deliver"
    return None


def _stops_growing(series: Sequence[Point]) -> bool:
    """Return whether the largest case takes hardly longer than a far smaller one that is not launch-bound."""
    smallest, largest = (each(series, key=attrgetter("flops", "moved")) for each in (min, max))
    min_busy_s = THREADS_AWAKE_S if largest.row.on_cpu else ABOVE_FLOOR * smallest.seconds
    return any(
        point.min_s >= min_busy_s
        and largest.seconds < MORE_TIME * point.min_s
        and max(largest.flops, largest.moved) >= MORE_WORK * max(point.flops, point.moved, 1)
        and all(large >= 2 * small for large, small in zip(largest.shape, point.shape, strict=False))
        for point in series
    )


def _findings_on_own_code(rows: Sequence[Row]) -> Iterator[tuple[Row, str]]:
    disputed = {(row.workload, row.shape) for row in rows if row.cause == DISPUTED}
    valid, any_scope = [row for row in rows if row.status == "ok" and row.median_s], identity_without("scope")
    warm = {any_scope(row): row.min_s or 0 for row in valid if row.scope == "request"}
    for row in valid:
        if (row.workload, row.shape) in disputed:
            yield row, "the function's settings give different answers, and nothing says which is right"
        if row.scope == "cold" and MAX_COLD_LEAD * (row.median_s or math.inf) < warm.get(any_scope(row), 0):
            yield row, "its first call is faster than any later one, as if it found its answer on disk"


def _findings(rows: Sequence[Row]) -> Iterator[tuple[Row, str]]:
    """Yield a row and a reason each time that a row breaks a rule."""
    yield from _findings_on_own_code([row for row in rows if row.inputs])
    points = [_point(row) for row in rows if row.status == "ok" and row.median_s and row.scope != "cold"]
    series: dict[object, list[Point]] = defaultdict(list)
    any_scope, any_shape = identity_without("scope"), identity_without("shape")
    host_times = {any_scope(point.row): point.min_s for point in points if point.row.scope == "resident"}
    for point in points:
        series[any_shape(point.row)].append(point)
        if reason := _above_ceiling_reason(point):
            yield point.row, reason
        host_s = host_times.get(any_scope(point.row), 0) if point.row.scope == "kernel" else 0
        is_built_in = point.row.workload in workloads.counted()
        factor = MAX_HOST_OVER_DEVICE if is_built_in else MAX_HOST_OVER_DEVICE_IN_USER_CODE
        if host_s > max(LONG_JOB_S, factor * point.seconds):
            yield point.row, "the device's time is far below the host's on a long job"
    for members in series.values():
        if len(members) > 1 and _stops_growing(members):
            yield from ((point.row, "the time does not grow with the work") for point in members)


def flag_suspects(rows: Sequence[Row]) -> list[Row]:
    """Return the same rows, with `suspect` saying why a row cannot be true, or empty if it can."""
    reasons: dict[int, list[str]] = defaultdict(list)
    for row, reason in _findings(rows):
        reasons[id(row)].append(reason)
    if not reasons and not any(row.suspect for row in rows):
        return list(rows)
    pairs = zip(rows, ["; ".join(reasons.get(id(row), ())) for row in rows], strict=True)
    return [row if row.suspect == suspect else row._replace(suspect=suspect) for row, suspect in pairs]
