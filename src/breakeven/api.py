"""Measuring and loading, from Python."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from breakeven.core.errors import BadInput, loss_as_warning
from breakeven.measure import discovery, engine, planning
from breakeven.measure.options import DEFAULT_PASSES, DEFAULT_TIME_LIMIT_S, Values, parse_options
from breakeven.measure.recorder import ResultRecorder
from breakeven.output.progress import ProgressLine
from breakeven.results import trace_file
from breakeven.results.frames import to_frame
from breakeven.results.reader import Sheet, check_typed_rows, read_sheet
from breakeven.results.writer import parse_path
from breakeven.user.workload import UserWorkload

Own: TypeAlias = UserWorkload | os.PathLike[str]


def run(
    workload: Values | Own | Iterable[Own | str] = None,
    *,
    on: Values = None,
    shape: Values = None,
    dtype: Values = None,
    scope: Values = None,
    impl: Values = None,
    repeat: Values = None,
    params: Mapping[str, Values] | None = None,
    suite: str = "quick",
    passes: int = DEFAULT_PASSES,
    fallback: str | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT_S,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    machine: str | None = None,
    trace: str | os.PathLike[str] | None = None,
    ranks: Values = None,
    energy: bool = False,
) -> pd.DataFrame:
    """Measure, and return a row for each case, target and scope.

    The arguments are the options of `breakeven run`; those that take a comma list there also take a
    list here. A workload may also be one from `workload` or `model`. A file is written only if `out` is
    given. Bad input raises ValueError before any work; a measurement that goes wrong is a row whose
    `status` says so.
    """
    options = parse_options(
        workload,
        on=on,
        shape=shape,
        dtype=dtype,
        scope=scope,
        impl=impl,
        repeat=repeat,
        params=params,
        suite=suite,
        passes=passes,
        fallback=fallback,
        time_limit=time_limit,
        machine=machine,
        ranks=ranks,
        energy=energy,
    )
    if resume and out is None:
        raise BadInput("resume needs out, the file to complete")
    path, trace_path = parse_path(out), parse_path(trace)
    if trace_path:
        trace_file.check_destination(trace_path, path)
    choices, _ = discovery.choose(options.on, options.fallback)
    recorder = ResultRecorder(planning.plan(options, choices), options)
    if path:
        (recorder.resume if resume else recorder.create)(path)
    with ProgressLine(in_logs=False) as progress, loss_as_warning():
        engine.execute(recorder, progress, trace_path)
    return to_frame(Sheet(list(recorder.rows.values()), {}))


def load(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Read a result file. Absent columns get their defaults, and extra ones are kept as text.

    A damaged file raises ValueError, which names the line and the cause.
    """
    rows, extras = read_sheet(Path(path).expanduser())
    return to_frame(Sheet(check_typed_rows(rows), extras))
