"""The host's clock. It is bound before the user's code runs, which may replace the one in `time`."""

from time import perf_counter as now

__all__ = ["now"]
