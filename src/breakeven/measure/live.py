"""Measures a placement here and now, with the CPU standing in for a device that is absent."""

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
from breakeven.measure.options import DEFAULT_PASSES, parse_options
from breakeven.measure.runner import Progress
from breakeven.placement.question import PlacementOptions, Step
from breakeven.results.row import Row


@dataclass(frozen=True)
class LiveResult:
    rows: list[Row]
    fault: str | None = None  # a placed step went wrong
    doubt: str | None = None  # why the rows' times settle nothing


def _jobs(step: Step, choices: Sequence[SelectedDevice], scopes: str, repeats: Iterable[int]) -> list[Job]:
    options = parse_options(
        step.workload, shape=step.shape, dtype=step.dtype or "float32", scope=scopes, repeat=repeats
    )
    return [job for choice in choices for job in planning.plan(options, [choice])]


def _transfers(step: Step, choices: Sequence[SelectedDevice]) -> Iterator[Job]:
    workload, shape = workloads.find(step.workload), parse_shape(step.shape)
    counts = [*map(math.prod, workload.inputs(shape)), workload.elements_out(shape)]
    options = parse_options(
        "transfer.h2d,transfer.d2h", shape=counts, dtype=_storage(step.dtype or "float32"), scope="resident"
    )
    for choice in choices:
        if choice.device.target.is_accelerator:
            yield from planning.plan(options, [choice])


def _storage(dtype: str) -> str:
    """A dtype that transfers have. A link knows only bytes."""
    return dtype if parse_dtype(dtype) in FLOATS else "float32"


def _run(planned: Iterable[Job], passes: int, progress: Progress) -> list[Row]:
    return list(run(parse_options(passes=passes), progress, jobs=list(dict.fromkeys(planned))).rows.values())


def _said(row: Row) -> str:
    standing_in = f", standing in for {row.requested_target}," * (row.requested_target != row.target)
    return f"{row.description}{standing_in} is {row.status}: {row.note}"


def _check(rows: list[Row], max_error: float | None, doubt: str) -> LiveResult:
    for row in rows:
        if row.is_fault:
            return LiveResult(rows, fault=_said(row))
        if max_error is not None and (row.error or 0) > max_error:
            return LiveResult(
                rows, fault=f"{row.description} has an error of {row.error:.2g}, above {max_error:g}"
            )
    if unrun := [row for row in rows if row.is_given_up]:
        return LiveResult(rows, doubt=f"{doubt}, and {_said(unrun[0])}")
    worst = max(row.error or 0 for row in rows)
    return LiveResult(rows, doubt=f"{doubt}. Every step's result agrees with FP64, within {worst:.1g}")


def measure(
    steps: Sequence[Step], on: Sequence[str], placement: PlacementOptions, progress: Progress
) -> LiveResult:
    """`on` has each step's target."""
    patterns = {name: TargetPattern.parse(name) for name in on}
    try:
        placed = {name: discovery.choose([pattern], fallback=True)[0] for name, pattern in patterns.items()}
    except BadInput as absence:
        return LiveResult([], doubt=f"nothing ran, as {absence}")
    stand_ins = {
        choice.requested: choice.device.target
        for choices in placed.values()
        for choice in choices
        if choice.requested != str(choice.device.target)
    }
    doubts = [f"{absent} is absent, so {target} ran in its place" for absent, target in stand_ins.items()]
    if "PYTEST_XDIST_WORKER" in os.environ:
        doubts.append("xdist runs tests side by side")
    if doubts:
        pairs = zip(steps, on, strict=True)
        planned = (job for step, name in pairs for job in _jobs(step, placed[name], "request", [step.repeat]))
        return _check(
            _run(planned, 1, progress),
            placement.max_error,
            f"{'; '.join(doubts)}: no time was judged",
        )
    everyone, _ = discovery.choose([], fallback=False)
    everyone = [
        x for x in everyone if any(selects(each, x.requested) for each in placement.among or [x.requested])
    ]
    timed = [job for step in steps for job in _jobs(step, everyone, "resident,request", {1, step.repeat})]
    copies = [job for step in steps for job in _transfers(step, everyone)]
    return LiveResult(_run([*timed, *copies], DEFAULT_PASSES, progress))
