"""This module says how much slower a given placement is than the best one."""

from collections.abc import Sequence
from typing import NamedTuple

from breakeven.placement import operation, plan
from breakeven.placement.chain import Chain
from breakeven.placement.contest import Contest


class Regret(NamedTuple):
    """Holds the placement's time over the best one's, with the least and most that the intervals allow."""

    ratio: float
    least: float
    most: float
    best: operation.Decision | plan.Plan
    placed: plan.Plan | None = None


def of_operation(contest: Contest, on: str) -> Regret:
    """Compare one operation on the given target with the best target."""
    chosen, repeat = contest.best_on(on), contest.step.repeat
    ours, decision = chosen.at(repeat), operation.decide(contest)
    rivals = [cost.at(repeat) for cost in contest.best_costs if cost is not chosen]
    at_least = [cost.at(repeat) for cost in contest.incomplete]
    least = ours.low / min([ours.low, *(each.high for each in rivals)])
    most = ours.high / min([ours.high, *(each.low for each in rivals + at_least)])
    return Regret(ours.seconds / decision.seconds, least, most, decision)


def of_chain(chain: Chain, on: Sequence[str]) -> Regret:
    """Compare a chain on the given targets, one per step, with the best assignment."""
    chosen = chain.cheapest(on)
    ours, best = plan.describe(chain, chosen), plan.describe(chain, chain.cheapest())
    least, most = chain.regret(chosen, "low", "high"), chain.regret(chosen, "high", "low")
    return Regret(ours.seconds / best.seconds, least, most, best, ours)
