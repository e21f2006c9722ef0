"""This module defines the interface that a library implements to run collectives."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from breakeven.core.arrays import Array, HostArray
from breakeven.core.dtypes import DType
from breakeven.core.targets import Target


@dataclass(frozen=True)
class RankConfig:
    """A RankConfig tells one process which ranks it holds, and how to find the other processes."""

    targets: tuple[Target, ...]  # one for each rank that this process holds
    first: int  # the number of the first of those ranks
    ranks: int  # how many ranks the whole group has
    store_name: str  # the path of a shared file or, with `address`, a key prefix in the TCP store there
    address: tuple[str, int] | None
    timeout_s: float


class Group(ABC):
    """A group is one process's connection to all the ranks. Constructing it waits for the other processes."""

    library: Any  # the module that has the collective operations

    def __init__(self, config: RankConfig) -> None:
        self.config, self.ranks = config, range(config.first, config.first + len(config.targets))

    @abstractmethod
    def use(self, dtype: DType) -> None:
        """Set the dtype of the operations that follow."""

    @abstractmethod
    def upload(self, hosts: Sequence[HostArray]) -> Array:
        """Move one host array per rank of this process to that rank's device."""

    @abstractmethod
    def download(self, result: Array) -> dict[int, HostArray]:
        """Return the result as one host array per rank of this process, keyed by rank."""

    @abstractmethod
    def poisoned(self, count: int) -> Array:
        """Return an output of `count` NaNs, or None if every result is a new array."""

    @abstractmethod
    def restored(self, used: Array | None, original: Array) -> Array:
        """Return an input equal to `original` that the operation may overwrite. It may reuse `used`."""

    @abstractmethod
    def wait(self, result: Array) -> None:
        """Wait until the result is ready on every rank of this process."""

    @abstractmethod
    def slowest(self, seconds: float) -> float:
        """Return the largest `seconds` of any process. This waits until every process has called it."""

    @abstractmethod
    def is_out_of_memory(self, error: Exception) -> bool: ...
