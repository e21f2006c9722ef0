"""How long a sweep of 64 settings takes, and how near it comes to the best that an exhaustive run finds."""

import random
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from costs import cost

import breakeven as be
from breakeven.results.estimate import of_row
from breakeven.results.frames import from_frame
from breakeven.results.tuning import slowness

SIDES = (600, 680, 760, 840)
KERNEL = f"""
import numba
import numpy as np
import breakeven as be

@be.workload(inputs={{"x": "n n"}}, shapes={list(SIDES)}, library="numpy")
def shifted(x):
    return x.T + x

SIZES = [2, 4, 8, 16, 32, 64, 128, 256]

@shifted.on("numba", impl="tiled", params={{"rows": SIZES, "columns": SIZES}})
@numba.njit
def tiled(x, rows, columns):
    n, out = len(x), np.empty_like(x)
    for top in range(0, n, rows):
        for left in range(0, n, columns):
            for i in range(top, min(top + rows, n)):
                for j in range(left, min(left + columns, n)):
                    out[i, j] = x[j, i] + x[i, j]
    return out
"""
SWEEPS, EXHAUSTIVE_PASSES, LOOP_ROUNDS = 10, 8, 100


def _plain_loop():
    """Time every setting in a plain loop of shuffled rounds. Return its time over the best, by side."""
    exec(KERNEL, names := {})
    settings, found = [(rows, columns) for rows in names["SIZES"] for columns in names["SIZES"]], {}
    for side in SIDES:
        rounds = []
        for _ in range(LOOP_ROUNDS):
            x, times = np.random.default_rng().standard_normal((side, side), np.float32), {}
            for setting in random.sample(settings, len(settings)):
                names["tiled"](x, *setting)
                start = time.perf_counter()
                names["tiled"](x, *setting)
                times[setting] = time.perf_counter() - start
            rounds.append([times[each] for each in settings])
        relative = np.median(np.array(rounds) / np.median(rounds, axis=1, keepdims=True), axis=0)
        found[side] = dict(zip(settings, relative / relative.min(), strict=True))
        best, typical, worst = np.quantile(np.median(rounds, axis=0) * 1e3, [0, 0.5, 1])
        print(f"  at {side}: {best:.2f} to {worst:.2f} ms, {typical:.2f} at the median")
    return found


def _run(*options):
    """Return the seconds of one run of the kernel, and its rows."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "mine.py")).write_text(KERNEL)
        options = "--on", "numba", "--impl", "tiled", "--shape", ",".join(map(str, SIDES)), *options
        seconds, _ = cost("run", path, *options, "--out", out := Path(folder, "rows.csv"))
        return seconds, be.load(out)


def _exhaustive():
    """Measure every setting in full. Return its time over the best, by side."""
    found = {side: {} for side in SIDES}
    for row in from_frame(_run("--scope", "resident", "--passes", str(EXHAUSTIVE_PASSES))[1]):
        if row.setting:
            found[int(row.shape)][row.setting["rows"], row.setting["columns"]] = of_row(row)
    return {side: slowness(times) for side, times in found.items()}


def sweep():
    truths, times, choices = {"an exhaustive run": _exhaustive(), "a plain loop": _plain_loop()}, [], []
    for _ in range(SWEEPS):
        seconds, rows = _run()
        router = be.Machine(rows).router("shifted")
        times.append(seconds)
        choices.append({side: router.choose(side).params for side in SIDES})
    print(f"64 settings at 4 shapes take {median(times):.0f} s at the median and {max(times):.0f} s at most")
    for name, truth in truths.items():
        regrets = np.array(
            [[truth[side][x["rows"], x["columns"]] for side, x in each.items()] for each in choices]
        )
        good, near = (
            regrets <= 1.05,
            [sum(float(x) <= 1.05 for x in each.values()) for each in truth.values()],
        )
        print(f"  by {name}, {near} settings are within 5% of the best. The choice is one of them in")
        print(
            f"  {good.sum()} of {good.size} cases, and at all shapes in {good.all(axis=1).sum()} sweeps",
            end="",
        )
        print(f" of {SWEEPS}; {np.median(regrets):.3f}x at the median, and {regrets.max():.3f}x at most")
