"""Give a short check to each accelerator that is of the same model as an earlier one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from breakeven.core.targets import Device
from breakeven.measure.discovery import SelectedDevice
from breakeven.measure.job import Job
from breakeven.results.row import HEALTH_CHECK, grouped

# These show a slow clock, slow memory and a slow link.
CHECKED_WORKLOADS = ("gemm", "elementwise.triad", "transfer.h2d")


def _model(device: Device) -> tuple[object, ...]:
    """Return a key that duplicates share. Partitions of one model of GPU differ in their memory."""
    return device.target.backend, device.name, round((device.memory_bytes or 0) / 2**31)


def first_of_each_model(choices: Sequence[SelectedDevice]) -> list[SelectedDevice]:
    return [members[0] for members in grouped(choices, lambda choice: _model(choice.device)).values()]


def _health_check_jobs(jobs: Sequence[Job]) -> list[Job]:
    """Return the largest `resident` job of each checked workload, or else of the first workload."""
    single = [x for x in jobs if x.repeat == 1 and x.scope != "cold" and not (x.conditions or x.skip_reason)]
    by_workload = grouped(single, lambda job: job.case.workload)
    names = [name for name in CHECKED_WORKLOADS if name in by_workload] or list(by_workload)[:1]
    return [max(by_workload[name], key=lambda job: (job.scope == "resident", job.size)) for name in names]


def checks(planned: Sequence[Job], duplicates: Sequence[SelectedDevice]) -> Iterator[Job]:
    """Yield a few of the planned jobs again for each duplicate, through the first library that has any."""
    by_model, checked = grouped(planned, lambda job: _model(job.device)), set()
    for duplicate in duplicates:
        if duplicate.device.target.device not in checked:
            for job in _health_check_jobs(by_model.get(_model(duplicate.device), [])):
                checked.add(duplicate.device.target.device)
                yield replace(job, device=duplicate.device, requested=duplicate.requested, role=HEALTH_CHECK)
