"""Measure a placement on this machine, with the CPU standing in for any device that is absent."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from breakeven import workloads
from breakeven.backends.registry import TargetPattern
from breakeven.core.cases import parse_shape
from breakeven.core.dtypes import FLOATS, parse_dtype
from breakeven.core.errors import BadInput
from breakeven.core.targets import selects
from breakeven.measure import discovery, planning
from breakeven.measure.discovery import SelectedDevice
from breakeven.measure.entry import run
from breakeven.measure.job import Job
from breakeven.measure.options import parse_options
from breakeven.measure.runner import Progress
from breakeven.placement.question import PlacementOptions, Step
from breakeven.results.row import Row


@dataclass(frozen=True)
class LiveResult:
    """This holds the measured rows, and any reason to fail or skip the test without comparing their times."""

    rows: list[Row]
    fault: str | None = None  # what went wrong in a placed step
    skip_reason: str | None = None  # why the rows' times cannot decide the test


def _jobs(step: Step, choices: Sequence[SelectedDevice], scopes: str, repeats: Iterable[int]) -> list[Job]:
    options = parse_options(
        step.workload, shape=step.shape, dtype=step.dtype or "float32", scope=scopes, repeat=repeats
    )
    return [job for choice in choices for job in planning.plan(options, [choice])]


def _transfer_jobs(step: Step, choices: Sequence[SelectedDevice]) -> Iterator[Job]:
    """Yield the uploads and downloads, on each accelerator, at the sizes of the step's inputs and output."""
    workload, shape = workloads.find(step.workload), parse_shape(step.shape)
    counts = [*map(math.prod, workload.inputs(shape)), workload.elements_out(shape)]
    dtype = _transfer_dtype(step.dtype or "float32")
    options = parse_options("transfer.h2d,transfer.d2h", shape=counts, dtype=dtype, scope="resident")
    for choice in choices:
        if choice.device.target.is_accelerator:
            yield from planning.plan(options, [choice])


def _transfer_dtype(dtype: str) -> str:
    """Return this dtype if transfers support it, or else float32. A link's speed depends only on bytes."""
    return dtype if parse_dtype(dtype) in FLOATS else "float32"


def _run(planned: Iterable[Job], passes: int | None, progress: Progress) -> list[Row]:
    return list(run(parse_options(passes=passes), progress, jobs=list(dict.fromkeys(planned))).rows.values())


def _describe_status(row: Row) -> str:
    standing_in = f", standing in for {row.requested_target}," if row.requested_target != row.target else ""
    return f"{row.description}{standing_in} is {row.status}: {row.note}"


def _check_accuracy(rows: list[Row], max_error: float | None, reason: str) -> LiveResult:
    """Check rows whose times do not count: the result is a fault, or else a skip for the given reason."""
    for row in rows:
        if row.is_fault:
            return LiveResult(rows, fault=_describe_status(row))
        if max_error is not None and (row.error or 0) > max_error:
            fault = f"{row.description} has an error of {row.error:.2g}, above {max_error:g}"
            return LiveResult(rows, fault=fault)
    if unrun := [row for row in rows if row.is_abandoned]:
        return LiveResult(rows, skip_reason=f"{reason}, and {_describe_status(unrun[0])}")
    worst = max(row.error or 0 for row in rows)
    return LiveResult(rows, skip_reason=f"{reason}. Every step's result agrees with FP64, within {worst:.1g}")


def measure(
    steps: Sequence[Step], on: Sequence[str], placement: PlacementOptions, progress: Progress
) -> LiveResult:
    """Measure the steps on every candidate target. `on` has the target that each step is placed on.

    If a placed target is absent, or xdist is running other tests, times would mean nothing. Then only the
    placed steps run, once, to check their accuracy.
    """
    patterns = {name: TargetPattern.parse(name) for name in on}
    try:
        placed = {name: discovery.choose([pattern], fallback=True)[0] for name, pattern in patterns.items()}
    except BadInput as absence:
        return LiveResult([], skip_reason=f"nothing ran, as {absence}")
    stand_ins = {
        choice.requested: choice.device.target
        for choices in placed.values()
        for choice in choices
        if choice.requested != str(choice.device.target)
    }
    reasons = [f"{absent} is absent, so {target} ran in its place" for absent, target in stand_ins.items()]
    if "PYTEST_XDIST_WORKER" in os.environ:
        reasons.append("xdist runs tests side by side")
    if reasons:
        pairs = zip(steps, on, strict=True)
        planned = (job for step, name in pairs for job in _jobs(step, placed[name], "request", [step.repeat]))
        rows = _run(planned, 1, progress)
        return _check_accuracy(rows, placement.max_error, f"{'; '.join(reasons)}: no time was judged")
    candidates, _ = discovery.choose([], fallback=False)
    if placement.among:
        candidates = [x for x in candidates if any(selects(each, x.requested) for each in placement.among)]
    timed = [job for step in steps for job in _jobs(step, candidates, "resident,request", {1, step.repeat})]
    copies = [job for step in steps for job in _transfer_jobs(step, candidates)]
    return LiveResult(_run([*timed, *copies], None, progress))
