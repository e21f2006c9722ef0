"""Linux's RAPL energy counters."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from breakeven.core.errors import Unsupported

# A container sees the host's tree only where it was mounted.
SETTING, USUAL_FOLDER = "BREAKEVEN_POWERCAP", "/sys/class/powercap"


class Counter(NamedTuple):
    meter: str
    joules: Callable[[], float]
    wraps_at: float | None
    window_s: float  # long enough for its pace of updates


def _counter(zone: Path) -> Counter:
    def joules(name: str = "energy_uj") -> float:
        return int((zone / name).read_text()) / 1e6

    joules()
    return Counter("rapl", joules, joules("max_energy_range_uj"), window_s=1.0)


def counters() -> list[Counter]:
    """Each package and its memory. Cores are within a package, and psys and the mmio zones hold it again."""
    folder = Path(os.environ.get(SETTING) or USUAL_FOLDER)
    try:
        zones = sorted(folder.glob("intel-rapl:*"))  # AMD's have this name too
        found = [_counter(x) for x in zones if (x / "name").read_text().startswith(("package", "dram"))]
    except PermissionError as error:
        raise Unsupported(
            f"only root may read {error.filename}: ask for read access to each energy_uj"
        ) from None
    except (OSError, ValueError) as error:
        raise Unsupported(f"a RAPL counter in {folder} cannot be read: {error}") from None
    if not found:
        raise Unsupported(f"there is no RAPL counter in {folder}, as on most virtual machines")
    return found


def skip_reason(find: Callable[[], object]) -> str:
    """Why `find` gives no counter; empty if it does."""
    try:
        find()
    except Unsupported as error:
        return str(error)
    return ""
