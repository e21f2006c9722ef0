"""The user's own code: from a function to its verdict, and from a model's trace to its time.

As a program, it measures the models. That needs their libraries, which `make peers` keeps apart.
"""

import runpy
import subprocess
import time
from statistics import median

import costs
import pandas as pd
from costs import CHECKOUT

import breakeven as be
from breakeven.user.model import Model
from breakeven.workloads import DECLARED

EXAMPLES = CHECKOUT / "examples"


def function():
    costs.in_turn("the README's function", EXAMPLES / "score.py")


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
