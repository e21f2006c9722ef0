"""The description that the CPU back ends share."""

from breakeven import host
from breakeven.dtypes import TF32
from breakeven.targets import Device, Target


def cpu_device(library: str, versions: dict[str, str], threads: int | None, blas: str = "") -> Device:
    return Device(
        Target(library, "cpu"),
        name=host.cpu_name(),
        memory_bytes=host.memory_bytes(),
        cache_bytes=host.cache_bytes(),
        versions=versions,
        blas=blas,
        threads=threads,
        lacks={TF32.name: "a CPU has no tf32"},
    )
