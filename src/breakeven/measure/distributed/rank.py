"""Run a collective inside a worker. All ranks make the same calls, in the same order."""

import time
from dataclasses import dataclass

from breakeven import workloads
from breakeven.backends import registry
from breakeven.core.arrays import Array
from breakeven.core.errors import one_line
from breakeven.devices.group import Group, RankConfig
from breakeven.measure.job import Job
from breakeven.measure.worker.sampling import MAX_SAMPLES, collector_paused
from breakeven.measure.worker.state import Measurement
from breakeven.workloads.collective import CollectiveChecker, Layout, rank_input

# Each pair is the minimum calls and seconds. Fewer calls are enough once they add up to MAX_SAMPLING_S.
WARM_UP, SAMPLING = (3, 0.02), (5, 0.08)
MAX_SAMPLING_S = 1.0


class BoundCollective:
    """This holds one job's operation and buffers.

    Creating it needs no other rank, so a rank that lacks the memory can report that.
    """

    def __init__(self, group: Group, job: Job) -> None:
        collective, layout = workloads.of(job.case), Layout.of(job.case)
        self.checkers = {rank: CollectiveChecker(collective, job.case, rank) for rank in group.ranks}
        group.use(job.case.dtype)
        self.group, self.is_in_place = group, collective.is_in_place
        self.operation: Array = collective.implementation(job.target, job.impl)(group, job.case)
        self.original = group.upload(
            [rank_input(x, collective.input_count(layout), job.case.dtype) for x in group.ranks]
        )
        self.inputs = [
            group.restored(None, self.original) if self.is_in_place else self.original
            for _ in range(job.repeat)
        ]
        self.length = 0 if self.is_in_place else collective.output_count(layout)
        self.out = group.poisoned(self.length)

    def sample(self) -> float:
        """Time the job's launches once, and return the time of the slowest rank."""
        group, operation, out = self.group, self.operation, self.out
        if self.is_in_place:
            self.inputs = [group.restored(each, self.original) for each in self.inputs]
        group.wait(self.inputs)
        group.slowest(0)  # a barrier, so that all ranks start together
        start = time.perf_counter()
        for each in self.inputs:
            out = operation(each, out)
        group.wait(out)
        seconds, self.out = time.perf_counter() - start, out
        return group.slowest(seconds)

    def samples(self, calls: int, seconds: float) -> list[float]:
        """Sample for at least this many calls and seconds.

        Every rank sees the same samples, and so stops at the same one.
        """
        found = [self.sample()]
        while sum(found) < (MAX_SAMPLING_S if len(found) < calls else seconds) and len(found) < MAX_SAMPLES:
            found.append(self.sample())
        return found

    def measure(self) -> Measurement:
        """Warm up, take the samples, and check the output of each rank in this worker."""
        with collector_paused():
            self.sample()  # the first call connects and compiles
            self.samples(*WARM_UP)
            if (fresh := self.group.poisoned(self.length)) is not None:
                self.out = fresh
            samples = self.samples(*SAMPLING)
        outputs = self.group.download(self.out)
        verdicts = {rank: check(outputs.get(rank)) for rank, check in self.checkers.items()}
        faults = [f"on rank {rank}, {each.fault}" for rank, each in verdicts.items() if each.fault]
        error = max(each.error for each in verdicts.values())
        return Measurement("inaccurate" if faults else "ok", faults[:1], samples, error)


@dataclass
class Rank:
    """This is the state that a worker keeps between calls: its group, and the job that is set up."""

    group: Group | None = None
    bound: BoundCollective | None = None

    def outcome(self, error: Exception) -> Measurement:
        """Return the measurement that reports this error."""
        is_full = self.group and self.group.is_out_of_memory(error)
        return Measurement("out_of_memory" if is_full else "failed", [one_line(error)])


_rank = Rank()


def join(config: RankConfig) -> Measurement:
    """Join the group, which waits for all the other ranks."""
    try:
        _rank.group = registry.adapter(config.targets[0]).join_group(config)
    except Exception as error:
        return _rank.outcome(error)
    return Measurement("ok")


def set_up(job: Job) -> Measurement:
    """Free the previous job's buffers, and make those of this one."""
    assert _rank.group
    _rank.bound = None
    try:
        _rank.bound = BoundCollective(_rank.group, job)
    except Exception as error:
        return _rank.outcome(error)
    return Measurement("ok")


def measure() -> Measurement:
    """Take one pass of the job that was set up last."""
    assert _rank.bound
    try:
        return _rank.bound.measure()
    except Exception as error:
        return Measurement("failed", [one_line(error)])
