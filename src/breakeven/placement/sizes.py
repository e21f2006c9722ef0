"""How the winner changes with size: ranges, and the crossovers that hold at every larger size."""

import contextlib
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from breakeven.cases import Shape
from breakeven.errors import BadInput
from breakeven.placement.catalogue import Catalogue
from breakeven.placement.cost import Cost
from breakeven.placement.entrants import NoEntrant
from breakeven.placement.estimate import weakest
from breakeven.placement.question import Step, Terms
from breakeven.placement.race import Race
from breakeven.workloads import Workload


@dataclass(frozen=True)
class Range:
    series: str
    first: str
    last: str
    best: str
    dtype: str  # at the last size
    seconds: float  # likewise
    low: float
    high: float
    basis: str  # the weakest of every time that was weighed, the losers' too
    decisive: bool  # at one size at least
    exceptions: dict[str, str]  # shape -> the target that was ahead there


@dataclass(frozen=True)
class Crossover:
    """`first` is the least measured size from which the target always wins; None for never.

    The true point lies above `low`, where it last lost beyond the noise, and at or below `high`,
    from where it always wins beyond the noise. Either is None if no measured size does.
    """

    series: str
    target: str
    against: str  # "cpu", the best CPU target; or "all"
    first: str | None
    low: str | None
    high: str | None
    basis: str


def races(
    catalogue: Catalogue,
    workload: Workload,
    dtype: str | None,
    repeat: int,
    terms: Terms,
    series: str | None = None,
) -> dict[str, list[Race]]:
    """A race at each measured shape that has a winner, from small to large within each series."""
    wanted = terms.dtype_for(dtype)
    profiles, targets = catalogue.profiles(workload.name), catalogue.targets(terms.among)
    chosen = [each for each in profiles if each.target in targets and wanted in (None, each.dtype.name)]
    if not chosen:
        raise catalogue.lacking_rows(workload.name, None, wanted, targets)
    shapes: set[Shape] = {shape for each in chosen for shape in each.shapes}
    found: dict[str, list[Race]] = defaultdict(list)
    refusal: BadInput | None = None
    for shape in sorted(shapes, key=lambda each: (math.prod(each), each)):
        if series in (None, workload.series(shape)):
            try:
                race = Race(catalogue, Step(workload.name, shape, dtype, repeat), terms)
                found[workload.series(shape)].append(race)
            except NoEntrant as error:
                refusal = error
    if refusal and not found:
        raise refusal
    return found


def _winner(race: Race) -> str:
    return race.standings[0].profile.target


def _basis(by_size: Sequence[Race]) -> str:
    return weakest({cost.at(race.step.repeat).basis for race in by_size for cost in race.standings})


def _is_luck(run: Sequence[Race], around: Race) -> bool:
    """Whether a win amid another target's sizes is too thin to act on."""
    if around.standings[0].profile.is_accelerator and not run[0].standings[0].profile.is_accelerator:
        return False  # or the accelerator's range would claim more than its crossover does
    return len(run) == 1 or not any(race.is_decisive for race in run)


def ranges(series: str, by_size: Sequence[Race]) -> Iterator[Range]:
    runs: list[list[Race]] = []
    for winner, group in itertools.groupby(by_size, _winner):
        runs.append(list(group))
        if len(runs) > 2 and _winner(runs[-3][0]) == winner and _is_luck(runs[-2], runs[-1][0]):
            runs[-3:] = [runs[-3] + runs[-2] + runs[-1]]
    for run in runs:
        best, last = _winner(run[0]), run[-1].standings[0]
        time, won = last.at(run[0].step.repeat), [race for race in run if _winner(race) == best]
        yield Range(
            series=series,
            first=run[0].step.shape,
            last=run[-1].step.shape,
            best=best,
            dtype=last.profile.dtype.name,
            seconds=time.seconds,
            low=time.low,
            high=time.high,
            basis=_basis(run),
            decisive=any(race.is_decisive for race in won),
            exceptions={race.step.shape: _winner(race) for race in run if _winner(race) != best},
        )


def _standing(race: Race, target: str, against: str) -> int:
    """2 for a clear win, 1 for a narrow one, and the negatives for losses."""
    field: list[Cost] = [
        cost
        for cost in race.standings
        if cost.profile.target == target or against == "all" or not cost.profile.is_accelerator
    ]
    ours = next((cost for cost in field if cost.profile.target == target), None)
    if ours and ours is field[0]:
        return 1 + all(race.beats(field[0], rival) for rival in field[1:])
    return -1 - (not ours or race.beats(field[0], ours))


def _crossover(series: str, by_size: Sequence[Race], target: str, against: str) -> Crossover:
    descending = [(race.step.shape, _standing(race, target, against)) for race in reversed(by_size)]

    def holds_from(least: int) -> str | None:
        return [None, *(shape for shape, _ in itertools.takewhile(lambda x: x[1] >= least, descending))][-1]

    low = next((shape for shape, standing in descending if standing == -2), None)
    return Crossover(series, target, against, holds_from(1), low, holds_from(2), _basis(by_size))


def crossovers(series: str, by_size: Sequence[Race]) -> list[Crossover]:
    """Each accelerator's against the CPU; and the largest size's winner's against all, if that differs."""
    kinds = {cost.profile.target: cost.profile.is_accelerator for race in by_size for cost in race.standings}
    accelerators = sorted(filter(kinds.get, kinds)) if not all(kinds.values()) else []
    found = [_crossover(series, by_size, target, "cpu") for target in accelerators]
    overall = _crossover(series, by_size, _winner(by_size[-1]), "all")
    return found + [overall] * (
        min(len(kinds), len(by_size)) > 1 and replace(overall, against="cpu") not in found
    )


def crossovers_around(race: Race) -> list[Crossover]:
    """Those of the race's own series, if the file can say."""
    step, workload = race.step, race.costs[0].profile.workload
    if len(race.catalogue.targets(race.terms.among)) > 1:
        with contextlib.suppress(BadInput):
            series = workload.series(race.shape)
            found = races(race.catalogue, workload, step.dtype, step.repeat, race.terms, series)
            return crossovers(series, found[series]) if len(found[series]) > 1 else []
    return []
