"""This module finds the verdicts that would change if an accelerator's requests used pinned buffers."""

import contextlib
from collections.abc import Iterable
from typing import NamedTuple

from breakeven.core.errors import BadInput
from breakeven.core.units import three_digits
from breakeven.placement.contest import Contest
from breakeven.placement.sizes import Sweep
from breakeven.results.estimate import ratio
from breakeven.results.ranking import WIN

REMEDY = (
    "To get that, keep the inputs and outputs in pinned host buffers that are allocated once, and copy "
    "asynchronously: torch's pin_memory=True and non_blocking=True, or cupyx.empty_pinned."
)


class PinnedWin(NamedTuple):
    """Says that an accelerator wins through pinned buffers a case that no accelerator wins without them."""

    plain: Contest
    target: str
    margin: float  # over the best CPU

    def __str__(self) -> str:
        ranking = self.plain.ranking
        before = f"{ranking.best.name} wins" if ranking.decisive else "there is no winner"
        gain = f"{three_digits(self.margin)}x faster than the CPU"
        return f"As plain code, {before}. Through pinned buffers (staging=pinned), {self.target} is {gain}."


def _accelerator_lead(contest: Contest) -> tuple[str, float] | None:
    """Return the leader and its margin over the best CPU, if it is an accelerator that beats every CPU."""
    ranking = contest.ranking
    cpus = [each for each in ranking.entries if not each.subject.profile.is_accelerator]
    if not cpus or cpus[0] is ranking.best or any(ranking.outcome_against(x.name) != WIN for x in cpus):
        return None
    return ranking.best.name, ratio(ranking.best.score, cpus[0].score)


def pinned_wins(contests: Iterable[Contest]) -> list[PinnedWin]:
    """Return those of the contests that pinned buffers would turn into a win for an accelerator."""
    found = []
    for plain in contests:
        if (index := plain.index.with_pinned_requests) and not _accelerator_lead(plain):
            with contextlib.suppress(BadInput):
                if lead := _accelerator_lead(Contest(index, plain.step, plain.options)):
                    found.append(PinnedWin(plain, *lead))
    return found


def advice(sweeps: Iterable[Sweep]) -> list[str]:
    """Return a sentence for each sweep with sizes that pinned buffers would win, and then what to change."""
    sentences = []
    for sweep in sweeps:
        if wins := pinned_wins(sweep.contests):
            shapes = [each.plain.step.shape for each in wins]
            others = f" An accelerator then also wins at {', '.join(shapes[:-1])}." if shapes[1:] else ""
            sentences.append(f"{sweep.name}, at {shapes[-1]}: {wins[-1]}{others}")
    return [*sentences, REMEDY] if sentences else []
