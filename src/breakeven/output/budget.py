"""Say what a run left out, because of its time budget or because a CPU had already lost."""

from breakeven.core.units import plural
from breakeven.measure import schedule
from breakeven.measure.result_log import ResultLog
from breakeven.results.row import grouped

MAX_NAMED_WORKLOADS = 6


def _unread(log: ResultLog) -> str:
    """Name the rows that have no reading, by workload and from their smallest size."""
    by_workload = grouped(sorted(log.left_out, key=lambda row: row.size), lambda row: row.workload)
    names = [f"{name} from {rows[0].shape}" for name, rows in by_workload.items()]
    if len(names) > MAX_NAMED_WORKLOADS:
        names[MAX_NAMED_WORKLOADS - 1 :] = [f"{len(names) - MAX_NAMED_WORKLOADS + 1} more workloads"]
    return f"{plural(len(log.left_out), 'row')} ({', '.join(names)})"


def skipped_report(log: ResultLog) -> str:
    """Return a sentence on the sizes that the CPU skipped, or an empty string if there are none."""
    if not (
        skipped := sorted(
            (row for job, row in log.skipped.items() if not job.setting), key=lambda row: row.order
        )
    ):
        return ""
    by_case = grouped(skipped, lambda row: row.case)
    cases = (
        f"{case} on {', '.join(dict.fromkeys(x.target for x in rows))}" for case, rows in by_case.items()
    )
    return (
        f"The CPU had clearly lost at smaller sizes, so these were not run, and their times are estimated: "
        f"{'; '.join(cases)}. To measure one, name it with --shape."
    )


def budget_report(log: ResultLog) -> str:
    """Return a sentence on what the budget left out, or an empty string if it left out nothing."""
    if not log.is_out_of_time:
        return ""
    rows, options = log.rows, log.options
    short = sum(bool(schedule.passes_owed(job, row, options)) for job, row in rows.items())
    contests = (
        set()
        if options.passes
        else {x.contest for jobs in schedule.open_contests(rows, log.samples, options) for x in jobs}
    )
    unmetered = options.energy and not all(row.joules_per_op for row in rows.values() if row.can_win)
    parts = {
        _unread(log): log.left_out,
        f"some passes of {plural(short, 'row')}": short,
        f"further passes for {plural(len(contests), 'close contest')}": contests,
        "energy readings": unmetered,
    }
    left_out = "; ".join(text for text, applies in parts.items() if applies) or "its last step"
    advice = " To add that, run the same command with --resume." if log.path and not options.against else ""
    return f"The budget of {options.budget:g} s left out {left_out}.{advice}"
