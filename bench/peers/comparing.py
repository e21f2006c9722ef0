"""How often the gate is wrong on this machine, and what comparing large files costs."""

import itertools
import json
import random
import subprocess
import sys
import tempfile
import uuid
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean, median

from costs import cost

from breakeven.comparison.gate import gate
from breakeven.comparison.pairs import compare
from breakeven.comparison.result_sets import ResultSet
from breakeven.results.merge import with_passes
from breakeven.results.reader import read_rows
from breakeven.results.writer import ResultFile

RUNS, THRESHOLD = 4, 0.1
# Every run has each case with 5, 6 and 7 units of work. A slowdown is planted by giving a case the rows of
# its sibling, which did 20% or 40% more real work.
UNITS = 5, 6, 7
SHAPES = [
    [f"{n * size}{rest}" for n in UNITS] for size, rest in ((2**16, ""), (64, "x1024"), (64, "x256x256"))
]
SUITE = ["--pyargs", "breakeven.bench", "-k", "gemm or elementwise or reduction", "-p", "no:cacheprovider"]
SUITE += ["--breakeven-shape", ",".join(itertools.chain(*SHAPES)), "--breakeven-dtype", "float32"]


def _run(folder, number):
    """The same samples go to our file and to pytest-benchmark's."""
    outputs = [f"--breakeven-out={number}.csv", f"--benchmark-json={number}.json"]
    subprocess.run(
        [sys.executable, "-m", "pytest", *SUITE, *outputs], cwd=folder, capture_output=True, check=True
    )
    saved = json.loads(Path(folder, f"{number}.json").read_text())["benchmarks"]
    side = ResultSet("run", f"{number}.csv", read_rows(Path(folder, f"{number}.csv")))
    return side, {each["name"]: each["stats"]["median"] for each in saved}


def _with_more_work(side, planted=None, step=0):
    """Return the rows of the smallest cases. The planted workload has those of a larger sibling instead."""
    rows = [
        row._replace(shape=shapes[0])
        for row, shapes in itertools.product(side.rows, SHAPES)
        if row.shape == shapes[step if row.workload == planted else 0]
    ]
    return ResultSet(side.name, side.file, rows)


def _fails(before, after):
    return not gate(compare(before, after, THRESHOLD), THRESHOLD).passed


def gate_errors():
    with tempfile.TemporaryDirectory() as folder:
        runs = [_run(folder, number) for number in range(RUNS)]
    pairs = list(itertools.permutations([side for side, _ in runs], 2))
    print(f"{RUNS} identical runs of {len(pairs[0][0].rows)} rows, and so {len(pairs)} ordered pairs")
    print(f"  our gate at 10% fails {sum(itertools.starmap(_fails, pairs))}")
    verdicts = [each.verdict for pair in pairs for each in compare(*pair).rows.all]
    print(f"  rows called faster or slower: {fmean(each in ('faster', 'slower') for each in verdicts):.1%}")
    medians = itertools.permutations([each for _, each in runs], 2)
    changes = [[after[name] / before[name] - 1 for name in before] for before, after in medians]
    for limit in (0.05, 0.25):
        failed, moved = (
            sum(max(x) > limit for x in changes),
            fmean(abs(y) > limit for x in changes for y in x),
        )
        print(
            f"  pytest-benchmark's rule median:{limit:.0%} fails {failed}; {moved:.0%} of rows move that much"
        )
    names = sorted({row.workload for row in pairs[0][0].rows})
    for step, units in enumerate(UNITS):
        trials = itertools.product(pairs, names if step else [None])
        failed = [_fails(_with_more_work(a), _with_more_work(b, name, step)) for (a, b), name in trials]
        print(f"  {units / UNITS[0] - 1:.0%} more work in one case fails {sum(failed)} of {len(failed)}")


def small_gate_errors(trials=20):
    """Two workloads on numpy alone, in separate pairs of runs. Twice the elements are twice the work."""
    shapes = {"elementwise.add": ("32768", "65536"), "gemm": ("128x256x256", "256x256x256")}

    def run(folder, doubled=None):
        given = ",".join(pair[name == doubled] for name, pair in shapes.items())
        out = Path(folder, f"{uuid.uuid4()}.csv")
        cost("run", *shapes, "--shape", given, "--on", "numpy", "--out", out, samples_memory=False)
        return ResultSet("run", str(out), [x._replace(shape=shapes[x.workload][0]) for x in read_rows(out)])

    with tempfile.TemporaryDirectory() as folder:
        runs = [(run(folder), run(folder), run(folder, [*shapes][x % 2])) for x in range(trials)]
    same, doubled = (sum(_fails(each[0], each[at]) for each in runs) for at in (1, 2))
    print(f"of {trials} pairs, the gate fails {same} that are identical, and {doubled} with one case doubled")


def _write_large(path, count, seed):
    """A real run's rows, every column filled, again and again under other repeat counts."""
    real, generator = read_rows(Path(__file__).parents[2] / "results/xeon-2core.csv"), random.Random(seed)
    ResultFile(
        path,
        (
            with_passes(
                row, [row.median_s * repeat * generator.lognormvariate(0, 0.1) for _ in range(10)]
            )._replace(
                repeat=repeat, passes=10, min_s=row.min_s * generator.random(), p95_s=generator.random()
            )
            for repeat, row in itertools.islice(itertools.product(range(1, count), real), count)
        ),
    )


def large_files():
    for count, rounds in ((100_000, 5), (1_000_000, 1)):
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{seed}.csv") for seed in range(2)]
            with ProcessPoolExecutor(2, get_context("fork")) as writers:
                list(writers.map(_write_large, paths, [count] * 2, range(2)))
            for flags in ([], ["--json"]):
                command = ["compare", *paths, "--fail-above", "10%", *flags]
                seconds, peaks = zip(*(cost(*command) for _ in range(rounds)), strict=True)
                size, form = paths[0].stat().st_size / 1e6, " ".join(["compare", *flags])
                print(
                    f"{form} of two {count}-row files of {size:.0f} MB: "
                    f"{median(seconds):.1f} s, {max(peaks) / 1e9:.2f} GB"
                )
