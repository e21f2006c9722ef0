"""The user's own code: from a function to its verdict, and from a model's trace to its time.

As a program, it measures the models. That needs their libraries, which `make peers` keeps apart.
"""

import itertools
import runpy
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import costs
import pandas as pd
from costs import CHECKOUT
from rounds import ratio

import breakeven as be
from breakeven.user.model import Model
from breakeven.workloads import DECLARED

EXAMPLES = CHECKOUT / "examples"
RUNS = 3


def function():
    """Time the first release's example, which both versions can run."""
    code = subprocess.check_output(["git", "show", f"{costs.FIRST_RELEASE}:examples/score.py"], cwd=CHECKOUT)
    lines = len(code.splitlines())
    runs = {name: [] for name in costs.ENGINES}
    for _, (name, is_first_release) in itertools.product(range(RUNS), costs.ENGINES.items()):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "score.py").write_bytes(code)
            command = "run", f"{folder}/score.py", "--out", f"{folder}/rows.csv"
            runs[name].append(costs.cost(*command, is_first_release=is_first_release)[0])
    for name, times in runs.items():
        print(f"a function of {lines} lines, one command, {name}: {', '.join(f'{x:.1f} s' for x in times)}")
    print(f"  {ratio(*runs.values())}")


def models():
    subprocess.run([CHECKOUT / ".venv/models/bin/python", __file__], check=True)


def _placed(model, rows):
    start = time.perf_counter()
    placed = be.Machine(rows).place(model, on="torch:cpu")
    print(f"{model}: traced and placed in {time.perf_counter() - start:.1f} s")
    return {(model.name, each.batch): each.resident["torch:cpu"] for each in placed.batches}


def _predicted_against_measured():
    for path in sorted((EXAMPLES / "models").glob("*.py")):
        runpy.run_path(str(path))
    loaded = [each for each in DECLARED.values() if isinstance(each, Model)]
    # The quick suite on either side of the models, as the machine's speed drifts.
    before = be.run(on="torch:cpu")
    whole = be.run(loaded, on="torch:cpu", dtype="float32", scope="resident", time_limit=60)
    suite = pd.concat([before, be.run(on="torch:cpu")])
    if set(whole.status) != {"ok"}:
        raise SystemExit(f"a model did not run: {set(whole.note)}")
    products = suite.query("workload == 'gemm' and dtype == 'float32' and scope == 'resident'")
    peak = (products.flops / products.median_s).max()
    predicted = {key: seconds for model in loaded for key, seconds in _placed(model, suite).items()}
    misses = []
    for row in whole.to_dict("records"):
        true, ours = row["median_s"], predicted[row["workload"], int(row["shape"])]
        misses.append((ours / true - 1, row["flops"] / peak / true - 1))
        print(
            f"{row['workload']}, batch {row['shape']}: measured {1e3 * true:.0f} ms, "
            f"predicted {misses[-1][0]:+.0%}, FLOPs over peak {misses[-1][1]:+.0%}"
        )
    ours, plain = (median(map(abs, each)) for each in zip(*misses, strict=True))
    print(f"median error {ours:.1%}; FLOPs over a peak of {peak / 1e9:.0f} GFLOP/s: {plain:.1%}")


if __name__ == "__main__":
    _predicted_against_measured()
