"""What the product itself costs to run."""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

import breakeven as be

BREAKEVEN = Path(sys.executable).with_name("breakeven")


def _resident_bytes(process):
    with contextlib.suppress(psutil.Error):
        return sum(each.memory_info().rss for each in [process, *process.children(recursive=True)])
    return 0


def cost(*arguments):
    """A command's seconds, and the peak resident bytes of all its processes together."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([BREAKEVEN, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, _resident_bytes(process))
        with contextlib.suppress(psutil.TimeoutExpired):
            if (status := process.wait(0.2)) not in (0, 1):
                raise SystemExit(f"breakeven {arguments[0]} ended with {status}")
    return time.perf_counter() - start, peak


def suite(name):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "rows.csv")
        seconds, peak = cost(
            "run", "--suite", name, "--on", "numpy:cpu,numba:cpu,torch:cpu,jax:cpu", "--out", out
        )
        rows = be.load(out)
    ok = (rows.status == "ok").sum()
    print(f"the {name} suite: {seconds:.0f} s, {peak / 1e9:.2f} GB at most, {ok} of {len(rows)} rows ok")


def help_page():
    def once():
        start = time.perf_counter()
        subprocess.run([BREAKEVEN, "--help"], capture_output=True, check=True)
        return time.perf_counter() - start

    print(f"breakeven --help: {median(once() for _ in range(11)):.2f} s")
