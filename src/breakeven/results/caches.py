"""Write and parse the `device_caches` column.

For example, `L1=2x32768;L2=1x524288` means two L1 caches of 32 KiB each, and one L2 cache of 512 KiB.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from breakeven.results.row import Row, join_pairs


class CacheLevel(NamedTuple):
    """Describes one level of a device's caches."""

    name: str
    copies: int
    size: int  # the bytes in each copy

    @property
    def total(self) -> int:
        return self.copies * self.size


def format_caches(caches: Mapping[int, Sequence[int]]) -> str:
    """Return the column's text, given the size in bytes of every cache at each level."""
    return join_pairs({f"L{level}": f"{len(x)}x{sum(x) // len(x)}" for level, x in caches.items()})


def levels(rows: Iterable[Row]) -> list[CacheLevel]:
    """Return the cache levels of the one device that these rows ran on, starting with L1."""
    row = max(rows, key=lambda row: (len(row.device_caches), row.device_cache_bytes or 0))
    named = re.findall(r"\b(L[1-9])=([1-9][0-9]{0,5})x([1-9][0-9]{0,14})\b", row.device_caches)
    found = [CacheLevel(name, int(copies), int(size)) for name, copies, size in sorted(named)]
    return found or ([CacheLevel("cache", 1, row.device_cache_bytes)] if row.device_cache_bytes else [])
