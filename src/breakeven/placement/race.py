"""The contenders of one operation, side by side."""

import bisect
from collections.abc import Callable, Iterable

from breakeven.cases import parse_shape
from breakeven.placement.catalogue import Catalogue
from breakeven.placement.cost import Cost
from breakeven.placement.entrants import NoEntrant, entrants
from breakeven.placement.estimate import beats
from breakeven.placement.question import Step, Terms, selects

# Every count up to the first is tried, and then doublings up to the second.
EVERY_COUNT, MOST_COUNT = 64, 2**30


def least_count(holds: Callable[[int], bool]) -> int | None:
    doublings = (2**power for power in range(EVERY_COUNT.bit_length(), MOST_COUNT.bit_length()))
    failed = 0
    for count in (*range(1, EVERY_COUNT + 1), *doublings):
        if holds(count):
            return bisect.bisect_left(range(count), True, lo=failed + 1, key=holds)
        failed = count
    return None


def settled(seconds: float) -> float:
    """So that a tie is not decided by the rounding of a sum."""
    return float(f"{seconds:.12g}")


def ranked(costs: Iterable[Cost], repeat: int) -> list[Cost]:
    """Each target's best contender, the best first. A tie goes to the CPU, then to the finer dtype."""

    def rank(cost: Cost) -> tuple[float, bool, float]:
        return settled(cost.score(repeat).seconds), cost.profile.is_accelerator, cost.profile.dtype.roundoff

    best: dict[str, Cost] = {}
    for cost in sorted(costs, key=rank):
        best.setdefault(cost.profile.target, cost)
    return list(best.values())


class Race:
    def __init__(self, catalogue: Catalogue, step: Step, terms: Terms) -> None:
        catalogue.check(terms)
        self.catalogue, self.step, self.terms, self.shape = catalogue, step, terms, parse_shape(step.shape)
        self.dtype = terms.dtype_for(step.dtype)
        self.entrants = entrants(catalogue, step, self.dtype, catalogue.targets(terms.among), terms.max_error)
        costs = [
            Cost(catalogue, profile, self.shape, terms, step.repeat) for profile in self.entrants.profiles
        ]
        costs = self._within_the_goal(costs)
        self.costs = [cost for cost in costs if cost.is_complete]
        self.incomplete = [cost for cost in costs if not cost.is_complete]
        self.standings = ranked(self.costs, step.repeat)
        # A contender with an unknown term is harmless only if it loses even without that term.
        if not (front := ranked([*self.standings[:1], *self.incomplete], step.repeat)[0]).is_complete:
            raise self.what_is_lacking(front)

    def _within_the_goal(self, costs: list[Cost]) -> list[Cost]:
        objections = {cost: cost.objection(self.step.repeat) for cost in costs}
        fit = [cost for cost, objection in objections.items() if not objection]
        staying, left_out = {cost.profile.target for cost in fit}, self.entrants.left_out
        left_out |= {
            x.profile.target: why for x, why in objections.items() if why and x.profile.target not in staying
        }
        if not fit:
            reasons = "; ".join(f"{target}: {why}" for target, why in left_out.items())
            raise NoEntrant(f"no target can take {self.step} ({reasons})")
        return fit

    def what_is_lacking(self, cost: Cost) -> Exception:
        profile = cost.profile
        if cost.in_place:
            return self.catalogue.lacking_transfers(cost.trip.unknown)
        what = f"resident time of {self.step.workload} on {profile.target}, and the answer depends on it"
        return self.catalogue.lacking(
            what, [self.step.workload], self.shape, profile.dtype.name, [profile.target]
        )

    def best_on(self, wanted: str) -> Cost:
        for cost in self.standings:
            if selects(wanted, cost.profile.target):
                return cost
        for cost in self.incomplete:
            if selects(wanted, cost.profile.target):
                raise self.what_is_lacking(cost)
        raise self.entrants.refusal(self.catalogue, self.step, self.dtype, wanted)

    def beats(self, first: Cost, second: Cost) -> bool:
        return beats(first.score(self.step.repeat), second.score(self.step.repeat))

    @property
    def is_decisive(self) -> bool:
        return all(self.beats(self.standings[0], rival) for rival in self.standings[1:])

    @property
    def knows_every_count(self) -> bool:
        """Whether finding no break-even means that there is none."""
        is_known = all(each.has_other_counts and each.is_further_known for each in self.costs)
        return is_known and not (self.incomplete or self.terms.max_latency)

    def break_even_repeat(self) -> int | None:
        """The least `repeat` at which an accelerator wins."""
        has_accelerator = any(cost.profile.is_accelerator for cost in self.costs)
        if self.terms.max_latency or not (
            has_accelerator and all(cost.has_other_counts for cost in self.costs)
        ):
            return None
        return least_count(lambda repeat: ranked(self.costs, repeat)[0].profile.is_accelerator)
