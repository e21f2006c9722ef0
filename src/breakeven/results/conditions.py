"""Tell apart the rows that repeat a measurement under another condition.

A request may go through pinned buffers, and a call may be timed after seconds of continuous load. Such rows
are no rivals of the plain ones: verdicts come from the plain rows, and these say what would change.
"""

from collections.abc import Sequence

from breakeven.results.row import Row, identity_without

# Each param has its plain value first. A row's `params` hold only the other one.
CONDITIONS = {"staging": ("pageable", "pinned"), "load": ("burst", "sustained")}
PINNED, SUSTAINED = "staging=pinned", "load=sustained"
TWIN_NOTE = "only a short check, as an earlier device is of the same model. Name this one with --on for more"


def has(row: Row, condition: str) -> bool:
    return condition in row.params and condition in row.params.split(";")


def _is_conditioned(row: Row) -> bool:
    return bool(row.params) and (has(row, PINNED) or has(row, SUSTAINED))


def other_params(row: Row) -> str:
    """Return the row's params without its conditions."""
    return ";".join(each for each in row.params.split(";") if each not in (PINNED, SUSTAINED))


def plain_identity(row: Row) -> tuple[object, ...]:
    """Return a key that a row shares with the same measurement under any other condition."""
    return identity_without("params")(row), other_params(row)


def contenders(rows: Sequence[Row], prefers_pinned: bool = False) -> list[Row]:
    """Return the rows that verdicts come from, which are one per measurement, and none of a twin's check.

    A row with a condition counts only if it has no plain sibling, or if it is pinned and that is preferred.
    """
    rows = [row for row in rows if TWIN_NOTE not in row.note]
    if not any(map(_is_conditioned, rows)):
        return rows

    def preference(row: Row) -> tuple[bool, ...]:
        is_pinned = has(row, PINNED)
        return not has(row, SUSTAINED), prefers_pinned and is_pinned and row.can_win, not is_pinned

    chosen = {plain_identity(row): row for row in sorted(rows, key=preference)}
    return [row for row in rows if chosen[plain_identity(row)] is row]


def burst_and_sustained(rows: Sequence[Row]) -> list[tuple[Row | None, Row]]:
    """Return each valid sustained row, after the same measurement's burst row if that is there."""
    sustained = [row for row in rows if row.can_win and has(row, SUSTAINED)]
    candidates = (row for row in rows if row.can_win and not has(row, SUSTAINED)) if sustained else ()
    bursts = {(plain_identity(row), has(row, PINNED)): row for row in candidates}
    return [(bursts.get((plain_identity(row), has(row, PINNED))), row) for row in sustained]


def eligible(rows: Sequence[Row]) -> list[Row]:
    """Return the rows that can win, unless their implementation went wrong in another scope."""
    version = identity_without("scope", "repeat")
    disqualified = {version(row) for row in rows if not row.can_win and row.disqualifies}
    return [row for row in rows if row.can_win and not (disqualified and version(row) in disqualified)]
