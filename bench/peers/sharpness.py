"""What the quick suite can tell apart and how long it takes, in turn with the first release."""

import itertools
import math
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

from costs import CPU_TARGETS, ENGINES, FIRST_RELEASE, cost

from breakeven.comparison.gate import gate
from breakeven.comparison.pairs import compare
from breakeven.comparison.result_sets import ResultSet, read_result_set
from breakeven.results.estimate import of_row, ratio
from breakeven.results.ranking import UNCLEAR, WIN, deciding_scopes, rank_rows

RUNS, THRESHOLD = 3, 0.1


class Run(NamedTuple):
    results: ResultSet
    seconds: float
    peak_bytes: int
    progress: list[tuple[float, int]]  # the seconds so far, and the rows in the file by then


def _run(out, is_first_release):
    progress = []

    def watch(seconds):
        progress.append((seconds, out.read_bytes().count(b"\n") - 1 if out.exists() else 0))

    costs = cost("run", "--on", CPU_TARGETS, "--out", out, is_first_release=is_first_release, watch=watch)
    return Run(read_result_set(str(out), None), *costs, progress)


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


def _print_verdicts(runs, planned):
    contests = [_contests(run.results) for run in runs]
    twice = [
        (x[case], y[case]) for x, y in itertools.combinations(contests, 2) for case in x.keys() & y.keys()
    ]
    changes = [each for pair in twice for each in _ratio_changes(*pair)]
    without_jax = median(change for names, change in changes if "jax:cpu" not in names)
    print(f"  change of a ratio: {median(x for _, x in changes):.1%}; without jax {without_jax:.1%}")
    for title, cases in (("all", None), ("planned", planned)):
        outcomes = [[each[case].outcome for case in cases or each] for each in contests]
        print(f"  unclear, of {title}: {', '.join(f'{x.count(UNCLEAR)} of {len(x)}' for x in outcomes)}")
    print(f"  opposite winners: {sum(itertools.starmap(_are_opposite, twice))} of {len(twice)}")


def _print_gates(runs):
    pairs = itertools.permutations([run.results for run in runs], 2)
    gates = [gate(compare(*pair, THRESHOLD), THRESHOLD) for pair in pairs]
    visible = median(each.typical_visible for each in gates)
    print(f"  the gate sees {visible:.0%}, and fails {sum(not x.passed for x in gates)} of {len(gates)}")


def quick_suite():
    runs = {name: [] for name in ENGINES}
    with tempfile.TemporaryDirectory() as folder:
        for number, (name, is_first_release) in itertools.product(range(RUNS), ENGINES.items()):
            runs[name].append(_run(Path(folder, f"{name}-{number}.csv"), is_first_release))
    planned = runs[FIRST_RELEASE][0].results
    for name, its_runs in runs.items():
        print(f"{RUNS} quick suites, {name}:")
        for run in its_runs:
            first_s = next(seconds for seconds, rows in run.progress if rows >= len(planned.rows))
            size = f"{len(run.results.rows)} rows in {run.seconds:.0f} s and {run.peak_bytes / 1e9:.2f} GB"
            print(f"  {size}; a first reading of each after {first_s:.0f} s")
        _print_verdicts(its_runs, _contests(planned))
        _print_gates(its_runs)
