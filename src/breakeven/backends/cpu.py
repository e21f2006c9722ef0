"""Describe the CPU, for each of its back ends."""

from breakeven.backends import powercap
from breakeven.core import host
from breakeven.core.dtypes import TF32
from breakeven.core.targets import Device, Target


def cpu_device(library: str, versions: dict[str, str], threads: int | None, blas: str = "") -> Device:
    """Describe the host's CPU as a device of this library."""
    return Device(
        Target(library, "cpu"),
        name=host.cpu_name(),
        memory_bytes=host.memory_bytes(),
        cache_bytes=host.cache_bytes(),
        versions=versions,
        blas=blas,
        threads=threads,
        unsupported_dtypes={TF32.name: "a CPU has no tf32"},
        caches=host.caches(),
        no_energy_reason=powercap.skip_reason(powercap.counters),
    )
