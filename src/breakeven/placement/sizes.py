"""How the winner changes with size: ranges, and the crossovers that hold at every larger size."""

import contextlib
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from breakeven.core.cases import Shape
from breakeven.core.errors import BadInput
from breakeven.costmodel.index import ResultIndex
from breakeven.placement.contest import Contest
from breakeven.placement.cost import Cost
from breakeven.placement.eligibility import NoEligibleTarget
from breakeven.placement.question import PlacementOptions, Step
from breakeven.results.estimate import weakest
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


def contests(
    index: ResultIndex,
    workload: Workload,
    dtype: str | None,
    repeat: int,
    options: PlacementOptions,
    series: str | None = None,
) -> dict[str, list[Contest]]:
    """A race at each measured shape that has a winner, from small to large within each series."""
    wanted = options.dtype_for(dtype)
    profiles, targets = index.profiles(workload.name), index.targets(options.among)
    chosen = [each for each in profiles if each.target in targets and wanted in (None, each.dtype.name)]
    if not chosen:
        raise index.missing_rows(workload.name, None, wanted, targets)
    shapes: set[Shape] = {shape for each in chosen for shape in each.shapes}
    found: dict[str, list[Contest]] = defaultdict(list)
    refusal: BadInput | None = None
    for shape in sorted(shapes, key=lambda each: (math.prod(each), each)):
        if series in (None, workload.series(shape)):
            try:
                contest = Contest(index, Step(workload.name, shape, dtype, repeat), options)
                found[workload.series(shape)].append(contest)
            except NoEligibleTarget as error:
                refusal = error
    if refusal and not found:
        raise refusal
    return found


def _winner(contest: Contest) -> str:
    return contest.standings[0].profile.target


def _basis(by_size: Sequence[Contest]) -> str:
    return weakest({cost.at(contest.step.repeat).basis for contest in by_size for cost in contest.standings})


def _is_luck(run: Sequence[Contest], around: Contest) -> bool:
    """Whether a win amid another target's sizes is too thin to act on."""
    if around.standings[0].profile.is_accelerator and not run[0].standings[0].profile.is_accelerator:
        return False  # or the accelerator's range would claim more than its crossover does
    return len(run) == 1 or not any(contest.is_decisive for contest in run)


def ranges(series: str, by_size: Sequence[Contest]) -> Iterator[Range]:
    runs: list[list[Contest]] = []
    for winner, group in itertools.groupby(by_size, _winner):
        runs.append(list(group))
        if len(runs) > 2 and _winner(runs[-3][0]) == winner and _is_luck(runs[-2], runs[-1][0]):
            runs[-3:] = [runs[-3] + runs[-2] + runs[-1]]
    for run in runs:
        best, last = _winner(run[0]), run[-1].standings[0]
        time, won = last.at(run[0].step.repeat), [contest for contest in run if _winner(contest) == best]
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
            decisive=any(contest.is_decisive for contest in won),
            exceptions={contest.step.shape: _winner(contest) for contest in run if _winner(contest) != best},
        )


def _standing(contest: Contest, target: str, against: str) -> int:
    """2 for a clear win, 1 for a narrow one, and the negatives for losses."""
    field: list[Cost] = [
        cost
        for cost in contest.standings
        if cost.profile.target == target or against == "all" or not cost.profile.is_accelerator
    ]
    ours = next((cost for cost in field if cost.profile.target == target), None)
    if ours and ours is field[0]:
        return 1 + all(contest.beats(field[0], rival) for rival in field[1:])
    return -1 - (not ours or contest.beats(field[0], ours))


def _crossover(series: str, by_size: Sequence[Contest], target: str, against: str) -> Crossover:
    descending = [(contest.step.shape, _standing(contest, target, against)) for contest in reversed(by_size)]

    def holds_from(least: int) -> str | None:
        return [None, *(shape for shape, _ in itertools.takewhile(lambda x: x[1] >= least, descending))][-1]

    low = next((shape for shape, standing in descending if standing == -2), None)
    return Crossover(series, target, against, holds_from(1), low, holds_from(2), _basis(by_size))


def crossovers(series: str, by_size: Sequence[Contest]) -> list[Crossover]:
    """Each accelerator's against the CPU; and the largest size's winner's against all, if that differs."""
    kinds = {
        cost.profile.target: cost.profile.is_accelerator for contest in by_size for cost in contest.standings
    }
    accelerators = sorted(filter(kinds.get, kinds)) if not all(kinds.values()) else []
    found = [_crossover(series, by_size, target, "cpu") for target in accelerators]
    overall = _crossover(series, by_size, _winner(by_size[-1]), "all")
    return found + [overall] * (
        min(len(kinds), len(by_size)) > 1 and replace(overall, against="cpu") not in found
    )


def crossovers_around(contest: Contest) -> list[Crossover]:
    """Those of the race's own series, if the file can say."""
    step, workload = contest.step, contest.costs[0].profile.workload
    if len(contest.index.targets(contest.options.among)) > 1:
        with contextlib.suppress(BadInput):
            series = workload.series(contest.shape)
            found = contests(contest.index, workload, step.dtype, step.repeat, contest.options, series)
            return crossovers(series, found[series]) if len(found[series]) > 1 else []
    return []
