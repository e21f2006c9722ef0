"""Run benchmarks and load result files from Python."""

import os
import warnings
from collections.abc import Iterable, Mapping
from typing import TypeAlias

import pandas as pd

from breakeven import measure
from breakeven.core.errors import BadInput
from breakeven.core.files import user_path
from breakeven.measure.options import DEFAULT_TIME_LIMIT_S, Values, parse_options
from breakeven.output.budget import budget_report
from breakeven.output.progress import ProgressLine
from breakeven.results.frames import to_frame
from breakeven.results.reader import Sheet, read_sheet
from breakeven.results.writer import parse_path
from breakeven.user.workload import UserWorkload

UserCode: TypeAlias = UserWorkload | os.PathLike[str]


def run(
    workload: Values | UserCode | Iterable[UserCode | str] = None,
    *,
    on: Values = None,
    shape: Values = None,
    dtype: Values = None,
    scope: Values = None,
    impl: Values = None,
    repeat: Values = None,
    params: Mapping[str, Values] | None = None,
    suite: str = "quick",
    passes: int | None = None,
    fallback: str | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT_S,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    machine: str | None = None,
    trace: str | os.PathLike[str] | None = None,
    ranks: Values = None,
    energy: bool = False,
    budget: float | str | None = None,
) -> pd.DataFrame:
    """Measure, and return a row for each case, target and scope.

    The arguments are the options of `breakeven run`; those that take a comma list there also take a
    list here. A workload may also be one from `workload` or `model`. A file is written only if `out` is
    given. Bad input raises ValueError before any work; a measurement that goes wrong is a row whose
    `status` says so.
    """
    given = {name: value for name, value in locals().items() if name not in ("out", "resume", "trace")}
    options = parse_options(**given)
    if resume and out is None:
        raise BadInput("resume needs out, the file to complete")
    path = parse_path(out)
    with ProgressLine(in_logs=False) as progress:
        log = measure.run(
            options, progress, save=bool(path), out=path, resume=resume, trace=parse_path(trace)
        )
    log.warn_of_loss()
    if text := budget_report(log):
        warnings.warn(text, stacklevel=2)
    return to_frame(Sheet(list(log.rows.values()), {}))


def load(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Read a result file. Absent columns get their defaults, and extra ones are kept as text.

    A damaged file raises ValueError, which names the line and the cause.
    """
    return to_frame(read_sheet(user_path(path)))
