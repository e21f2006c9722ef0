"""What a collective must state about itself. Sizes and bandwidths follow nccl-tests.

Its shape is the element count of the larger of a rank's two buffers.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from breakeven.core.cases import Case
from breakeven.core.dtypes import DType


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


@dataclass(frozen=True)
class Collective:
    output: Callable[[Layout, int], list[Segment]]  # of one rank
    bus_share: Callable[[int], float]  # of the ranks: how much of the size crosses each one's link
    input_count: Callable[[Layout], int] = lambda layout: layout.length
    is_chunked: bool = True  # so the ranks must divide the count
    is_sum: bool = False
    is_in_place: bool = False
    is_pairwise: bool = False

    def output_count(self, layout: Layout) -> int:
        return sum(each.length for each in self.output(layout, layout.peer))

    def error_limit(self, dtype: DType, ranks: int) -> float:
        """A sum round a ring is rounded at every rank."""
        return dtype.roundoff * (2 + math.sqrt(ranks) if self.is_sum else 1)
