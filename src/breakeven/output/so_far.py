"""Give the verdicts of a run that has not finished, from the contests that are whole."""

from collections.abc import Sequence

from breakeven.comparison.result_sets import case_of
from breakeven.measure.result_log import ResultLog
from breakeven.output import run_summary
from breakeven.output.blocks import block_text
from breakeven.placement.survey import rank_by_size
from breakeven.results.conditions import contenders, eligible
from breakeven.results.ranking import deciding_scopes
from breakeven.results.row import Row, grouped
from breakeven.results.series import Series

MAX_NAMED = 3


def _is_unread(row: Row) -> bool:
    return row.status == "ok" and not row.median_s


def _rival(row: Row) -> str:
    return f"{row.target}{'' if row.impl == 'default' else f' {row.impl}'} in {row.workload}"


def whole_contests(log: ResultLog) -> tuple[list[Row], str]:
    """Return the rows that verdicts may come from, and a sentence on any rival that they all lack.

    A contest that a rival has yet to enter is left out, unless that rival has no time at any size. So is
    one that has had only its first pass, if others have had more.
    """
    rows = [row for row in log.rows.values() if not _is_unread(row)]
    begun, known = set(map(case_of, rows)), set(map(_rival, rows))
    unread = [x for x in (*log.rows.values(), *log.left_out) if _is_unread(x) and case_of(x) in begun]
    unread = [row for row in unread if not row.setting or _rival(row) not in known]
    partial = {case_of(row) for row in unread if _rival(row) in known}
    firm = {case_of(row) for row in rows if (row.passes or 0) > 1}
    partial |= {case_of(row) for row in rows if row.scope != "cold"} - firm if firm else set()
    absent = sorted(set(map(_rival, unread)) - known)
    names = ", ".join(
        [*absent[:MAX_NAMED], *([f"{len(absent) - MAX_NAMED} more"] if absent[MAX_NAMED:] else [])]
    )
    whole = [row for row in rows if not row.can_win or case_of(row) not in partial]
    return whole, f"These have no time yet, and may be faster: {names}." if absent else ""


def _ranked(rows: Sequence[Row]) -> list[run_summary.Ranked]:
    valid = [row for row in eligible(contenders(rows)) if (row.passes or 0) > 1 and row.repeat == 1]
    scopes = deciding_scopes((row.workload, row.scope) for row in valid)
    deciding = grouped((row for row in valid if row.scope == scopes[row.workload]), Series.of)
    return [(series, rank_by_size(x, lambda row: row.target)) for series, x in deciding.items()]


def standings(log: ResultLog) -> str:
    """Return the verdicts so far as text, or an empty string if there is none yet."""
    log.update_rows()
    rows, absent = whole_contests(log)
    found = _ranked(rows)
    if not any(each.rivals for _, rankings in found for each in rankings.values()):
        return ""
    first, *others = (each for each in run_summary.verdict(found) if not each.is_detail)
    first = first._replace(text=f"So far: {first.text}", notes=[*first.notes, *filter(None, [absent])])
    return "\n".join(map(block_text, [first, *others]))
