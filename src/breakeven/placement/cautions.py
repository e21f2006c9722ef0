"""Say where the winner by median time of the user's code is not the whole truth."""

from collections.abc import Iterable, Iterator

from breakeven.core.units import format_seconds, three_digits
from breakeven.results import estimate, means
from breakeven.results.conditions import contenders, eligible
from breakeven.results.ranking import TIE_FACTOR, deciding_scopes, rank_rows
from breakeven.results.row import Row, grouped, label


def _skipped_work(rows: list[Row]) -> Iterator[str]:
    for (workload, target), members in grouped(rows, lambda row: (row.workload, row.target)).items():
        if share := max(row.skipped_share or 0 for row in members):
            yield (
                f"{target} skipped {min(share, 0.99):.0%} of the work in {workload}, because it is unused, "
                "repeated or constant. The other libraries do all of it, so remove it to compare them."
            )


def _other_winner_by_mean(rows: list[Row]) -> str | None:
    """Say which of one case's rows is fastest by its mean, if rare slow calls cost the leader that place."""
    leader = rank_rows(rows, label).best.subject
    if not means.has_heavy_tail(leader):
        return None
    best, behind = rank_rows(map(means.by_mean, rows), label).best, means.by_mean(leader)
    if (margin := estimate.ratio(best.score, estimate.of_row(behind))) <= TIE_FACTOR:
        return None
    typical, mean = (format_seconds(each.median_s or 0) for each in (leader, behind))
    return (
        f"For {leader.case}, {label(leader)} leads by its median of {typical}, but rare slow calls raise its "
        f"mean to {mean}. By the mean, {best.name} is {three_digits(margin)}x faster."
    )


def sentences(rows: Iterable[Row]) -> list[str]:
    """Return a sentence on each target that skipped work, and on each workload that means rank otherwise."""
    own = contenders([row for row in rows if row.inputs])
    scopes = deciding_scopes((row.workload, row.scope) for row in own)
    valid = [row for row in eligible(own) if row.scope == scopes[row.workload]]
    found = list(_skipped_work(valid))
    for members in grouped(sorted(valid, key=lambda row: row.order), lambda row: row.workload).values():
        cases = grouped(members, lambda row: row.case).values()
        if others := list(filter(None, map(_other_winner_by_mean, cases))):
            found.append(others[-1] + (f" The two differ in {len(others)} cases." if others[1:] else ""))
    return found
