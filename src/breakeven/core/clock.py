"""The host's clock. It is bound before the user's code runs, which may replace the one in `time`."""

from pathlib import Path
from time import perf_counter as now

__all__ = ["now", "waited_s"]

SCHEDULER_STATISTICS = Path("/proc/thread-self/schedstat")


def waited_s() -> float:
    """Return for how long this thread has been ready to run without a core. Only Linux tells."""
    try:
        return int(SCHEDULER_STATISTICS.read_bytes().split()[1]) / 1e9
    except OSError:
        return 0.0
