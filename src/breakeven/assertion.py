"""A placement as a test: it passes, fails, or is inconclusive."""

import unittest
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import pandas as pd

from breakeven.cases import parse_share
from breakeven.errors import BadInput
from breakeven.machine import FilePath, Work, catalogue_of, parse_work
from breakeven.measure import trial
from breakeven.placement import operation, plan
from breakeven.placement.catalogue import Catalogue, Lacking
from breakeven.placement.chain import Chain, check_chain
from breakeven.placement.entrants import NoEntrant
from breakeven.placement.question import Step, Terms, parse_targets
from breakeven.placement.race import Race, settled
from breakeven.report import decisions
from breakeven.report.layout import paragraphs, sections
from breakeven.report.units import three_digits


class Regret(NamedTuple):
    """The placement's time over the best one's, with the least and the most that the intervals allow."""

    ratio: float
    least: float
    most: float
    evidence: str


def _of_operation(catalogue: Catalogue, step: Step, on: str, terms: Terms) -> Regret:
    race = Race(catalogue, step, terms)
    chosen = race.best_on(on)
    ours = chosen.at(step.repeat)
    rivals = [cost.at(step.repeat) for cost in race.standings if cost is not chosen]
    at_least = [cost.at(step.repeat) for cost in race.incomplete]
    decision = operation.decide(race)
    return Regret(
        ours.seconds / decision.seconds,
        ours.low / min([ours.low, *(each.high for each in rivals)]),
        ours.high / min([ours.high, *(each.low for each in rivals + at_least)]),
        sections([decisions.candidates(decision.details), paragraphs(decisions.left_out(decision))]),
    )


def _of_chain(catalogue: Catalogue, steps: Sequence[Step], on: Sequence[str], terms: Terms) -> Regret:
    chain = Chain(catalogue, steps, terms)
    chosen = chain.cheapest(on)
    ours, best = plan.describe(chain, chosen), plan.describe(chain, chain.cheapest())
    tables = ["As placed:", decisions.steps(ours), "The best:", decisions.steps(best)]
    evidence = sections([*tables, decisions.single_targets(best)])
    least, most = chain.regret(chosen, "low", "high"), chain.regret(chosen, "high", "low")
    return Regret(ours.seconds / best.seconds, least, most, evidence)


def _judge(catalogue: Catalogue, work: Step | list[Step], on: list[str], terms: Terms, share: float) -> None:
    __tracebackhide__ = True
    try:
        if isinstance(work, Step):
            regret = _of_operation(catalogue, work, on[0], terms)
        else:
            regret = _of_chain(catalogue, work, on, terms)
    except NoEntrant as error:
        raise AssertionError(f"on {catalogue.machine}, {error}") from None
    if settled(regret.most) <= settled(1 + share):
        return
    ratio, least, most = map(three_digits, regret[:3])
    subject = f"{work if isinstance(work, Step) else 'the plan'} on {', '.join(dict.fromkeys(on))}"
    spread = f" ({least}x to {most}x)" * (least != most)
    said = f"{subject} takes {ratio}x the best time of {catalogue.machine}{spread}"
    if settled(regret.least) > settled(1 + share):
        raise AssertionError(f"{said}, more than {100 * share:g}% above it\n\n{regret.evidence}")
    raise unittest.SkipTest(
        f"inconclusive: {said}, and the rows cannot tell whether that is within {100 * share:g}%. "
        f"Measure this very case, with more --passes.\n\n{regret.evidence}"
    )


def _judge_live(work: Step | list[Step], on: list[str], terms: Terms, share: float) -> None:
    __tracebackhide__ = True
    outcome = trial.measure([work] if isinstance(work, Step) else work, on, terms)
    if outcome.fault:
        raise AssertionError(outcome.fault)
    if outcome.doubt:
        raise unittest.SkipTest(f"inconclusive: {outcome.doubt}")
    try:
        _judge(Catalogue(outcome.rows), work, on, terms, share)
    except Lacking as error:
        raise unittest.SkipTest(f"inconclusive: {error}") from None


def assert_placement(
    work: Work,
    *,
    on: str | Iterable[str],
    within: str | float = "10%",
    results: pd.DataFrame | FilePath | None = None,
    live: bool = False,
    strict: bool = False,
    machine: str | None = None,
    **terms: Any,
) -> None:
    """Assert that `work`, run `on` a target (or one for each step), is `within` a share of the best time.

    It judges by `results`, or with `live`, by measuring here. A failure raises AssertionError. An
    inconclusive outcome skips the test, or with `strict`, fails it. `work` and the other keywords are
    those of `Machine.place`, with `among` for the targets to consider.
    """
    __tracebackhide__ = True
    steps, parsed = parse_work(work, **terms)
    parsed.refuse_goals("assert_placement, which judges time")
    share, targets = parse_share("within", within), list(parse_targets(on))
    if not isinstance(steps, Step):
        check_chain(steps)
    count = 1 if isinstance(steps, Step) else len(steps)
    if len(targets) not in (1, count):
        raise BadInput(f"on must be one target, or one for each of the {count} steps, not {len(targets)}")
    targets *= count // len(targets)
    try:
        if live:
            _judge_live(steps, targets, parsed, share)
        elif results is None:
            raise BadInput("give results=, a result file to judge by, or live=True to measure here")
        else:
            _judge(catalogue_of(results, machine), steps, targets, parsed, share)
    except unittest.SkipTest as doubt:
        if strict:
            raise AssertionError(str(doubt)) from None
        raise
