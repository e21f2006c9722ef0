"""Whether passes that are forks of one template give the times and the intervals that fresh processes do."""

import itertools
import math
from collections import defaultdict
from statistics import fmean, median

from costs import CPU_TARGETS

from breakeven import measure
from breakeven.measure.options import parse_options
from breakeven.measure.workspace import new_workspace
from breakeven.results.estimate import of_row, paired_log_ratios, ratio_interval
from breakeven.results.row import grouped

RUNS, PASSES = 6, 6
WORK = {
    "workload": "gemm,elementwise.add,reduction.dot,reduction.softmax",
    "shape": "32x32x32,256x256x256,1024,262144,16x1024",
}


def _run(forks):
    options = parse_options(**WORK, on=CPU_TARGETS, scope="request", passes=PASSES)
    with new_workspace(forks) as workspace:
        return list(measure.run(options, workspace=workspace).rows.values())


def _pairs(rows):
    for case, rivals in grouped(sorted(rows, key=lambda row: row.order), lambda row: row.case).items():
        for first, second in itertools.combinations(rivals, 2):
            yield (case, first.target, second.target), (of_row(first), of_row(second))


def against_fresh_processes():
    runs = {True: [], False: []}
    for _, forks in itertools.product(range(RUNS), runs):
        runs[forks].append(_run(forks))
    times = {
        forks: grouped(itertools.chain(*its), lambda x: (x.case, x.target)) for forks, its in runs.items()
    }
    factors = defaultdict(list)
    for key in times[True]:
        forked, fresh = (median(row.median_s for row in times[forks][key]) for forks in runs)
        factors[key[1]].append(forked / fresh)
    for target, found in factors.items():
        print(f"{target}, forked over fresh: {median(found):.2f}x ({min(found):.2f} to {max(found):.2f})")
    pairs = {forks: [dict(_pairs(rows)) for rows in its] for forks, its in runs.items()}
    for forks, name in ((True, "forked"), (False, "fresh")):
        holds, misses = [], []
        for number, run in enumerate(pairs[forks]):
            others = pairs[False][:number] + pairs[False][number + 1 :]
            for key, pair in run.items():
                true = math.exp(median(x for other in others for x in paired_log_ratios(*other[key])))
                low, high = ratio_interval(*pair)
                holds.append(low <= true <= high)
                misses.append(abs(median(paired_log_ratios(*pair)) - math.log(true)))
        print(
            f"{name}: {fmean(holds):.1%} of {len(holds)} intervals hold the ratio of the other fresh runs, "
            f"which is {math.expm1(median(misses)):.1%} away at the median"
        )
