"""This module finds what a cold start adds to a request, and how many requests repay it."""

import math

from breakeven.core.cases import Shape
from breakeven.costmodel.index import ResultIndex
from breakeven.costmodel.profile import Profile
from breakeven.placement.contest import Contest, least_count
from breakeven.results.estimate import Estimate, of_row
from breakeven.results.ranking import rounded


def startup_time(index: ResultIndex, profile: Profile, shape: Shape) -> Estimate | None:
    """Return how much longer the first request of a process takes than a later one.

    It comes from this case's `cold` row, or else from the target's nearest one. Return None if the target has
    none.
    """
    found = []
    every_profile = (each for name in index.workloads for each in index.profiles(name))
    for other in (each for each in every_profile if each.target == profile.target):
        for other_shape, rows in other.valid.get("cold", {}).items():
            if 1 in rows and (warm := other.time("request", other_shape)):
                cold = of_row(rows[1])
                seconds, low, high = (max(0.0, x - warm.seconds) for x in (cold.seconds, cold.low, cold.high))
                differs = other.workload is not profile.workload, other is not profile, other_shape != shape
                size_gap = abs(math.log(math.prod(other_shape) / math.prod(shape)))
                found.append(((*differs, size_gap), Estimate(seconds, low, high, "estimated")))
    return min(found, key=lambda pair: pair[0])[1] if found else None


def break_even_requests(contest: Contest) -> int | None:
    """Return the least number of requests from a fresh process after which the best target is ahead.

    A rival with no `cold` row is taken to start in no time.
    """
    starts = [startup_time(contest.index, cost.profile, contest.shape) for cost in contest.best_costs]
    if not starts[0] or contest.options.rank_by != "time":
        return None
    lines = [
        (first.seconds if first else 0.0, cost.at(contest.step.repeat).seconds / contest.options.stream)
        for first, cost in zip(starts, contest.best_costs, strict=True)
    ]

    def is_repaid(count: int) -> bool:
        ours, *theirs = (rounded(once + count * each) for once, each in lines)
        return ours < min(theirs, default=math.inf)

    return least_count(is_repaid)
