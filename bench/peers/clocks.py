"""Our reading of a call against that of the usual Python timers."""

import json
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path
from statistics import median

from busy_wait import SECONDS
from rounds import alternate, ratio, resident_rows

ADD_ELEMENTS = 6144
# Placement alone changes a small add's time by a fifth. The peers' arrays have the alignment of ours,
# and offsets within a page that keep their loads clear of their stores.
SET_UP = """
import numpy as np
from breakeven.core.arrays import empty_at
from busy_wait import busy_wait
pool = empty_at(0, 2**15, np.dtype("float32"))
a, b, out = (pool[start:][:{count}] for start in (4, 8192 + 260, 16384 + 512))
a[:], b[:] = np.random.default_rng(0).standard_normal((2, {count}))
function, arguments = {function}, ({arguments})
"""


def _timeit(set_up, statement, number):
    return median(timeit.repeat(statement, set_up, number=number, repeat=100)) / number


def _pytest_benchmark(set_up):
    with tempfile.TemporaryDirectory() as folder:
        test, saved = Path(folder, "test_peer.py"), Path(folder, "peer.json")
        test.write_text(f"{set_up}\ndef test(benchmark):\n    benchmark(function, *arguments)\n")
        command = [
            sys.executable,
            "-m",
            "pytest",
            test,
            "--benchmark-max-time=0.1",
            f"--benchmark-json={saved}",
        ]
        subprocess.run(command, cwd=folder, capture_output=True, check=True)
        return json.loads(saved.read_text())["benchmarks"][0]["stats"]["median"]


def _torch_benchmark(set_up, statement):
    from torch.utils.benchmark import Timer

    return Timer(statement, set_up).blocked_autorange(min_run_time=0.1).median


def _read(rounds, workload, count, function, arguments, number):
    set_up = SET_UP.format(count=count, function=function, arguments=arguments)
    statement = f"function({arguments})"
    return alternate(
        rounds,
        ours=lambda: resident_rows(workload, count, "numpy").median_s[0],
        timeit=lambda: _timeit(set_up, statement, number),
        pytest_benchmark=lambda: _pytest_benchmark(set_up),
        torch_benchmark=lambda: _torch_benchmark(set_up, statement),
    )


def busy_wait():
    print("a 100 µs busy-wait, over its true time:")
    for name, readings in _read(5, "busy_wait", 1, "busy_wait", "a, out", number=5).items():
        print(f"  {name}: {ratio(readings, [SECONDS] * len(readings))}")


def small_add():
    read = _read(21, "elementwise.add", ADD_ELEMENTS, "np.add", "a, b, out", number=500)
    print(f"a numpy add of {ADD_ELEMENTS} elements, over timeit's {median(read['timeit']) * 1e6:.2f} µs:")
    for name in ("ours", "pytest_benchmark", "torch_benchmark"):
        print(f"  {name}: {ratio(read[name], read['timeit'])}")
