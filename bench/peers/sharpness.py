"""What the quick suite can tell apart and how long it takes, in turn with the last release."""

import itertools
import math
import os
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

from costs import CPU_TARGETS, ENGINES, cost
from rounds import ratio as ratio_of_rounds

from breakeven.comparison.gate import gate
from breakeven.comparison.pairs import compare
from breakeven.comparison.result_sets import ResultSet, read_result_set
from breakeven.results.estimate import of_row, ratio
from breakeven.results.ranking import UNCLEAR, WIN, deciding_scopes, rank_rows

RUNS, THRESHOLD = 3, 0.1


class Run(NamedTuple):
    results: ResultSet
    seconds: float


def _run(out, is_release):
    seconds, _ = cost("run", "--on", CPU_TARGETS, "--out", out, is_release=is_release, samples_memory=False)
    return Run(read_result_set(str(out), None), seconds)


def _contests(results):
    """Return the ranking of each case that has rivals, in the scope that decides it."""
    scopes = deciding_scopes((case[0], case[-1]) for case in results.contests)
    return {
        case: rank_rows(results.rows[each] for each in positions)
        for case, positions in results.contests.items()
        if case[-1] == scopes[case[0]] and len(positions) > 1
    }


def _ratio_changes(first, second):
    """Yield the names of each two targets of a contest, and how far their ratio moved between the runs."""
    for names in itertools.combinations(sorted(first.by_name.keys() & second.by_name.keys()), 2):
        before, after = (ratio(*(of_row(x.by_name[name].subject) for name in names)) for x in (first, second))
        yield names, math.expm1(abs(math.log(after / before)))


def _are_opposite(first, second):
    names = first.best.name, second.best.name
    return names[0] != names[1] and first.outcome_against(names[1]) == second.outcome_against(names[0]) == WIN


def _print_verdicts(runs):
    contests = [_contests(run.results) for run in runs]
    twice = [
        (x[case], y[case]) for x, y in itertools.combinations(contests, 2) for case in x.keys() & y.keys()
    ]
    changes = [each for pair in twice for each in _ratio_changes(*pair)]
    without_jax = median(change for names, change in changes if "jax:cpu" not in names)
    print(f"  change of a ratio: {median(x for _, x in changes):.1%}; without jax {without_jax:.1%}")
    outcomes = [[ranking.outcome for ranking in each.values()] for each in contests]
    print(f"  unclear: {', '.join(f'{x.count(UNCLEAR)} of {len(x)}' for x in outcomes)}")
    print(f"  opposite winners: {sum(itertools.starmap(_are_opposite, twice))} of {len(twice)}")


def _print_gates(runs):
    pairs = itertools.permutations([run.results for run in runs], 2)
    gates = [gate(compare(*pair, THRESHOLD), THRESHOLD) for pair in pairs]
    visible = median(each.typical_visible for each in gates)
    print(f"  the gate sees {visible:.0%}, and fails {sum(not x.passed for x in gates)} of {len(gates)}")


def quick_suite():
    """With BREAKEVEN_KEEP_ROWS, the files stay in that folder."""
    runs = {name: [] for name in ENGINES}
    with tempfile.TemporaryDirectory() as scratch:
        folder = os.environ.get("BREAKEVEN_KEEP_ROWS", scratch)
        for number, (name, is_release) in itertools.product(range(RUNS), ENGINES.items()):
            runs[name].append(_run(Path(folder, f"{name}-{number}.csv"), is_release))
    for name, its_runs in runs.items():
        sizes = (f"{len(run.results.rows)} rows in {run.seconds:.0f} s" for run in its_runs)
        print(f"{RUNS} quick suites, {name}: {', '.join(sizes)}")
        _print_verdicts(its_runs)
        _print_gates(its_runs)
    print(f"time: {ratio_of_rounds(*([run.seconds for run in each] for each in runs.values()))}")


def peak_memory():
    """Reading a process's shared pages disturbs it, so these runs are not timed."""
    for name, is_release in ENGINES.items():
        with tempfile.TemporaryDirectory() as folder:
            _, peak = cost("run", "--on", CPU_TARGETS, "--out", f"{folder}/rows.csv", is_release=is_release)
        print(f"the quick suite's memory, {name}: {peak / 1e9:.2f} GB")
