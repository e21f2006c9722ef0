"""Says where a target keeps its arrays."""

from typing import NamedTuple

from breakeven.core.errors import BadInput


class Location(NamedTuple):
    """A device, and the library whose array holds the data there; empty for any library."""

    device: str
    library: str = ""

    def __str__(self) -> str:
        return f"{self.library}:{self.device}".lstrip(":")

    def holds(self, other: "Location") -> bool:
        return self.device == other.device and self.library in ("", other.library)


HOST = Location("cpu")


def _device(text: str) -> str:
    kind, _, index = text.partition(":")
    return "cpu" if kind in ("cpu", "host") else f"{'cuda' if kind == 'gpu' else kind}:{index or 0}"


def location_of(target: str) -> Location:
    """Where a target's arrays are. All CPU targets share the host's memory."""
    library, _, device = target.partition(":")
    if not device:
        raise BadInput(f"the target {target!r} names no device: write library:device, as in torch:cuda:0")
    return HOST if _device(device) == "cpu" else Location(_device(device), library)


def selects(wanted: str, target: str) -> bool:
    """`wanted` is a target, or any run of its parts: torch, torch:cuda, cuda, cuda:1, cpu."""
    in_full = f":{target.partition(':')[0]}:{location_of(target).device}:"
    return wanted == target or f":{wanted}:".replace(":gpu:", ":cuda:") in in_full
