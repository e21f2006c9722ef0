"""Decide how many workers and jobs may be alive at once, so that frozen ones never exhaust any memory."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from breakeven.backends import registry
from breakeven.core.host import CACHE_MULTIPLE
from breakeven.measure.job import Job
from breakeven.measure.pool import worker_key
from breakeven.results.row import Row, grouped
from breakeven.workloads.axes import PINNED

HOST = "host"
# These are generous sizes of an idle worker: on the host, and of its context on an accelerator.
CPU_WORKER_BYTES, ACCELERATOR_WORKER_BYTES, CONTEXT_BYTES = 2**29, 3 * 2**29, 3 * 2**28
# These are the shares of each memory for idle workers, for the inputs that they keep, and for one race.
WORKERS_SHARE, STREAMS_SHARE, RACE_SHARE = 0.4, 0.15, 0.4
# A library that cannot give a device's memory back may keep this share of it. With more, its worker ends.
KEPT_SHARE = 0.1
# A race takes no further case once it holds this much. A case with more is split only if it must be.
FULL_RACE_BYTES = 2**30
# This is the memory of an accelerator that does not report its own.
ASSUMED_ACCELERATOR_BYTES = 8 * 2**30


def _capacities(jobs: Iterable[Job], host_bytes: int) -> dict[str, int]:
    devices = (job.device for job in jobs if job.target.is_accelerator)
    return {HOST: host_bytes} | {
        x.target.device: x.memory_bytes or ASSUMED_ACCELERATOR_BYTES for x in devices
    }


def _fits(needs: Counter[str], capacities: dict[str, int], share: float) -> bool:
    return all(need <= share * capacities[memory] for memory, need in needs.items())


def _worker_needs(jobs: Sequence[Job]) -> Counter[str]:
    held, target = sum(each.held_bytes() for each in {job.runnable for job in jobs}), jobs[0].target
    if target.is_accelerator:
        return Counter({HOST: ACCELERATOR_WORKER_BYTES + held, target.device: CONTEXT_BYTES})
    return Counter({HOST: CPU_WORKER_BYTES + held})


def batches(jobs: Sequence[Job], host_bytes: int) -> list[list[Job]]:
    """Split a pass into batches, which are the sets of jobs whose workers can all be alive together.

    The split is the same in every pass, so that the same rivals are side by side each time.
    """
    capacities = _capacities(jobs, host_bytes)
    found: list[tuple[list[Job], Counter[str], set[str]]] = []  # the jobs, their needs, the kinds they own
    # The main workers come first, to share the first batch: those with the most jobs, on the first devices.
    for members in sorted(grouped(jobs, worker_key).values(), key=lambda x: (x[0].target.index, -len(x))):
        needs, owned = _worker_needs(members), {x.target.kind for x in members if x.device.is_exclusive}
        with_room = (x for x in found if _fits(x[1] + needs, capacities, WORKERS_SHARE) and not x[2] & owned)
        if not (batch := next(with_room, None)):
            found.append(batch := ([], Counter(), set()))
        batch[0].extend(members)
        batch[1].update(needs)
        batch[2].update(owned)
    return [members for members, _, _ in found]


def can_keep_streams(jobs: Sequence[Job], host_bytes: int) -> bool:
    """Return whether every worker can keep the shared inputs of its largest cases throughout a run."""
    largest = grouped(jobs, lambda job: (worker_key(job), job.case.dtype)).values()
    sizes = (
        max(x.workload.planned_elements(x.case.shape) for x in each) * each[0].case.dtype.itemsize
        for each in largest
    )
    return 2 * sum(sizes) <= STREAMS_SHARE * host_bytes


def _job_needs(job: Job, row: Row) -> Counter[str]:
    """Return what a job holds during a race: its inputs, its output, and a second output while it runs."""
    output = row.bytes_out or 0
    size = max(row.bytes or 0, (row.bytes_in or 0) + output) + output
    size += CACHE_MULTIPLE * job.cold_bytes
    if row.inputs:  # the user's code also has copies of its inputs for queued launches, and a checked output
        size += (row.bytes_in or 0) * min(job.repeat, 4) + output
    if not job.target.is_accelerator:
        return Counter({HOST: size})
    # The host holds a second copy if that is pinned, or if the device's arrays are in the host's memory.
    copies = 2 if job.variant.has(PINNED) or job.backend.has_unified_memory else 1
    return Counter({HOST: copies * size, job.target.device: size})


def races(cases: Iterable[dict[Job, Row]], host_bytes: int) -> Iterator[list[Job]]:
    """Gather the jobs of successive cases into races, which are the jobs that are kept ready together.

    A race has one dtype, because libraries set their precision for the whole process.
    """
    race: list[Job] = []
    held = Counter[str]()
    capacities: dict[str, int] = {}
    for rows in cases:
        capacities |= _capacities(rows, host_bytes)
        needs = {job: _job_needs(job, row) for job, row in rows.items()}
        together = sum(needs.values(), held)
        is_full = together[HOST] > FULL_RACE_BYTES or not _fits(together, capacities, RACE_SHARE)
        if race and (is_full or race[0].case.dtype != next(iter(rows)).case.dtype):
            yield race
            race, held = [], Counter()
        # Rivals are split last. A request comes after the rows whose check spares it one of its own, unless
        # it is to decide whether the CPU runs this case at all.
        last = "" if any(job.may_be_skipped for job in rows) else "request"
        for job in sorted(rows, key=lambda x: (x.cold_bytes, x.scope == last, x.scope, x.repeat)):
            if race and not _fits(held + needs[job], capacities, RACE_SHARE):
                yield race
                race, held = [], Counter()
            race.append(job)
            held += needs[job]
    if race:
        yield race


def to_restart(rows: Mapping[Job, Row]) -> list[Job]:
    """Return a job of each worker that holds too much of a device's memory after this race."""
    keeping = (job for job in rows if registry.adapter(job.target).keeps_freed_memory)
    return [
        jobs[0]
        for jobs in grouped(keeping, worker_key).values()
        if sum(_job_needs(job, rows[job])[job.target.device] for job in jobs)
        > KEPT_SHARE * _capacities(jobs, 0)[jobs[0].target.device]
    ]
