"""The most that one device was seen to do, and how near each row comes to it."""

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from breakeven import workloads
from breakeven.core.targets import Target
from breakeven.results import caches, rates
from breakeven.results.row import Row, grouped, seconds

MEMORY = "memory"
ARITHMETIC_PROBES = ("peak.fma", "gemm")
# With less work than this, a call says little about the peak.
MIN_FLOPS, MIN_ACCELERATOR_FLOPS = 2**24, 2**32
# A case this near to its target's shortest call is bound by that.
LAUNCH_MULTIPLE = 2
# A row that moves no more elements than this is all launch.
LAUNCH_BOUND_ELEMENTS = 4096
# This many FLOPs per byte stand in for the ridge where the rows do not show it.
USUAL_RIDGE = 10


class Roof(NamedTuple):
    rate: float  # FLOPs or bytes a second
    row: Row  # that reached it


class Standing(NamedTuple):
    bound: str  # "compute", "launch", "memory" or a cache level
    share: float  # of the attainable rate


def by_device(rows: Iterable[Row]) -> dict[str, list[Row]]:
    return dict(sorted(grouped(rows, lambda row: Target.parse(row.target).device).items()))


def intensity(row: Row) -> float | None:
    flops, moved = rates.counts(row)
    return flops / moved if moved else None


def _is_in_place(row: Row) -> bool:
    workload = workloads.installed().get(row.workload)
    is_timed = row.can_win and row.scope in ("kernel", "resident") and bool(rates.bytes_per_second(row))
    return is_timed and (not workload or workload.stays_on_device)


def _flop_rate(row: Row) -> float:
    return rates.flops_per_second(row) or 0.0


def _byte_rate(row: Row) -> float:
    return rates.bytes_per_second(row) or 0.0


def _streams(row: Row) -> bool:
    """Whether memory is its limit. A gather or a chase says nothing of what memory can deliver."""
    workload = workloads.installed().get(row.workload)
    is_plain = workload and (workload.in_suite or workload.name == "peak.read")
    return bool(is_plain) and (intensity(row) or 0) <= rates.COMPUTE_BOUND


def _rereads(row: Row) -> bool:
    return row.workload == "peak.read" and rates.counts(row)[1] > rates.footprint(row)


def _rereads_first_level(row: Row) -> bool:
    """A GPU's first-level caches can hold more than its second, but keep nothing from launch to launch."""
    return (row.workload, row.impl) == ("peak.read", "default") and not row.on_cpu


class Roofline:
    """`peaks` is by dtype. `bandwidths` is by level, nearest first, and has only those that were probed."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.levels, self._cache_bytes = caches.levels(rows), min(map(rates.cache_bytes, rows))
        self.rows = rows = list(filter(_is_in_place, rows))
        self.peaks = self._peaks(rows)
        self.bandwidths = self._cache_bandwidths([row for row in rows if row.workload == "peak.read"])
        past_cache = [row for row in rows if rates.is_past_cache(row) and not _rereads(row)]
        if any(map(_streams, past_cache)):
            best = max(past_cache, key=_byte_rate)
            self.bandwidths[MEMORY] = Roof(_byte_rate(best), best)
        streams = sorted((rates.footprint(x), _byte_rate(x)) for x in rows if not _rereads_first_level(x))
        plain = [(rates.footprint(row), _byte_rate(row)) for row in rows if _streams(row)]
        self._largest_stream_rate = max(plain, default=(0, 0.0))[1]  # stands in for an unknown memory roof
        self._footprints = [footprint for footprint, _ in streams]
        self._best_from = list(itertools.accumulate((rate for _, rate in reversed(streams)), max))[::-1]
        self._shortest_s: dict[tuple[str, str], float] = defaultdict(lambda: math.inf)
        for row in rows:
            if row.size <= LAUNCH_BOUND_ELEMENTS and row.repeat == 1:
                key = row.target, row.scope
                self._shortest_s[key] = min(self._shortest_s[key], seconds(row))

    @staticmethod
    def _peaks(rows: Sequence[Row]) -> dict[str, Roof]:
        probes = [
            row
            for row in rows
            if row.workload in ARITHMETIC_PROBES
            and rates.counts(row)[0] >= (MIN_FLOPS if row.on_cpu else MIN_ACCELERATOR_FLOPS)
            and (intensity(row) or 0) > rates.COMPUTE_BOUND
        ]
        slowest_first = sorted(probes, key=_flop_rate)
        return {row.dtype: Roof(_flop_rate(row), row) for row in slowest_first}

    def _cache_bandwidths(self, reads: Sequence[Row]) -> dict[str, Roof]:
        """From footprints that fit a level, and are as far past the level before as there is room for."""
        found, nearer = {}, 0
        has_bypass = any(row.impl == "l2" for row in reads)
        for level in self.levels:
            bypasses = has_bypass and level is self.levels[-1]
            least = 0 if bypasses else min(rates.CACHE_MULTIPLE * nearer, max(nearer, level.total / 2))
            own = [row for row in reads if (row.impl == "l2") == bypasses]
            if fitting := [row for row in own if least < rates.footprint(row) <= level.total]:
                best = max(fitting, key=_byte_rate)
                found[level.name] = Roof(_byte_rate(best), best)
            nearer = level.total
        return found

    def ridge(self, dtype: str) -> float | None:
        """The FLOPs a byte from which arithmetic is the limit, not memory."""
        peak, memory = self.peaks.get(dtype), self.bandwidths.get(MEMORY)
        return peak.rate / memory.rate if peak and memory else None

    def is_compute_bound(self, dtype: str, flops_per_byte: float, footprint: int) -> bool:
        """Return whether arithmetic limits such work, rather than the memory or cache that holds it."""
        peak, memory = self.peaks.get(dtype), self.bandwidths.get(MEMORY)
        bandwidth = self._bandwidth(footprint) or (memory.rate if memory else self._largest_stream_rate)
        ridge = peak.rate / bandwidth if peak and bandwidth else USUAL_RIDGE
        return flops_per_byte > rates.COMPUTE_BOUND and flops_per_byte >= ridge

    def _bandwidth(self, footprint: int) -> float | None:
        """Return the best that anything reached with half this footprint or more, if the rows show that."""
        if footprint >= rates.CACHE_MULTIPLE * self._cache_bytes:
            return self.bandwidths[MEMORY].rate if MEMORY in self.bandwidths else None
        start = bisect.bisect_left(self._footprints, footprint / 2)
        was_probed = self.bandwidths.keys() - {MEMORY} and start < len(self._footprints)
        return self._best_from[start] if was_probed else None

    def standing(self, row: Row) -> Standing | None:
        """None for a request, whose time is not the device's alone; and where a roof is unknown."""
        flops, moved = (count * row.repeat for count in rates.counts(row))
        if not _is_in_place(row) or (flops and row.dtype not in self.peaks):
            return None
        computing_s = flops and flops / self.peaks[row.dtype].rate
        if bandwidth := self._bandwidth(footprint := rates.footprint(row)):
            moving_s = moved / max(bandwidth, _byte_rate(row))
        elif (intensity(row) or 0) >= (self.ridge(row.dtype) or math.inf):
            moving_s = 0.0
        else:
            return None
        least_s, call_s = max(computing_s, moving_s), self._shortest_s[row.target, row.scope] * row.repeat
        holder = next((x.name for x in self.levels if footprint <= x.total), MEMORY)
        is_launch = least_s < call_s < math.inf and seconds(row) <= LAUNCH_MULTIPLE * call_s
        bound = (
            "launch"
            if is_launch
            else "compute"
            if self.is_compute_bound(row.dtype, flops / moved, footprint)
            else holder
        )
        return Standing(bound, least_s / seconds(row))


def standings(rows: Iterable[Row]) -> dict[Row, Standing]:
    """Of one machine's rows, each against its own device's roofs."""
    rooflines = [Roofline(own) for own in by_device(rows).values()]
    return {row: found for each in rooflines for row in each.rows if (found := each.standing(row))}
