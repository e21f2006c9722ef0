"""Traces a run's requests, in workers of their own, once all the timing is over."""

import warnings
from dataclasses import replace

from breakeven.measure.job import Job
from breakeven.measure.runner import Runner
from breakeven.measure.worker import state
from breakeven.results.row import Row
from breakeven.results.trace_file import Span

# Of one request. More would be a file that no viewer opens.
MAX_LAUNCHES = 10_000
LEAST_LIKE_A_REQUEST_FIRST = ("cold", "kernel", "resident", "request")


def collect_traces(place: Runner) -> dict[Row, list[Span]]:
    """One request for each case and contender that has a valid row."""
    valid = {job: row for job, row in place.recorder.rows.items() if row.can_win and not job.members}
    ordered = sorted(valid, key=lambda job: LEAST_LIKE_A_REQUEST_FIRST.index(job.scope))
    rows = {replace(job, scope="request"): valid[job] for job in ordered}
    outcomes: dict[Job, list[Span] | str] = {
        job: f"it has more than {MAX_LAUNCHES} launches" for job in rows if job.repeat > MAX_LAUNCHES
    }
    outcomes |= place.ask_untimed("tracing", state.trace, [job for job in rows if job not in outcomes])
    for job, row in rows.items():
        if isinstance(reason := outcomes.get(job, "its worker ended early"), str):
            warnings.warn(f"{row.description} is not in the trace: {reason}", stacklevel=1)
    return {rows[job]: spans for job, spans in outcomes.items() if not isinstance(spans, str)}
