"""The contenders of one operation, side by side."""

import bisect
from collections.abc import Callable, Iterable

from breakeven.core.cases import parse_shape
from breakeven.core.targets import selects
from breakeven.costmodel.index import ResultIndex
from breakeven.placement.cost import Cost
from breakeven.placement.eligibility import NoEligibleTarget, eligibility
from breakeven.placement.question import PlacementOptions, Step
from breakeven.results.ranking import Entry, Ranking

# Every count up to the first is tried, and then doublings up to the second.
EVERY_COUNT, MAX_COUNT = 64, 2**30


def least_count(holds: Callable[[int], bool]) -> int | None:
    doublings = (2**power for power in range(EVERY_COUNT.bit_length(), MAX_COUNT.bit_length()))
    failed = 0
    for count in (*range(1, EVERY_COUNT + 1), *doublings):
        if holds(count):
            return bisect.bisect_left(range(count), True, lo=failed + 1, key=holds)
        failed = count
    return None


def ranked(costs: Iterable[Cost], repeat: int) -> Ranking[Cost]:
    """Rank the targets, each by its best implementation and dtype."""
    return Ranking(Entry(x.profile.target, x.score(repeat), x, x.profile.dtype.name) for x in costs)


class Contest:
    def __init__(self, index: ResultIndex, step: Step, options: PlacementOptions) -> None:
        options.check(index)
        self.index, self.step, self.options, self.shape = index, step, options, parse_shape(step.shape)
        self.dtype = options.dtype_for(step.dtype)
        self.eligibility = eligibility(
            index, step, self.dtype, index.targets(options.among), options.max_error
        )
        costs = [
            Cost(index, profile, self.shape, options, step.repeat) for profile in self.eligibility.profiles
        ]
        costs = self._within_the_goal(costs)
        self.costs = [cost for cost in costs if cost.is_complete]
        self.incomplete = [cost for cost in costs if not cost.is_complete]
        self.ranking = ranked(self.costs, step.repeat)
        self.standings = self.ranking.subjects
        # A contender with an unknown term is harmless only if it loses even without that term.
        if not (
            front := ranked([*self.standings[:1], *self.incomplete], step.repeat).best.subject
        ).is_complete:
            raise self.missing_for(front)

    def _within_the_goal(self, costs: list[Cost]) -> list[Cost]:
        exclusion_reasons = {cost: cost.exclusion_reason(self.step.repeat) for cost in costs}
        fit = [cost for cost, exclusion_reason in exclusion_reasons.items() if not exclusion_reason]
        staying, left_out = {cost.profile.target for cost in fit}, self.eligibility.left_out
        left_out |= {
            x.profile.target: why
            for x, why in exclusion_reasons.items()
            if why and x.profile.target not in staying
        }
        if not fit:
            reasons = "; ".join(f"{target}: {why}" for target, why in left_out.items())
            raise NoEligibleTarget(f"no target can take {self.step} ({reasons})")
        return fit

    def missing_for(self, cost: Cost) -> Exception:
        profile = cost.profile
        if cost.resident_time:
            return self.index.missing_transfers(cost.transfers.unknown)
        what = f"resident time of {self.step.workload} on {profile.target}, and the answer depends on it"
        return self.index.missing(
            what, [self.step.workload], self.shape, profile.dtype.name, [profile.target]
        )

    def best_on(self, wanted: str) -> Cost:
        for cost in self.standings:
            if selects(wanted, cost.profile.target):
                return cost
        for cost in self.incomplete:
            if selects(wanted, cost.profile.target):
                raise self.missing_for(cost)
        raise self.eligibility.refusal(self.index, self.step, self.dtype, wanted)

    @property
    def knows_every_count(self) -> bool:
        """Whether finding no break-even means that there is none."""
        is_known = all(each.has_other_counts and each.is_marginal_time_known for each in self.costs)
        return is_known and not (self.incomplete or self.options.max_latency)

    def break_even_repeat(self) -> int | None:
        """The least `repeat` at which an accelerator wins."""
        has_accelerator = any(cost.profile.is_accelerator for cost in self.costs)
        if self.options.max_latency or not (
            has_accelerator and all(cost.has_other_counts for cost in self.costs)
        ):
            return None
        return least_count(lambda repeat: ranked(self.costs, repeat).best.subject.profile.is_accelerator)
