"""Handle the joined rows of several runs, which may come from several machines and may hold a row twice."""

import math
from collections.abc import Iterable, Sequence
from statistics import median

from breakeven.core.errors import BadInput, unknown
from breakeven.results import means, turns
from breakeven.results.rates import with_bandwidths
from breakeven.results.row import Row, grouped, identity_without
from breakeven.results.statistics import interval


def with_passes(row: Row, medians: Sequence[float]) -> Row:
    """Return the row with its median, interval and bandwidths computed from these pass medians."""
    low, high = interval(medians) or (None, None)
    text = " ".join(map(repr, medians))
    updated = row._replace(median_s=median(medians), ci_low_s=low, ci_high_s=high, pass_medians_s=text)
    return with_bandwidths(updated)


def with_yardsticks(row: Row, times: Sequence[float]) -> Row:
    """Return the row with these times of the yardstick, or with none unless there is one for every pass."""
    is_whole = len(times) == len(row.pass_medians)
    return row._replace(yardsticks_s=" ".join(f"{each:.4g}" for each in times) if is_whole else "")


def with_turns(row: Row, text: str) -> Row:
    """Return the row with these turns, and with the quiet time that they give."""
    if not (bests := turns.best_turns(turns.parse_turns(text))):
        return row._replace(turns_s=text)
    quiet_s, bounds = min(bests), interval(bests)
    # The interval is as wide as that of the passes' best turns, and centred on the best of all.
    factor = math.sqrt(bounds[1] / bounds[0]) if bounds else None
    low, high = (quiet_s / factor, quiet_s * factor) if factor else (None, None)
    return row._replace(turns_s=text, quiet_s=quiet_s, quiet_low_s=low, quiet_high_s=high)


def one_machine(rows: Sequence[Row], wanted: str | None) -> list[Row]:
    """Return the rows of the wanted machine. With None, raise BadInput if the rows are of several."""
    names = list(dict.fromkeys(row.machine for row in rows))
    if wanted is None and len(names) > 1:
        raise BadInput(f"the rows are of several machines, so choose one with --machine: {', '.join(names)}")
    if wanted is not None and wanted not in names:
        raise unknown("machine", wanted, names)
    return [row for row in rows if wanted in (None, row.machine)]


def _precedence(row: Row) -> tuple[bool, ...]:
    """Return a key by which the greatest of several duplicates is kept.

    A fault is never forgotten. Otherwise a valid time is preferred to no time, and a measured time to an
    estimated one.
    """
    return row.status == "inaccurate", row.is_fault, row.can_win, row.source != "estimated"


def _merge_duplicates(duplicates: Sequence[Row]) -> Row:
    """Return one row in place of its duplicates. If several are equally valid, their passes are pooled."""
    best = max(map(_precedence, duplicates))
    rows = [row for row in dict.fromkeys(duplicates) if _precedence(row) == best]
    if len(rows) == 1 or not rows[-1].can_win:
        return rows[-1]
    medians = [each for row in rows for each in row.pass_medians or [row.median_s or 0.0]]
    pooled = with_turns(rows[-1], ";".join(row.turns_s for row in rows if row.turns_s))
    pooled = means.with_means(
        with_passes(pooled, medians), [x for row in rows for x in means.pass_means(row)]
    )
    return with_yardsticks(pooled, [x for row in rows for x in row.yardsticks])._replace(
        passes=len(medians),
        samples=sum(row.samples or 0 for row in rows) or None,
        min_s=min((row.min_s for row in rows if row.min_s), default=None),
        p95_s=max((row.p95_s for row in rows if row.p95_s), default=None),
        error=max((row.error for row in rows if row.error is not None), default=None),
    )


def merged(rows: list[Row]) -> list[Row]:
    """Return the rows with each set of duplicates, which have the same identity, merged into one row."""
    if len(set(map(identity_without(), rows))) == len(rows):
        return rows
    duplicates = grouped(rows, identity_without())
    return [_merge_duplicates(each) if len(each) > 1 else each[0] for each in duplicates.values()]


def credit_fallbacks_to_cpu(rows: Iterable[Row]) -> list[Row]:
    """Count each fallback's row as a time of the CPU target that ran it, and not of the requested target."""
    credited = [x if x.requested_target == x.target else x._replace(requested_target=x.target) for x in rows]
    return merged(credited)
