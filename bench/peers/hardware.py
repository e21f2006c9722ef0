"""The tuned CPU path against likwid-bench's hand-written assembly."""

import re
import shutil
import subprocess
from functools import partial
from pathlib import Path
from statistics import median

from rounds import alternate, ratio, resident_rows

from breakeven.core import host

ELEMENTS = 2**26  # 256 MiB of float32
# A shared machine's bandwidth swings by half within seconds. What is level with its peer gets
# more rounds, and a likwid window about as short as ours.
ROUNDS, LEVEL_ROUNDS = 15, 31
SHORT_WINDOW, PEAK_WINDOW = ("-i", "5"), ("-i", "20000")


def _likwid(kernel, size, figure, *options):
    flags = Path("/proc/cpuinfo").read_text().split()
    vectors = "avx512" if "avx512f" in flags else "avx"
    command = ["likwid-bench", "-t", kernel.format(vectors), "-W", f"N:{size}B:{host.usable_cores()}"]
    printed = subprocess.run([*command, *options], capture_output=True, text=True, check=True).stdout
    return float(re.search(rf"^{figure}/s:\s+(\S+)", printed, re.MULTILINE)[1]) * 1e6


def _compare(title, unit, ours, theirs, rounds=ROUNDS):
    if not shutil.which("likwid-bench"):
        print(f"{title}: skipped, as likwid-bench is missing (Debian: apt-get install likwid)")
        return
    read = alternate(rounds, ours=ours, likwid=theirs)
    rates = ", ".join(f"{name} {median(values) / 1e9:.1f} {unit}" for name, values in read.items())
    print(f"{title}: {rates}; {ratio(read['ours'], read['likwid'])}")


def _best_rate(workload, shape, on, column, dtype="float32"):
    rows = resident_rows(workload, shape, on, dtype)
    return (rows[column] / rows.median_s).max()


def triad():
    _compare(
        "numba:cpu triad",
        "GB/s",
        lambda: _best_rate("elementwise.triad", ELEMENTS, "numba", "bytes"),
        lambda: _likwid("stream_sp_mem_{}", 12 * ELEMENTS, "MByte", *SHORT_WINDOW),
        LEVEL_ROUNDS,
    )


def vector_sum():
    _compare(
        "numba:cpu sum",
        "GB/s",
        lambda: _best_rate("reduction.sum", ELEMENTS, "numba", "bytes"),
        lambda: _likwid("sum_sp_{}", 4 * ELEMENTS, "MByte"),
    )


def gemm():
    _compare(
        "best float32 GEMM at 2048",
        "GFLOP/s",
        lambda: _best_rate("gemm", "2048x2048x2048", "torch:cpu,jax:cpu,numpy:cpu", "flops"),
        lambda: _likwid("peakflops_sp_{}_fma", 16384 * host.usable_cores(), "MFlops"),
    )


def peaks():
    for dtype, kernel in (("float32", "peakflops_sp_{}_fma"), ("float64", "peakflops_{}_fma")):
        _compare(
            f"the {dtype} peak",
            "GFLOP/s",
            partial(_best_rate, "peak.fma", None, "numba", "flops", dtype),
            partial(_likwid, kernel, 16384 * host.usable_cores(), "MFlops", *PEAK_WINDOW),
            LEVEL_ROUNDS,
        )
