"""What a collective must state about itself. Sizes and bandwidths follow nccl-tests.

Its shape is the element count of the larger of a rank's two buffers.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from breakeven.core.arrays import Array, HostArray
from breakeven.core.cases import Case, Shape
from breakeven.core.dtypes import DType
from breakeven.workloads.accuracy import (
    AccuracyChecker,
    WrongOutput,
    require_array,
    same_bits,
    squared_distance,
)
from breakeven.workloads.spec import CountedWorkload, SweepLimits
from breakeven.workloads.store import SEED


class Layout(NamedTuple):
    length: int
    ranks: int
    source: int = 0  # of a copy between two of them
    peer: int = 0

    @classmethod
    def of(cls, case: Case) -> "Layout":
        params = dict(case.params)
        return cls(case.shape[0], params["ranks"], params.get("rank", 0), params.get("peer", 0))

    @property
    def chunk(self) -> int:
        return self.length // self.ranks


class Segment(NamedTuple):
    """A stretch of an output: the sum of the same stretch of these ranks' inputs."""

    sources: Sequence[int]
    start: int
    length: int


# An input repeats after this prime, so that every rank can make every other's. A misplaced chunk still shows.
PERIOD = 65_521


@functools.cache
def _period(rank: int) -> HostArray:
    return np.random.default_rng([SEED, rank]).standard_normal(PERIOD)


def rank_input(rank: int, count: int, dtype: DType) -> HostArray:
    return np.resize(dtype.stored(_period(rank)), count)


def _pieces(output: Array, segments: list[Segment]) -> Iterator[tuple[HostArray, HostArray]]:
    """Each period of the output, with its FP64 reference."""
    for each in segments:
        ours, output = output[: each.length], output[each.length :]
        exact = np.roll(np.sum([_period(source) for source in each.sources], axis=0), -each.start)
        for start in range(0, each.length, PERIOD):
            yield ours[start : start + PERIOD], exact[: each.length - start]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CollectiveWorkload(CountedWorkload):
    """Several ranks run it together. Each implementation is a function of a group of ranks and a case."""

    sweep: Callable[[SweepLimits, DType], list[Shape]]
    segments: Callable[[Layout, int], list[Segment]]  # describes the output of one rank
    bus_share: Callable[[int], float]  # how much of the size crosses each link, given the number of ranks
    input_count: Callable[[Layout], int] = lambda layout: layout.length
    is_chunked: bool = True  # the number of ranks must divide the count
    is_sum: bool = False
    is_in_place: bool = False

    def output_count(self, layout: Layout) -> int:
        return sum(each.length for each in self.segments(layout, layout.peer))

    def error_limit(self, dtype: DType, ranks: int) -> float:
        """Allow for a sum around a ring being rounded at every rank."""
        return dtype.roundoff * (2 + math.sqrt(ranks) if self.is_sum else 1)

    def columns(self, case: Case) -> dict[str, Any]:
        layout, dtype = Layout.of(case), case.dtype
        return {
            "error_limit": self.error_limit(dtype, layout.ranks),
            "bytes": layout.length * dtype.itemsize,
            "bytes_in": self.input_count(layout) * dtype.itemsize,
            "bytes_out": self.output_count(layout) * dtype.itemsize,
        }


class CollectiveChecker(AccuracyChecker):
    """Checks the whole output of one rank, against inputs that it makes again from their seeds."""

    def __init__(self, workload: CollectiveWorkload, case: Case, rank: int) -> None:
        layout, self.workload, self.dtype = Layout.of(case), workload, case.dtype
        self.limit, self.segments = (
            workload.error_limit(case.dtype, layout.ranks),
            workload.segments(layout, rank),
        )

    def error(self, output: HostArray | None) -> float:
        if not self.segments:  # this rank receives nothing
            return 0.0
        count = sum(each.length for each in self.segments)
        require_array(np.empty(0) if output is None else output, (count,), self.dtype)
        pieces = list(_pieces(output, self.segments))
        distance = sum(squared_distance(ours, exact) for ours, exact in pieces)
        norm = sum(float((exact * exact).sum()) for _, exact in pieces)
        # A short sum can cancel, so the divisor is at least its expected size.
        return math.sqrt(distance / max(norm, count * len(self.segments[0].sources)))

    def inspect(self, output: HostArray, error: float) -> Sequence[str]:
        pieces = () if self.workload.is_sum else _pieces(output, self.segments)
        if not all(same_bits(ours, self.dtype.stored(exact)) for ours, exact in pieces):
            raise WrongOutput("the copy is not bit-exact")
        return []
