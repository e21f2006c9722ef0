"""What the product itself costs to run, beside what its first release costs."""

import atexit
import compileall
import contextlib
import functools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

import breakeven as be

CHECKOUT = Path(__file__).parents[2]
BREAKEVEN = Path(sys.executable).with_name("breakeven")
CPU_TARGETS = "numpy:cpu,numba:cpu,torch:cpu,jax:cpu"
FIRST_RELEASE = "cf8fe97"
ENGINES = {"ours": False, FIRST_RELEASE: True}


@functools.cache
def _environment(is_first_release):
    """Return the environment in which `breakeven` is this checkout or the first release, byte-compiled."""
    if not is_first_release:
        for name in ("src", "kernels"):
            compileall.compile_dir(CHECKOUT / name, quiet=1)
        return {}
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    archive = subprocess.check_output(["git", "archive", FIRST_RELEASE], cwd=CHECKOUT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    (folder / "kernels").rename(folder / "src/breakeven/kernels")
    compileall.compile_dir(folder / "src", quiet=1)
    return {"PYTHONPATH": str(folder / "src")}


def _resident_bytes(process):
    with contextlib.suppress(psutil.Error):
        return sum(each.memory_info().rss for each in [process, *process.children(recursive=True)])
    return 0


def cost(*arguments, is_first_release=False, watch=lambda seconds: None):
    """Return a command's seconds, and the peak resident bytes of all its processes together."""
    environment = os.environ | _environment(is_first_release)
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, "-P", "-m", "breakeven", *arguments],
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    while process.poll() is None:
        peak = max(peak, _resident_bytes(process))
        watch(time.perf_counter() - start)
        with contextlib.suppress(psutil.TimeoutExpired):
            if (status := process.wait(0.2)) not in (0, 1):
                raise SystemExit(f"breakeven {arguments[0]} ended with {status}")
    return time.perf_counter() - start, peak


def full_suite():
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "rows.csv")
        seconds, peak = cost("run", "--suite", "full", "--on", CPU_TARGETS, "--out", out)
        rows = be.load(out)
    ok = (rows.status == "ok").sum()
    print(f"the full suite: {seconds:.0f} s, {peak / 1e9:.2f} GB at most, {ok} of {len(rows)} rows ok")


def help_page():
    def once():
        start = time.perf_counter()
        subprocess.run([BREAKEVEN, "--help"], capture_output=True, check=True)
        return time.perf_counter() - start

    print(f"breakeven --help: {median(once() for _ in range(11)):.2f} s")
