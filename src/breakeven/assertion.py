"""Check a placement in a test, which then passes, fails or is inconclusive."""

import unittest
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from breakeven import live
from breakeven.core.cases import parse_share
from breakeven.core.errors import BadInput
from breakeven.core.units import three_digits
from breakeven.costmodel.index import MissingRows
from breakeven.output import decisions
from breakeven.output.progress import ProgressLine
from breakeven.placement.chain import check_chain
from breakeven.placement.eligibility import NoEligibleTarget
from breakeven.placement.question import PlacementOptions, Step, parse_targets
from breakeven.placer import Placer, Work, parse_work
from breakeven.results.frames import FilePath, to_frame
from breakeven.results.ranking import rounded
from breakeven.results.reader import Sheet


def _assert_by_rows(
    machine: Placer, work: Step | list[Step], on: list[str], options: PlacementOptions, share: float
) -> None:
    """Fail if the placement is clearly more than `share` above the best time, and skip if that is unclear."""
    __tracebackhide__ = True
    try:
        regret = machine.regret(work, on, options)
    except NoEligibleTarget as error:
        raise AssertionError(f"on {machine.name}, {error}") from None
    if rounded(regret.most) <= rounded(1 + share):
        return
    ratio, least, most = map(three_digits, regret[:3])
    subject = f"{work if isinstance(work, Step) else 'the plan'} on {', '.join(dict.fromkeys(on))}"
    spread = "" if least == most else f" ({least}x to {most}x)"
    message = f"{subject} takes {ratio}x the best time of {machine.name}{spread}"
    if rounded(regret.least) > rounded(1 + share):
        raise AssertionError(
            f"{message}, more than {100 * share:g}% above it\n\n{decisions.evidence(regret)}"
        )
    advice = (
        "on the device itself, as estimates are too wide" if machine.has_hardware else "with more --passes"
    )
    raise unittest.SkipTest(
        f"inconclusive: {message}, and the rows cannot tell whether that is within {100 * share:g}%. "
        f"Measure this very case, {advice}.\n\n{decisions.evidence(regret)}"
    )


def _assert_live(work: Step | list[Step], on: list[str], options: PlacementOptions, share: float) -> None:
    """Measure the work on this machine, and check the placement against the new rows."""
    __tracebackhide__ = True
    with ProgressLine(in_logs=False) as progress:
        outcome = live.measure([work] if isinstance(work, Step) else work, on, options, progress)
    if outcome.fault:
        raise AssertionError(outcome.fault)
    if outcome.skip_reason:
        raise unittest.SkipTest(f"inconclusive: {outcome.skip_reason}")
    try:
        _assert_by_rows(Placer(to_frame(Sheet(outcome.rows, {}))), work, on, options, share)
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
    hardware: FilePath | Sequence[FilePath] | None = None,
    **options: Any,
) -> None:
    """Assert that `work`, run `on` a target (or one per step), is `within` a share of the best time.

    The times come from `results`, or with `live`, from measuring on this machine. `hardware` adds devices
    that are not here, with estimated times. A failure raises AssertionError. An inconclusive outcome skips
    the test, or with `strict`, fails it. `work` and the other keywords are those of `Machine.place`, with
    `among` for the targets to consider.
    """
    __tracebackhide__ = True
    steps, parsed = parse_work(work, **options)
    parsed.refuse_cost_options("assert_placement, which judges time")
    share, targets = parse_share("within", within), list(parse_targets(on))
    if not isinstance(steps, Step):
        check_chain(steps)
    count = 1 if isinstance(steps, Step) else len(steps)
    if len(targets) not in (1, count):
        raise BadInput(f"on must be one target, or one for each of the {count} steps, not {len(targets)}")
    targets *= count // len(targets)
    try:
        if live and hardware is not None:
            raise BadInput(
                "hardware= does not go with live=True: measure first, and give the rows as results="
            )
        if live:
            _assert_live(steps, targets, parsed, share)
        elif results is None and hardware is None:
            raise BadInput(
                "give results=, a result file to judge by, hardware=, or live=True to measure here"
            )
        else:
            _assert_by_rows(Placer(results, machine, hardware=hardware), steps, targets, parsed, share)
    except unittest.SkipTest as skip:
        if strict:
            raise AssertionError(str(skip)) from None
        raise
