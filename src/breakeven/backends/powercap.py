"""Read the CPU's RAPL energy counters through Linux's powercap files."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from breakeven.core.errors import Unsupported

# This variable names another folder, because a container sees the host's only where it was mounted.
FOLDER_VARIABLE, DEFAULT_FOLDER = "BREAKEVEN_POWERCAP", "/sys/class/powercap"


class Counter(NamedTuple):
    """A Counter reads the energy that a CPU or a GPU has used so far."""

    meter: str  # "rapl" or "nvml"
    joules: Callable[[], float]
    wraps_at: float | None  # the reading at which it starts again from zero
    window_s: float  # how long to measure, so that it is updated many times


def _counter(zone: Path) -> Counter:
    """Return the counter of one RAPL zone, after checking that it can be read."""

    def joules(name: str = "energy_uj") -> float:
        return int((zone / name).read_text()) / 1e6

    joules()
    return Counter("rapl", joules, joules("max_energy_range_uj"), window_s=1.0)


def counters() -> list[Counter]:
    """Return the counter of each CPU package and of its memory. Raise Unsupported if they cannot be read.

    Other zones are left out, so that no energy is counted twice: the cores are part of a package, and the
    psys and mmio zones include the package again.
    """
    folder = Path(os.environ.get(FOLDER_VARIABLE) or DEFAULT_FOLDER)
    try:
        zones = sorted(folder.glob("intel-rapl:*"))  # AMD's zones have this name too
        found = [_counter(x) for x in zones if (x / "name").read_text().startswith(("package", "dram"))]
    except PermissionError as error:
        reason = f"only root may read {error.filename}: ask for read access to each energy_uj"
        raise Unsupported(reason) from None
    except (OSError, ValueError) as error:
        raise Unsupported(f"a RAPL counter in {folder} cannot be read: {error}") from None
    if not found:
        raise Unsupported(f"there is no RAPL counter in {folder}, as on most virtual machines")
    return found


def skip_reason(find: Callable[[], object]) -> str:
    """Return why calling `find` gives no counter, or an empty string if it gives one."""
    try:
        find()
    except Unsupported as error:
        return str(error)
    return ""
