"""Tell apart the rows that repeat a measurement under another condition.

A request may go through pinned buffers, and a call may be timed after seconds of continuous load. Such rows
are no rivals of the plain ones: verdicts come from the plain rows, and these say what would change.
"""

from collections.abc import Sequence

from breakeven.core.params import NO_PARAMS, Params
from breakeven.results.row import HEALTH_CHECK, PROBE, Row, identity_without
from breakeven.results.tuning import with_best_settings
from breakeven.workloads.axes import conditions, of_contest


def plain_params(row: Row) -> Params:
    return row.axes.without(*conditions(row.axes))


def contenders(rows: Sequence[Row], preferred: Params = NO_PARAMS) -> list[Row]:
    """Return the rows that verdicts come from, which are one per measurement, and no checks or probes.

    A row with a condition counts only if it has no plain sibling, or if that condition is `preferred`.
    """
    rows = [row for row in rows if row.role not in (HEALTH_CHECK, PROBE)]
    if not any(row.params and conditions(row.axes) for row in rows):
        return rows

    def preference(row: Row) -> tuple[int, ...]:
        is_preferred = bool(preferred) and row.axes.has(preferred) and row.can_win
        return -len(of_contest(row.axes.without(*preferred))), is_preferred, -len(conditions(row.axes))

    any_params = identity_without("params")
    chosen = {(any_params(row), plain_params(row)): row for row in sorted(rows, key=preference)}
    kept = set(map(id, chosen.values()))
    return [row for row in rows if id(row) in kept]


def with_plain_rows(rows: Sequence[Row], condition: Params) -> list[tuple[Row | None, Row]]:
    """Return each valid row that has the condition, after the same row without it if that is there."""
    found = [row for row in rows if row.can_win and row.axes.has(condition)]
    valid = {row.identity: row for row in (rows if found else ()) if row.can_win}
    return [(valid.get(x._replace(params=str(x.axes.without(*condition))).identity), x) for x in found]


def eligible(rows: Sequence[Row]) -> list[Row]:
    """Return the rows that can win, unless they went wrong in another scope or their setting lost."""
    version = identity_without("scope", "repeat")
    disqualified = {version(row) for row in rows if not row.can_win and row.disqualifies}
    return with_best_settings(
        [x for x in rows if x.can_win and not (disqualified and version(x) in disqualified)]
    )
