"""A placement as a test: it passes, fails, or is inconclusive."""

import unittest
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import pandas as pd

from breakeven.core.cases import parse_share
from breakeven.core.errors import BadInput
from breakeven.core.units import three_digits
from breakeven.costmodel.index import MissingRows, ResultIndex
from breakeven.measure import live
from breakeven.output import decisions
from breakeven.output.layout import paragraphs, sections
from breakeven.output.progress import ProgressLine
from breakeven.placement import operation, plan
from breakeven.placement.chain import Chain, check_chain
from breakeven.placement.contest import Contest, rounded
from breakeven.placement.eligibility import NoEligibleTarget
from breakeven.placement.machine import FilePath, Work, index_of, parse_work
from breakeven.placement.question import PlacementOptions, Step, parse_targets


class Regret(NamedTuple):
    """The placement's time over the best one's, with the least and the most that the intervals allow."""

    ratio: float
    least: float
    most: float
    evidence: str


def _of_operation(index: ResultIndex, step: Step, on: str, options: PlacementOptions) -> Regret:
    contest = Contest(index, step, options)
    chosen = contest.best_on(on)
    ours = chosen.at(step.repeat)
    rivals = [cost.at(step.repeat) for cost in contest.standings if cost is not chosen]
    at_least = [cost.at(step.repeat) for cost in contest.incomplete]
    decision = operation.decide(contest)
    return Regret(
        ours.seconds / decision.seconds,
        ours.low / min([ours.low, *(each.high for each in rivals)]),
        ours.high / min([ours.high, *(each.low for each in rivals + at_least)]),
        sections([decisions.candidates(decision.details), paragraphs(decisions.left_out(decision))]),
    )


def _of_chain(
    index: ResultIndex, steps: Sequence[Step], on: Sequence[str], options: PlacementOptions
) -> Regret:
    chain = Chain(index, steps, options)
    chosen = chain.cheapest(on)
    ours, best = plan.describe(chain, chosen), plan.describe(chain, chain.cheapest())
    tables = ["As placed:", decisions.steps(ours), "The best:", decisions.steps(best)]
    evidence = sections([*tables, decisions.single_targets(best)])
    least, most = chain.regret(chosen, "low", "high"), chain.regret(chosen, "high", "low")
    return Regret(ours.seconds / best.seconds, least, most, evidence)


def _judge(
    index: ResultIndex, work: Step | list[Step], on: list[str], options: PlacementOptions, share: float
) -> None:
    __tracebackhide__ = True
    try:
        if isinstance(work, Step):
            regret = _of_operation(index, work, on[0], options)
        else:
            regret = _of_chain(index, work, on, options)
    except NoEligibleTarget as error:
        raise AssertionError(f"on {index.machine}, {error}") from None
    if rounded(regret.most) <= rounded(1 + share):
        return
    ratio, least, most = map(three_digits, regret[:3])
    subject = f"{work if isinstance(work, Step) else 'the plan'} on {', '.join(dict.fromkeys(on))}"
    spread = f" ({least}x to {most}x)" * (least != most)
    said = f"{subject} takes {ratio}x the best time of {index.machine}{spread}"
    if rounded(regret.least) > rounded(1 + share):
        raise AssertionError(f"{said}, more than {100 * share:g}% above it\n\n{regret.evidence}")
    raise unittest.SkipTest(
        f"inconclusive: {said}, and the rows cannot tell whether that is within {100 * share:g}%. "
        f"Measure this very case, with more --passes.\n\n{regret.evidence}"
    )


def _judge_live(work: Step | list[Step], on: list[str], options: PlacementOptions, share: float) -> None:
    __tracebackhide__ = True
    with ProgressLine(in_logs=False) as progress:
        outcome = live.measure([work] if isinstance(work, Step) else work, on, options, progress)
    if outcome.fault:
        raise AssertionError(outcome.fault)
    if outcome.doubt:
        raise unittest.SkipTest(f"inconclusive: {outcome.doubt}")
    try:
        _judge(ResultIndex(outcome.rows), work, on, options, share)
    except MissingRows as error:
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
    **options: Any,
) -> None:
    """Assert that `work`, run `on` a target (or one for each step), is `within` a share of the best time.

    It judges by `results`, or with `live`, by measuring here. A failure raises AssertionError. An
    inconclusive outcome skips the test, or with `strict`, fails it. `work` and the other keywords are
    those of `Machine.place`, with `among` for the targets to consider.
    """
    __tracebackhide__ = True
    steps, parsed = parse_work(work, **options)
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
            _judge(index_of(results, machine), steps, targets, parsed, share)
    except unittest.SkipTest as doubt:
        if strict:
            raise AssertionError(str(doubt)) from None
        raise
