"""This module holds what the back ends for Apple's GPU share."""

from breakeven.core.dtypes import FLOAT8, FLOAT64, INT8, TF32
from breakeven.core.targets import Device, Target


def apple_device(target: Target, name: str, memory_bytes: int, versions: dict[str, str]) -> Device:
    """Describe the GPU. `memory_bytes` is the part of the host's memory that it should use at most."""
    absent = {each.name: f"an Apple GPU has no {each} arithmetic" for each in (FLOAT64, TF32, FLOAT8, INT8)}
    return Device(target, name, memory_bytes, None, versions, unsupported_dtypes=absent)
