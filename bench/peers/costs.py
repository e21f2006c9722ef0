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


def quick_suite():
    with tempfile.TemporaryDirectory() as folder:
        out, start, peak = Path(folder, "quick.csv"), time.perf_counter(), 0
        command = [BREAKEVEN, "run", "--on", "numpy:cpu,numba:cpu,torch:cpu,jax:cpu", "--out", out]
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            peak = max(peak, _resident_bytes(process))
            time.sleep(0.2)
        seconds, rows = time.perf_counter() - start, be.load(out)
    ok = (rows.status == "ok").sum()
    print(f"the quick suite: {seconds:.0f} s, {peak / 1e9:.2f} GB at most, {ok} of {len(rows)} rows ok")


def help_page():
    def once():
        start = time.perf_counter()
        subprocess.run([BREAKEVEN, "--help"], capture_output=True, check=True)
        return time.perf_counter() - start

    print(f"breakeven --help: {median(once() for _ in range(11)):.2f} s")
