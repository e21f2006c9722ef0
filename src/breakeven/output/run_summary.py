"""The text that ends a run."""

from collections.abc import Iterable
from pathlib import Path

from breakeven.measure.recorder import ResultRecorder
from breakeven.output import terminal
from breakeven.results.row import Row
from breakeven.user.model import Model


def run_summary(recorder: ResultRecorder, path: Path, elsewhere: Iterable[Row] = ()) -> str:
    """`elsewhere` are the rows of a fleet's other nodes."""
    competing = [row for job, row in recorder.rows.items() if job.competes]
    models = [each.name for each in recorder.options.workloads if isinstance(each.own, Model)]
    rows, explained = list(recorder.rows.values()), recorder.options.explained
    return terminal.summary(rows, path, explained, competing, models, list(elsewhere))
