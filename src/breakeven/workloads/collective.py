"""This module defines collective workloads, and checks their outputs.

Sizes and bandwidths follow nccl-tests. The shape of a collective is the number of elements in the larger of a
rank's two buffers.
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
from breakeven.workloads import accuracy
from breakeven.workloads.accuracy import AccuracyChecker, WrongOutput
from breakeven.workloads.spec import CountedWorkload, SweepLimits
from breakeven.workloads.store import SEED


class Layout(NamedTuple):
    """A layout holds the size of a collective's case and the ranks that take part."""

    length: int  # the number of elements in the larger buffer
    ranks: int
    source: int = 0  # the rank that sends, in a copy between two ranks
    peer: int = 0  # the rank that receives that copy

    @classmethod
    def of(cls, case: Case) -> "Layout":
        return cls(case.shape[0], *map(case.params.count, ("ranks", "rank", "peer")))

    @property
    def chunk(self) -> int:
        """Return the number of elements per rank, when the buffer is divided among the ranks."""
        return self.length // self.ranks


class Segment(NamedTuple):
    """A segment is a run of an output. It is the sum of the inputs of `sources`, from `start` on."""

    sources: Sequence[int]
    start: int
    length: int


# An input repeats after this many elements, so that every rank can cheaply make every other rank's input.
# The period is a prime, so that a misplaced chunk still shows.
PERIOD = 65_521


@functools.cache
def _period(rank: int) -> HostArray:
    """Return the float64 values that this rank's input repeats."""
    return np.random.default_rng([SEED, rank]).standard_normal(PERIOD)


def rank_input(rank: int, count: int, dtype: DType) -> HostArray:
    """Return the seeded input of this rank, rounded to the dtype."""
    return np.resize(dtype.stored(_period(rank)), count)


def _pieces(output: Array, segments: list[Segment]) -> Iterator[tuple[HostArray, HostArray]]:
    """Yield the output in pieces of at most one period, each with its FP64 reference."""
    for each in segments:
        actual, output = output[: each.length], output[each.length :]
        exact = np.roll(np.sum([_period(source) for source in each.sources], axis=0), -each.start)
        for start in range(0, each.length, PERIOD):
            yield actual[start : start + PERIOD], exact[: each.length - start]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CollectiveWorkload(CountedWorkload):
    """A collective workload is run by several ranks together.

    Each implementation is a function that takes a group of ranks and a case, and returns the operation.
    """

    sweep: Callable[[SweepLimits, DType], list[Shape]]
    segments: Callable[[Layout, int], list[Segment]]  # describes the output of one rank
    bus_share: Callable[[int], float]  # how much of the size crosses each link, given the number of ranks
    input_count: Callable[[Layout], int] = lambda layout: layout.length
    is_chunked: bool = True  # the number of ranks must divide the count
    is_sum: bool = False
    is_in_place: bool = False

    def output_count(self, layout: Layout) -> int:
        """Return the number of elements in the output of a rank that receives one."""
        return sum(each.length for each in self.segments(layout, layout.peer))

    def error_limit(self, dtype: DType, ranks: int) -> float:
        """Return the largest accepted error. A sum gets more, because a ring rounds it at every rank."""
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
    """This checker compares the whole output of one rank with a reference that it makes from the seeds."""

    def __init__(self, workload: CollectiveWorkload, case: Case, rank: int) -> None:
        layout, self.workload, self.dtype = Layout.of(case), workload, case.dtype
        self.limit = workload.error_limit(case.dtype, layout.ranks)
        self.segments = workload.segments(layout, rank)

    def error(self, output: HostArray | None) -> float:
        if not self.segments:  # this rank receives nothing
            return 0.0
        count = sum(each.length for each in self.segments)
        accuracy.require_array(np.empty(0) if output is None else output, (count,), self.dtype)
        pieces = list(_pieces(output, self.segments))
        distance = sum(accuracy.squared_distance(actual, exact) for actual, exact in pieces)
        norm = sum(float((exact * exact).sum()) for _, exact in pieces)
        # A short sum can cancel, so the divisor is at least its expected size.
        return math.sqrt(distance / max(norm, count * len(self.segments[0].sources)))

    def inspect(self, output: HostArray, error: float) -> Sequence[str]:
        pieces = () if self.workload.is_sum else _pieces(output, self.segments)
        if not all(accuracy.same_bits(actual, self.dtype.stored(exact)) for actual, exact in pieces):
            raise WrongOutput("the copy is not bit-exact")
        return []
