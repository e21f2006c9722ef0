"""Put into words which target wins, and how that changes with the size."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from breakeven.core.units import at_worst, plural, three_digits
from breakeven.placement.sizes import Crossover
from breakeven.results.ranking import TIE, UNCLEAR, WIN, Ranking, Tally, group_sizes, worst_loss_over
from breakeven.results.row import grouped

T = TypeVar("T")

OUTCOME_NOTES = {WIN: "", TIE: "a tie", UNCLEAR: "too close to call"}
BETTER = {"time": "faster", "energy": "more energy-efficient", "cost": "cheaper"}
WORSE = {"time": "slower", "energy": "less efficient", "cost": "dearer"}
# With more series than this, each workload's main one stands for it.
MAX_MAIN_SERIES = 16


class Stretch(NamedTuple):
    """Describes neighbouring sizes that have the same outcome."""

    first: str
    last: str
    best: str
    rival: str | None
    outcome: str
    worst_loss: float | None


def stretches(rankings: Mapping[str, Ranking[Any]]) -> list[Stretch]:
    found = []
    for shapes in group_sizes(rankings):
        last, loss = rankings[shapes[-1]], worst_loss_over([rankings[each] for each in shapes])
        found.append(Stretch(shapes[0], shapes[-1], last.best.name, last.closest_rival, last.outcome, loss))
    return found


def doubt(outcome: str, rival: str | None, loss: float | None) -> str:
    """Return the cell of a table that says which rival the leader does not beat, if there is one."""
    text = f"{OUTCOME_NOTES[outcome]} with {rival}"
    return "" if outcome == WIN else text if outcome == TIE else f"{text}; {at_worst(loss)}"


def span(first: str, last: str) -> str:
    """Name a range of sizes by its two ends, or by its only size."""
    return first if first == last else f"{first}–{last}"


def _claim(stretch: Stretch) -> str:
    if not stretch.rival:
        return f"only {stretch.best} has a valid time"
    return {
        WIN: f"{stretch.best} is fastest",
        TIE: f"{stretch.best} and {stretch.rival} are in a tie",
        UNCLEAR: f"{stretch.best} and {stretch.rival} cannot be told apart",
    }[stretch.outcome]


def story(found: Sequence[Stretch]) -> str:
    """Say who wins at which sizes, and what to use at either end where that is still open."""
    ends = [each for each in dict.fromkeys([found[0], found[-1]]) if each.outcome == UNCLEAR and each.rival]
    places = [f" at {span(x.first, x.last)}" if found[1:] else "" for x in ends]
    advice = (
        f"Use {x.best}{at}: it is {at_worst(x.worst_loss)}." for x, at in zip(ends, places, strict=True)
    )
    return " ".join([_winners(found), *advice])


def _winners(found: Sequence[Stretch]) -> str:
    """Say who wins at the smallest sizes and at the largest, and name any other winner between them."""
    start, end = found[0], found[-1]
    if not found[1:]:
        where = (
            f"at {end.first}" if end.first == end.last else f"at every size from {end.first} to {end.last}"
        )
        return f"{_claim(end)} {where}."
    named = {each.best for each in (start, end) if each.outcome == WIN}
    others = (x for x in found[1:-1] if x.outcome == WIN and x.best not in named)
    between = [f"At {span(x.first, x.last)}, {_claim(x)}." for x in others][:1]
    if _claim(start) == _claim(end) and not (named or between):
        return f"{_claim(end)} at {start.first} and at {end.last}, and no size between has a winner either."
    if _claim(start) == _claim(end) and not between:
        return f"{_claim(end)} at {start.first} and at {end.last}, but not at every size between."
    return " ".join(
        [
            f"{_claim(start)} {'at' if start.first == start.last else 'up to'} {start.last}.",
            *between,
            f"{'At' if end.first == end.last else 'From'} {end.first}, {_claim(end)}.",
        ]
    )


def lead(rankings: Sequence[Ranking[Any]]) -> str:
    """Describe the winner's smallest lead over some sizes, or name the rival that it does not beat."""
    closest, rival = min(rankings, key=lambda each: each.margin or 0), rankings[-1].closest_rival
    if not closest.margin:
        return "no rival gave a valid time"
    if closest.decisive:
        basis = closest.rivals[0].score.basis
        text = f"{three_digits(closest.margin)}x faster than {closest.closest_rival}"
        return text if basis in ("measured", closest.best.score.basis) else f"{text} ({basis})"
    return doubt(closest.outcome, rival, worst_loss_over(rankings))


def leads_from(rankings: Mapping[str, Ranking[Any]]) -> str:
    """Return the size from which the winner of the largest size is always ahead, or "" if there is none.

    If one side wins there, but none of its libraries does, the side counts as the winner.
    """
    shapes, leaders = list(rankings), [each.best for each in rankings.values()]
    if (last := rankings[shapes[-1]]).decisive:
        is_ahead = [each.name == last.best.name for each in leaders]
    elif last.beaten_side:
        is_ahead = [each.is_accelerator == last.best.is_accelerator for each in leaders]
    else:
        return ""
    return shapes[max((at + 1 for at, each in enumerate(is_ahead) if not each), default=0)]


def sides(rankings: Iterable[Ranking[Any]]) -> list[str]:
    """Count the clear wins of the accelerators and of the CPU, if ties between libraries hide some."""
    clear = [each for each in rankings if each.beaten_side]
    if all(each.decisive for each in clear):
        return []
    wins = Counter(each.best.is_accelerator for each in clear)
    return [
        f"An accelerator clearly beats the CPU in {wins[True]} of them, and loses to it in {wins[False]}."
    ]


def crossover_claim(found: Crossover) -> str:
    """Say what the target of a crossover does at the larger sizes."""
    return f"{found.target} {'beats the CPU' if found.against == 'cpu' else 'is fastest'}"


def crossover(found: Crossover) -> str:
    """Say from which size the target leads at every larger size, and whether that rests on predictions."""
    if not found.first:
        text = f"{found.target} does not beat the CPU, even at the largest measured size"
    elif not found.high:
        rivals = "the CPU" if found.against == "cpu" else "the others"
        text = f"{found.target} is ahead of {rivals} from {found.first}, "
        text += "but has no clear lead at the largest size"
    else:
        text = f"{crossover_claim(found)} from {found.first}"
        text += f", and its lead is always clear from {found.high}" if found.high != found.first else ""
        text += f"; it still loses at {found.low}" if found.low else ""
    return f"{text}." if found.basis == "measured" else f"{text} (by {found.basis} times)."


def tally(counts: Tally, measure: str) -> str:
    """Say how many cases each competitor wins, and how many are ties or too close to call."""
    parts = [f"{name} wins {count}" for name, count in counts.wins.most_common()]
    if counts.ties:
        parts.append("1 is a tie" if counts.ties == 1 else f"{counts.ties} are ties")
    if counts.unclear:
        parts.append(f"{counts.unclear} {'is' if counts.unclear == 1 else 'are'} too close to call")
    cases = plural(counts.wins.total() + counts.ties + counts.unclear, "case")
    return f"Of {cases}, by {measure}: {', '.join(parts)}."


def main_series(series: Iterable[T], work: Callable[[T], object], dtype: Callable[[T], str]) -> list[T]:
    """Return all the series if they are few, or else one for each kind of work, in float32 if possible."""
    if len(every := list(series)) <= MAX_MAIN_SERIES:
        return every
    return [min(members, key=lambda x: dtype(x) != "float32") for members in grouped(every, work).values()]
