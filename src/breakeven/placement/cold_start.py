"""What a cold start adds, and how many requests repay it."""

import math

from breakeven.core.cases import Shape
from breakeven.costmodel.index import ResultIndex
from breakeven.costmodel.profile import Profile
from breakeven.placement.contest import Contest, least_count
from breakeven.results.estimate import Estimate, of_row
from breakeven.results.ranking import rounded


def start(index: ResultIndex, ours: Profile, shape: Shape) -> Estimate | None:
    """A first request less a later one: from this case's `cold` row, or else the target's nearest."""
    found = []
    for profile in (each for name in index.workloads for each in index.profiles(name)):
        for other, rows in profile.valid.get("cold", {}).items() if profile.target == ours.target else ():
            if 1 in rows and (warm := profile.time("request", other)):
                first = of_row(rows[1])
                extras = (max(0.0, each - warm.seconds) for each in (first.seconds, first.low, first.high))
                size_gap = abs(math.log(math.prod(other) / math.prod(shape)))
                gap = profile.workload is not ours.workload, profile is not ours, other != shape, size_gap
                found.append((gap, Estimate(next(extras), next(extras), next(extras), "estimated")))
    return min(found, key=lambda pair: pair[0])[1] if found else None


def break_even_requests(contest: Contest) -> int | None:
    """The least number of requests from a fresh process over which the best target is the best.

    A rival with no `cold` row is taken to start for nothing.
    """
    starts = [start(contest.index, cost.profile, contest.shape) for cost in contest.standings]
    if not starts[0] or contest.options.rank_by != "time":
        return None
    lines = [
        (first.seconds if first else 0.0, cost.at(contest.step.repeat).seconds / contest.options.stream)
        for first, cost in zip(starts, contest.standings, strict=True)
    ]

    def is_repaid(count: int) -> bool:
        ours, *theirs = (rounded(once + count * each) for once, each in lines)
        return ours < min(theirs, default=math.inf)

    return least_count(is_repaid)
