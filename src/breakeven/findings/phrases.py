"""These helpers build the phrases that the findings' sentences share."""

from collections.abc import Callable, Iterable

from breakeven.core.units import three_digits
from breakeven.results.estimate import of_row, times
from breakeven.results.ranking import UNCLEAR, Entry, Ranking
from breakeven.results.row import Row


def speed(row: Row, reference: Row, work: Callable[[Row], float] = lambda row: 1) -> str:
    """Say how the row's speed compares with the reference's for the same work, as in "2.10x faster"."""
    # Each entry is named after the word that describes `row` if that entry wins.
    rows = {"faster": row, "slower": reference}
    ranking = Ranking(Entry(word, times(1 / work(each), of_row(each)), each) for word, each in rows.items())
    phrase = f"{three_digits(ranking.margin or 1)}x {ranking.best.name}"
    if ranking.outcome == UNCLEAR:
        has_one_pass = any(entry.score.is_one_pass for entry in ranking.entries)
        return f"perhaps {phrase}" if has_one_pass else "too close to call"
    return phrase if ranking.decisive else "about the same"


def listed(parts: Iterable[str]) -> str:
    """Join one or more parts as in "a, b and c"."""
    *first, last = parts
    return f"{', '.join(first)} and {last}" if first else last
