"""What the product itself costs to run, beside what its last release costs."""

import atexit
import compileall
import contextlib
import functools
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil
from rounds import ratio

import breakeven as be

CHECKOUT = Path(__file__).parents[2]
BREAKEVEN = Path(sys.executable).with_name("breakeven")
CPU_TARGETS = "numpy:cpu,numba:cpu,torch:cpu,jax:cpu"
RELEASE = "5b9d52f"
ENGINES = {"ours": False, RELEASE: True}


@functools.cache
def _environment(is_release):
    """Return the environment in which `breakeven` is this checkout or the last release, byte-compiled."""
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    if not is_release:
        for name in ("src", "kernels"):
            compileall.compile_dir(CHECKOUT / name, quiet=1)
        return {"XDG_CACHE_HOME": str(folder)}  # so that the first run compiles its kernels
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=CHECKOUT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    (folder / "kernels").rename(folder / "src/breakeven/kernels")
    compileall.compile_dir(folder / "src", quiet=1)
    return {"PYTHONPATH": str(folder / "src")}


def _resident_bytes(process):
    with contextlib.suppress(psutil.Error):
        return sum(each.memory_full_info().pss for each in [process, *process.children(recursive=True)])
    return 0


def cost(*arguments, is_release=False, samples_memory=True):
    """Return a command's seconds, and the peak bytes of all its processes, with shared pages counted once."""
    environment = os.environ | _environment(is_release)
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, "-P", "-m", "breakeven", *arguments],
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    while process.poll() is None:
        peak = max(peak, _resident_bytes(process) if samples_memory else 0)
        with contextlib.suppress(psutil.TimeoutExpired):
            if (status := process.wait(0.2)) not in (0, 1):
                raise SystemExit(f"breakeven {arguments[0]} ended with {status}")
    return time.perf_counter() - start, peak


def in_turn(title, *arguments, runs=3):
    """Print the seconds of `breakeven run` here and in the last release."""
    times = {name: [] for name in ENGINES}
    for _, (name, is_release) in itertools.product(range(runs), ENGINES.items()):
        with tempfile.TemporaryDirectory() as folder:
            command = "run", *arguments, "--out", f"{folder}/rows.csv"
            times[name].append(cost(*command, is_release=is_release, samples_memory=False)[0])
    for name, found in times.items():
        print(f"{title}, {name}: {', '.join(f'{x:.1f} s' for x in found)}")
    print(f"  {ratio(*times.values())}")


def one_shape():
    in_turn("one GEMM shape", "gemm", "--shape", "512x512x512")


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
