"""What the engine needs from a library, to run a collective."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from breakeven.core.arrays import Array, HostArray
from breakeven.core.dtypes import DType
from breakeven.core.targets import Target


@dataclass(frozen=True)
class RankConfig:
    """One process's place in a group."""

    targets: tuple[Target, ...]  # of the ranks that it holds, from `first` on
    first: int
    ranks: int
    meeting: str  # a file's path; or with `address`, a prefix in the store there
    address: tuple[str, int] | None
    limit_s: float


class Group(ABC):
    """Constructing it waits for all the other processes."""

    library: Any

    def __init__(self, config: RankConfig) -> None:
        self.config, self.ranks = config, range(config.first, config.first + len(config.targets))

    @abstractmethod
    def use(self, dtype: DType) -> None: ...

    @abstractmethod
    def upload(self, hosts: Sequence[HostArray]) -> Array:
        """One array for each of its ranks."""

    @abstractmethod
    def download(self, result: Array) -> dict[int, HostArray]:
        """By rank."""

    @abstractmethod
    def poisoned(self, count: int) -> Array:
        """An output to be filled."""

    @abstractmethod
    def restored(self, used: Array | None, original: Array) -> Array:
        """An input that the operation may overwrite."""

    @abstractmethod
    def wait(self, result: Array) -> None: ...

    @abstractmethod
    def slowest(self, seconds: float) -> float:
        """The greatest that any process gives. It returns only once they all have."""

    @abstractmethod
    def is_out_of_memory(self, error: Exception) -> bool: ...
