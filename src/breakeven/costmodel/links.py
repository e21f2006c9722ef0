"""A link's latency and bandwidth, fitted to its all-reduce times as if they were a ring's."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from breakeven.results.row import Row, grouped

ALL_REDUCE = "collective.all_reduce"
# A latency needs a size below this, and a bandwidth one above. Each must be this share of some time.
TELLING_BYTES, TELLING_SHARE = 2**20, 0.25


def seconds_of(row: Row) -> float:
    return (row.median_s or math.inf) / row.repeat


def _terms(count: int, size: float) -> tuple[float, float]:
    """The hops of a ring, and the bytes that each rank sends."""
    return 2 * (count - 1), 2 * (count - 1) / count * size


@dataclass(frozen=True)
class Link:
    target: str
    between: str  # "devices" of one node, or "nodes"
    latency_s: float | None  # of one hop. None where the sizes cannot tell it from the bandwidth
    bytes_per_s: float | None
    ranks: list[int]

    def seconds(self, count: int, size: float) -> float:
        hops, sent = _terms(count, size)
        return hops * (self.latency_s or 0) + sent / (self.bytes_per_s or math.inf)


def _fit(rows: Sequence[Row]) -> Link:
    """By relative error, or the largest size would decide the latency too."""
    shares = np.array(
        [np.divide(_terms(row.param("ranks"), row.size_bytes), seconds_of(row)) for row in rows]
    )
    sizes = [row.size_bytes for row in rows]
    is_shown = [min(sizes) < TELLING_BYTES, max(sizes) >= TELLING_BYTES]
    scales = np.where(is_shown, shares.max(0), math.inf)
    costs = scipy.optimize.nnls(shares / scales, np.ones(len(rows)))[0] / scales
    latency, per_byte = np.where((shares * costs).max(0) >= TELLING_SHARE, costs, 0).tolist()
    if not (latency or per_byte):  # times that no ring would give
        latency = min(1 / shares[:, 0])
    between = "nodes" if rows[0].param("nodes") > 1 else "devices"
    counts = sorted({row.param("ranks") for row in rows})
    return Link(rows[0].target, between, latency or None, 1 / per_byte if per_byte else None, counts)


def all_reduces(rows: Iterable[Row]) -> list[Row]:
    return [
        row
        for row in rows
        if row.workload == ALL_REDUCE
        and row.can_win
        and row.param("ranks") > 1
        and row.scope in ("kernel", "resident")
    ]


def links(rows: Iterable[Row]) -> list[Link]:
    groups = grouped(all_reduces(rows), lambda row: (row.target, (row.param("nodes") > 1)))
    return [_fit(groups[key]) for key in sorted(groups)]
