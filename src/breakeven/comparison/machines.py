"""Each machine's best for each request, by time, energy or cost, within a limit on latency."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from breakeven.comparison.noise import Contrast
from breakeven.comparison.result_sets import Case, ResultSet
from breakeven.core.errors import BadInput
from breakeven.core.targets import selects
from breakeven.placement.goals import MILLION_SECONDS_IN_HOURS, price_of
from breakeven.placement.question import PlacementOptions
from breakeven.results.estimate import POWER_SPREAD, in_joules, of_row, times
from breakeven.results.ranking import Entry, Ranking, within_a_run
from breakeven.results.row import Row


class Offer(NamedTuple):
    """One row of one machine, with what a request costs there."""

    side: ResultSet
    position: int  # of the row
    joules: float | None
    cost_per_million: float | None
    is_by_energy: bool

    @property
    def row(self) -> Row:
        return self.side.rows[self.position]


class CaseRanking(NamedTuple):
    """Ranks the machines in one case, each by its best target."""

    case: Row
    ranking: Ranking[Offer]
    left_out: dict[str, str]  # the reason, for each machine that is not ranked


def _between_runs(first: Entry[Offer], second: Entry[Offer]) -> tuple[float, float]:
    """Judge the noise as `compare` does for any two rows, because these are of different runs."""
    noise = Contrast(*(each.subject.side.noise.at([each.subject.position]) for each in (first, second)))
    if not noise.has_interval[0]:
        return within_a_run(first, second)
    low, high = (math.exp(each[0] - noise.log_ratio[0]) for each in noise.interval())
    ratio, spread = (
        second.score.seconds / first.score.seconds,
        POWER_SPREAD**2 if first.subject.is_by_energy else 1,
    )
    return ratio * low / spread, ratio * high * spread


def _fits(name: str, side: ResultSet, target: str) -> bool:
    """A machine, a file, a kind of target, or MACHINE/TARGET."""
    owners = {side.rows[0].machine, side.file, Path(side.file).name}
    owner, _, wanted = name.rpartition("/")
    return name in owners or (owner in {"", *owners} and selects(wanted.lower(), target))


def _ranking(
    case: Case, priced: Sequence[tuple[ResultSet, dict[str, float | None]]], options: PlacementOptions
) -> CaseRanking:
    entries, reasons, by_energy = [], dict[str, str](), options.rank_by == "energy"
    for side, prices in priced:
        for position in side.contests.get(case, []):
            row = side.rows[position]
            time, price = of_row(row), prices[row.target]
            joules = row.joules_per_op * row.repeat if row.joules_per_op else None
            cost = price and price * MILLION_SECONDS_IN_HOURS * time.seconds
            if options.max_latency and time.seconds > options.max_latency:
                reasons.setdefault(side.name, "too slow")
            elif amount := {"time": time.seconds, "energy": joules, "cost": cost}[options.rank_by]:
                score = (in_joules if by_energy else times)(amount / time.seconds, time)
                entries.append(Entry(side.name, score, Offer(side, position, joules, cost, by_energy)))
            else:
                reasons.setdefault(side.name, "not metered" if by_energy else "no price")
    ranking = Ranking(entries, _between_runs)
    left_out = {
        x.name: reasons.get(x.name, "no valid row") for x, _ in priced if x.name not in ranking.by_name
    }
    example = next(side.rows[side.contests[case][0]] for side, _ in priced if case in side.contests)
    return CaseRanking(example, ranking, left_out)


def _prices(side: ResultSet, options: PlacementOptions) -> Iterator[tuple[str, float | None]]:
    for target in {row.target for row in side.rows}:
        fitting = {name: price for name, price in options.prices if _fits(name, side, target)}
        yield target, price_of(f"{target} of {side.name}", fitting)


def rank(sides: Sequence[ResultSet], options: PlacementOptions) -> list[CaseRanking]:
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
