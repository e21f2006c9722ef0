"""A target is a library on one device, written as `library:kind:index`, such as `torch:cuda:0`."""

import functools
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from breakeven.core.errors import BadInput

CPU = "cpu"
KIND_ALIASES = {"gpu": "cuda", "host": CPU}


@dataclass(frozen=True)
class Target:
    """A library on one device. In a result file, the library and the kind of device may have any name."""

    library: str
    kind: str
    index: int = 0

    @staticmethod
    @functools.lru_cache(maxsize=2**10)
    def parse(text: str) -> "Target":
        """Split a target's name. The kind is empty if the name has none, and the index is 0 by default."""
        parts = re.fullmatch(r"([^:]*):?(.*?)(?::([0-9]{1,6}))?", text, re.DOTALL)
        assert parts
        return Target(parts[1], KIND_ALIASES.get(parts[2], parts[2]), int(parts[3] or 0))

    def __str__(self) -> str:
        return f"{self.library}:{self.device}"

    @property
    def is_accelerator(self) -> bool:
        return self.kind != CPU

    @property
    def device(self) -> str:
        """Return the device without the library, such as `cuda:0` or `cpu`."""
        return f"{self.kind}:{self.index}" if self.is_accelerator else CPU

    @property
    def backend(self) -> str:
        """Return the name of the back end that serves this target, such as `torch:cuda`."""
        return f"{self.library}:{self.kind}"


@dataclass(frozen=True)
class Device:
    """A target that was found, as its own library describes it."""

    target: Target
    name: str
    memory_bytes: int | None
    cache_bytes: int | None
    versions: dict[str, str]
    blas: str = ""
    threads: int | None = None
    unsupported_dtypes: dict[str, str] = field(default_factory=dict)  # dtype name -> why not
    caches: dict[int, list[int]] = field(default_factory=dict)  # level -> the size of each
    no_energy_reason: str = "this kind of device has no energy counter"  # why not; empty if it has one

    def __hash__(self) -> int:
        return hash(self.target)


class Location(NamedTuple):
    """A device, and the library whose array holds the data there; empty for any library."""

    device: str
    library: str = ""

    def __str__(self) -> str:
        return f"{self.library}:{self.device}".lstrip(":")

    def holds(self, other: "Location") -> bool:
        return self.device == other.device and self.library in ("", other.library)


HOST = Location("cpu")


def location_of(name: str) -> Location:
    """Return where a target's arrays are. All CPU targets share the host's memory."""
    target = Target.parse(name)
    if not target.kind:
        raise BadInput(f"the target {name!r} names no device: write library:device, as in torch:cuda:0")
    return Location(target.device, target.library) if target.is_accelerator else HOST


def selects(wanted: str, target: str) -> bool:
    """Return whether `wanted` is this target, or consecutive parts of it such as torch, cuda or cuda:1."""
    return wanted == target or f":{wanted}:".replace(":gpu:", ":cuda:") in f":{Target.parse(target)}:"
