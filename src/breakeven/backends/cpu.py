"""This module holds what the CPU back ends share: describing the CPU, and measuring memory use."""

import ctypes
import re
from collections.abc import Callable
from pathlib import Path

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


def _peak_resident_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0])


def resident_growth(call: Callable[[], object]) -> int | None:
    """Return by how many bytes the call raises the peak resident memory, or None without Linux and glibc."""
    try:
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the recorded peak
        before = _peak_resident_bytes()
    except (AttributeError, IndexError, OSError):
        return None
    call()
    return max(0, _peak_resident_bytes() - before)
