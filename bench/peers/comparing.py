"""How often the gate is wrong on this machine, and what comparing large files costs."""

import itertools
import json
import random
import subprocess
import sys
import tempfile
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

RUNS, THRESHOLD = 7, 0.1
SHAPES = (
    "64x64x64,128x128x128,256x256x256,512x512x512,16x1024x1024,1024,16384,262144,1048576,16x1024,256x1024"
)
SUITE = ["--pyargs", "breakeven.bench", "-k", "gemm or elementwise or reduction", "-p", "no:cacheprovider"]
SUITE += ["--breakeven-shape", SHAPES, "--breakeven-passes", "10"]


def _run(folder, number):
    """The same samples go to our file and to pytest-benchmark's."""
    outputs = [f"--breakeven-out={number}.csv", f"--benchmark-json={number}.json"]
    subprocess.run(
        [sys.executable, "-m", "pytest", *SUITE, *outputs], cwd=folder, capture_output=True, check=True
    )
    saved = json.loads(Path(folder, f"{number}.json").read_text())["benchmarks"]
    side = ResultSet("run", f"{number}.csv", read_rows(Path(folder, f"{number}.csv")))
    return side, {each["name"]: each["stats"]["median"] for each in saved}


def _doubled(side, is_planted):
    rows = [with_passes(x, [2 * each for each in x.pass_medians]) if is_planted(x) else x for x in side.rows]
    return ResultSet(side.name, side.file, rows)


def _fails(before, after):
    return not gate(compare(before, after, THRESHOLD), THRESHOLD).passed


def gate_errors():
    with tempfile.TemporaryDirectory() as folder:
        runs = [_run(folder, number) for number in range(RUNS)]
    pairs, generator = list(itertools.permutations([side for side, _ in runs], 2)), random.Random(0)
    rows = pairs[0][0].rows
    cases = sorted({(row.workload, row.shape) for row in rows})
    print(f"{RUNS} identical runs of {len(rows)} rows, and so {len(pairs)} ordered pairs")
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
    in_a_case = [
        _fails(a, _doubled(b, lambda x, case=case: (x.workload, x.shape) == case))
        for a, b in pairs
        for case in cases
    ]
    chosen = [(a, b, row) for a, b in pairs for row in generator.sample(b.rows, 20)]
    in_a_row = [_fails(a, _doubled(b, lambda x, row=row: x is row)) for a, b, row in chosen]
    print(f"  a doubled case is caught {fmean(in_a_case):.1%} of {len(in_a_case)} times")
    print(f"  a doubled single row is caught {fmean(in_a_row):.1%} of {len(in_a_row)} times")


def _write_large(path, count, seed):
    """A real run's rows, every column filled, again and again under other repeat counts."""
    real, generator = read_rows(Path(__file__).parents[2] / "results/epyc-2core.csv"), random.Random(seed)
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
