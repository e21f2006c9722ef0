"""Each machine's best for each request, by time, energy or cost, within a limit on latency."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from breakeven.comparison.result_sets import Case, ResultSet
from breakeven.core.errors import BadInput
from breakeven.core.locations import selects
from breakeven.placement.goals import HOURS_PER_MILLION_SECONDS, price_of
from breakeven.placement.question import PlacementOptions
from breakeven.results.estimate import Estimate, beats, in_joules, of_row, times
from breakeven.results.row import Row


class Offer(NamedTuple):
    side: ResultSet
    row: Row
    joules: float | None
    cost_per_million: float | None
    score: Estimate


class Ranking(NamedTuple):
    case: Row
    offers: list[Offer]  # each machine's best, the best first
    left_out: dict[str, str]
    decisive: bool


def _fits(name: str, side: ResultSet, target: str) -> bool:
    """A machine, a file, a kind of target, or MACHINE/TARGET."""
    owners = {side.rows[0].machine, side.file, Path(side.file).name}
    owner, _, wanted = name.rpartition("/")
    return name in owners or (owner in {"", *owners} and selects(wanted.lower(), target))


def _offer(side: ResultSet, row: Row, price: float | None, options: PlacementOptions) -> Offer | str:
    time = of_row(row)
    joules = row.joules_per_op and row.joules_per_op * row.repeat
    cost = price and price * HOURS_PER_MILLION_SECONDS * time.seconds
    if options.max_latency and time.seconds > options.max_latency:
        return "too slow"
    if not (amount := {"time": time.seconds, "energy": joules, "cost": cost}[options.rank_by]):
        return "no price" if options.rank_by == "cost" else "not metered"
    score = (in_joules if options.rank_by == "energy" else times)(amount / time.seconds, time)
    return Offer(side, row, joules or None, cost, score)


def _ranking(
    case: Case, priced: Sequence[tuple[ResultSet, dict[str, float | None]]], options: PlacementOptions
) -> Ranking:
    offers, left_out = [], {}
    for side, prices in priced:
        rows = [side.rows[position] for position in side.contests.get(case, [])]
        found = [_offer(side, row, prices[row.target], options) for row in rows]
        if valid := [each for each in found if isinstance(each, Offer)]:
            offers.append(min(valid, key=lambda each: each.score.seconds))
        else:
            left_out[side.name] = str(found[0]) if found else "no valid row"
    offers.sort(key=lambda each: each.score.seconds)
    example = next(side.rows[side.contests[case][0]] for side, _ in priced if case in side.contests)
    return Ranking(example, offers, left_out, all(beats(offers[0].score, x.score) for x in offers[1:]))


def _prices(side: ResultSet, options: PlacementOptions) -> Iterator[tuple[str, float | None]]:
    for target in {row.target for row in side.rows}:
        fitting = {name: price for name, price in options.prices if _fits(name, side, target)}
        yield target, price_of(f"{target} of {side.name}", fitting)


def rank(sides: Sequence[ResultSet], options: PlacementOptions) -> list[Ranking]:
    """The requests that at least two of the machines have."""
    for name, _ in options.prices:
        if not any(_fits(name, side, target) for side in sides for target in {x.target for x in side.rows}):
            raise BadInput(f"the price of {name!r} fits no machine, file or target")
    priced = [(side, dict(_prices(side, options))) for side in sides]
    cases = dict.fromkeys(case for side in sides for case in side.contests if case[-1] == "request")
    shared = [case for case in cases if sum(case in side.contests for side in sides) > 1]
    if not shared:
        raise BadInput("there is nothing to rank: the files share no case with a valid request time")
    return sorted((_ranking(case, priced, options) for case in shared), key=lambda each: each.case.order)
