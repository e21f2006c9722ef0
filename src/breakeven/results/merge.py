"""Joined runs: they may be of several machines, and may hold a row twice."""

from collections.abc import Iterable, Sequence
from statistics import median

from breakeven.core.errors import BadInput, unknown
from breakeven.results.rates import with_bandwidths
from breakeven.results.row import Row, grouped, identity_without
from breakeven.results.statistics import interval


def with_passes(row: Row, medians: Sequence[float]) -> Row:
    low, high = interval(medians) or (None, None)
    text = " ".join(map(repr, medians))
    return with_bandwidths(
        row._replace(median_s=median(medians), ci_low_s=low, ci_high_s=high, pass_medians_s=text)
    )


def one_machine(rows: Sequence[Row], wanted: str | None) -> list[Row]:
    names = list(dict.fromkeys(row.machine for row in rows))
    if wanted is None and names[1:]:
        raise BadInput(f"the rows are of several machines, so choose one with --machine: {', '.join(names)}")
    if wanted is not None and wanted not in names:
        raise unknown("machine", wanted, names)
    return [row for row in rows if wanted in (None, row.machine)]


def _standing(row: Row) -> tuple[bool, ...]:
    """A fault is never forgotten. Otherwise a valid time displaces none, and a clock displaces a guess."""
    return row.status == "inaccurate", row.is_fault, row.can_win, row.source != "estimated"


def _one_of(twins: Sequence[Row]) -> Row:
    best = max(map(_standing, twins))
    rows = [row for row in dict.fromkeys(twins) if _standing(row) == best]
    if len(rows) == 1 or not rows[-1].can_win:
        return rows[-1]
    medians = [each for row in rows for each in row.pass_medians or [row.median_s or 0.0]]
    return with_passes(rows[-1], medians)._replace(
        passes=len(medians),
        samples=sum(row.samples or 0 for row in rows) or None,
        min_s=min((row.min_s for row in rows if row.min_s), default=None),
        p95_s=max((row.p95_s for row in rows if row.p95_s), default=None),
        error=max((row.error for row in rows if row.error is not None), default=None),
    )


def merged(rows: list[Row]) -> list[Row]:
    if len(set(map(identity_without(), rows))) == len(rows):
        return rows
    twins = grouped(rows, identity_without())
    return [_one_of(each) if each[1:] else each[0] for each in twins.values()]


def credit_fallbacks_to_cpu(rows: Iterable[Row]) -> list[Row]:
    """A fallback's row is a time of the CPU target that ran it, and of nothing else."""
    return merged(
        [
            row if row.requested_target == row.target else row._replace(requested_target=row.target)
            for row in rows
        ]
    )
