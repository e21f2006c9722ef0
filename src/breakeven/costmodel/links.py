"""This module fits a link's latency and bandwidth to its all-reduce times, assuming that it is a ring."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from breakeven.results.row import Row, grouped, seconds

ALL_REDUCE = "collective.all_reduce"
# Fitting the latency needs a size below this many bytes, and fitting the bandwidth needs one that is not.
LARGE_BYTES = 2**20
# A fitted term is kept only if it explains at least this share of some row's time.
MIN_SHARE = 0.25


def _terms(ranks: int, size: float) -> tuple[float, float]:
    """Return the number of hops in a ring all-reduce of `size` bytes, and the bytes that each rank sends."""
    return 2 * (ranks - 1), 2 * (ranks - 1) / ranks * size


@dataclass(frozen=True)
class Link:
    """Describes the connection between one target's ranks, either within a node or between nodes."""

    target: str
    between: str  # "devices" of one node, or "nodes"
    latency_s: float | None  # per hop; None if the measured sizes cannot separate it from the bandwidth
    bytes_per_s: float | None
    ranks: list[int]  # the numbers of ranks that were measured; none if it comes from a data sheet

    def seconds(self, ranks: int, size: float) -> float:
        """Return the time of an all-reduce of `size` bytes over this many ranks."""
        hops, sent = _terms(ranks, size)
        return hops * (self.latency_s or 0) + sent / (self.bytes_per_s or math.inf)


def _fit(rows: Sequence[Row]) -> Link:
    """Fit a link to these rows. The errors are relative, or the largest size would decide the latency too."""
    terms = np.array([_terms(row.axes.count("ranks"), row.size_bytes) for row in rows])
    shares = terms / [[seconds(row) / row.repeat] for row in rows]
    sizes = [row.size_bytes for row in rows]
    can_fit = [min(sizes) < LARGE_BYTES, max(sizes) >= LARGE_BYTES]
    scales = np.where(can_fit, shares.max(0), math.inf)
    costs = scipy.optimize.nnls(shares / scales, np.ones(len(rows)))[0] / scales
    latency, per_byte = np.where((shares * costs).max(0) >= MIN_SHARE, costs, 0).tolist()
    if not (latency or per_byte):  # the times do not look like a ring's
        latency = min(1 / shares[:, 0])
    between = "nodes" if rows[0].axes.count("nodes") > 1 else "devices"
    counts = sorted({row.axes.count("ranks") for row in rows})
    return Link(rows[0].target, between, latency or None, 1 / per_byte if per_byte else None, counts)


def all_reduces(rows: Iterable[Row]) -> list[Row]:
    """Return the valid all-reduce rows that a link can be fitted to."""
    valid = (row for row in rows if row.workload == ALL_REDUCE and row.can_win)
    return [row for row in valid if row.axes.count("ranks") > 1 and row.scope in ("kernel", "resident")]


def links(rows: Iterable[Row]) -> list[Link]:
    """Return each target's links: one within a node and one between nodes, as far as they were measured."""
    groups = grouped(all_reduces(rows), lambda row: (row.target, (row.axes.count("nodes") > 1)))
    return [_fit(groups[key]) for key in sorted(groups)]
