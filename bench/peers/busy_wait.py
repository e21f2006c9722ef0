"""A workload whose true time is known. The dist-info folder beside this file registers it."""

from dataclasses import replace
from time import perf_counter

from breakeven.kernels.launch import LAUNCH

SECONDS = 100e-6
BUSY_WAIT = replace(LAUNCH, name="busy_wait", implementations={})
WORKLOADS = (BUSY_WAIT,)


def busy_wait(x, out):
    end = perf_counter() + SECONDS
    out[0] = 2 * x[0]
    while perf_counter() < end:
        pass
    return out


BUSY_WAIT.implement("numpy")(lambda backend, case: busy_wait)
