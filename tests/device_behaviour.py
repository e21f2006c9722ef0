"""Observe how a library behaves on a device, in ways that the simulator must share. This runs in a worker."""

import base64
import time
from statistics import median

import numpy as np
from helpers import case, job, measure

from breakeven.backends import registry
from breakeven.core.dtypes import FLOAT32
from breakeven.measure.worker.state import NO_TF32

LAUNCHES = 8


def _shares_before_return(backend, call):
    """Return the share of a call's whole time that passes before it returns, and that whole time."""
    readings = []
    for _ in range(5):
        start = time.perf_counter()
        result = call()
        returned = time.perf_counter()
        backend.wait(result)
        readings.append(((returned - start) / (time.perf_counter() - start), time.perf_counter() - start))
    return tuple(map(median, zip(*readings, strict=True)))


def copies(target, count):
    """Return which copies hold the host up, and what the pages of a download cost."""
    backend, host = registry.adapter(target)(target, FLOAT32), np.ones(count, np.float32)
    array, pinned = backend.wait(backend.upload(host)), backend.pin(host)
    calls = {
        "pinned upload": lambda: backend.copy_in(pinned, array),
        "pageable upload": lambda: backend.copy_in(host, array),
        "pinned download": lambda: backend.copy_out_pinned(array, pinned),
        "pageable download": lambda: backend.copy_out(array, host),
        "plain download": lambda: backend.download(array),
    }
    shares, seconds = {}, {}
    for name, call in calls.items():
        shares[name], seconds[name] = _shares_before_return(backend, call)
    return {f"a {name} holds the host up": share > 0.5 for name, share in shares.items()} | {
        "pinned memory is faster": seconds["pinned download"] < seconds["pageable download"],
        "fresh pages slow a download": seconds["plain download"] > 1.3 * seconds["pageable download"],
    }


def precision(target):
    """Return which products use TF32 when it is allowed."""
    shapes = {"gemm": "256x256x256", "batched.gemm": "2x128x128x128"}
    rows = {name: measure(job(case(name, shape, "tf32"), str(target))) for name, shape in shapes.items()}
    return {f"{name} uses tf32": x.status == "ok" and NO_TF32 not in x.notes for name, x in rows.items()}


def profiler_trace(target, side):
    """Return the profiler's own file for a few GEMMs, and the time of one by the host's clock."""
    from breakeven.backends import jax_profiler

    backend = registry.adapter(target)(target, FLOAT32)
    x, product = backend.upload(np.ones((side, side), np.float32)), backend.program(lambda x: x @ x)
    host_s = _shares_before_return(backend, lambda: product(x))[1]
    written, _ = jax_profiler.trace(lambda: product(x), LAUNCHES)
    return {"launches": LAUNCHES, "host_s": host_s, "xplane": base64.b64encode(written).decode()}
