"""The worker's side of a collective. All ranks make the same calls, in the same order."""

import functools
import importlib
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from breakeven.backends.group import Group, RankConfig
from breakeven.core.arrays import Array, HostArray
from breakeven.core.dtypes import DType
from breakeven.core.errors import one_line
from breakeven.measure.job import Job
from breakeven.measure.worker.sampling import MAX_SAMPLES, collector_paused
from breakeven.measure.worker.state import Measurement
from breakeven.workloads.collective import Layout, Segment
from breakeven.workloads.store import SEED

# An input repeats after this prime, so that every rank can make every other's. A misplaced chunk still shows.
PERIOD = 65_521
# Calls, at least; and seconds, which one call may use up.
WARM_UP, SAMPLING = (3, 0.02), (5, 0.08)
LONG_S = 1.0


@functools.cache
def _period(rank: int) -> HostArray:
    return np.random.default_rng([SEED, rank]).standard_normal(PERIOD)


def _input(rank: int, count: int, dtype: DType) -> HostArray:
    return np.resize(dtype.stored(_period(rank)), count)


def _pieces(output: HostArray, segments: list[Segment]) -> Iterator[tuple[HostArray, HostArray]]:
    """Each period of the output, with its FP64 reference."""
    for each in segments:
        ours, output = output[: each.length], output[each.length :]
        exact = np.roll(np.sum([_period(source) for source in each.sources], axis=0), -each.start)
        for start in range(0, each.length, PERIOD):
            yield ours[start : start + PERIOD], exact[: each.length - start]


def judge(job: Job, rank: int, output: HostArray | None) -> tuple[float, str | None]:
    """The error of one rank's output, and its fault."""
    collective, layout, dtype = job.workload.collective, Layout.of(job.case), job.case.dtype
    assert collective
    if not (segments := collective.output(layout, rank)):
        return 0.0, None
    count = sum(each.length for each in segments)
    if output is None or (output.shape, output.dtype) != ((count,), dtype.numpy):
        return math.inf, f"the output is not {count} elements of {dtype}"
    distance = norm = 0.0
    is_exact = True
    for ours, exact in _pieces(output, segments):
        gaps = ours.astype(np.float64) - exact
        distance, norm = distance + float((gaps * gaps).sum()), norm + float((exact * exact).sum())
        is_exact &= collective.is_sum or ours.tobytes() == dtype.stored(exact).tobytes()
    # A short sum can cancel, so the divisor is at least its expected size.
    error = math.sqrt(distance / max(norm, count * len(segments[0].sources)))
    if not math.isfinite(error):
        return math.inf, "the output holds NaN or infinity, or was not all written"
    if error > (limit := collective.error_limit(dtype, layout.ranks)):
        return error, f"the error is above its limit of {limit:.2g}"
    return error, None if is_exact else "the copy is not bit-exact"


class Exchange:
    """One job's buffers. Making them needs no other rank, so one that lacks the memory can say so."""

    def __init__(self, group: Group, job: Job) -> None:
        collective, layout = job.workload.collective, Layout.of(job.case)
        implementation = job.workload.implementation(job.target, job.impl)
        assert collective and implementation
        group.use(job.case.dtype)
        self.group, self.job, self.is_in_place = group, job, collective.is_in_place
        self.operation: Array = implementation(group, job.case)
        self.original = group.upload(
            [_input(x, collective.input_count(layout), job.case.dtype) for x in group.ranks]
        )
        self.inputs = [
            group.restored(None, self.original) if self.is_in_place else self.original
            for _ in range(job.repeat)
        ]
        self.length = 0 if self.is_in_place else collective.output_count(layout)
        self.out = group.poisoned(self.length)

    def sample(self) -> float:
        group, operation, out = self.group, self.operation, self.out
        if self.is_in_place:
            self.inputs = [group.restored(each, self.original) for each in self.inputs]
        group.wait(self.inputs)
        group.slowest(0)  # so that all start together
        start = time.perf_counter()
        for each in self.inputs:
            out = operation(each, out)
        group.wait(out)
        seconds, self.out = time.perf_counter() - start, out
        return group.slowest(seconds)

    def samples(self, calls: int, seconds: float) -> list[float]:
        """Every rank sees the same samples, and so stops at the same one."""
        found = [self.sample()]
        while sum(found) < (LONG_S if len(found) < calls else seconds) and len(found) < MAX_SAMPLES:
            found.append(self.sample())
        return found

    def measure(self) -> Measurement:
        with collector_paused():
            self.sample()  # which connects, and compiles
            self.samples(*WARM_UP)
            if (fresh := self.group.poisoned(self.length)) is not None:
                self.out = fresh
            samples = self.samples(*SAMPLING)
        outputs = self.group.download(self.out)
        verdicts = {rank: judge(self.job, rank, outputs.get(rank)) for rank in self.group.ranks}
        faults = [f"on rank {rank}, {fault}" for rank, (_, fault) in verdicts.items() if fault]
        error = max(error for error, _ in verdicts.values())
        return Measurement("inaccurate" if faults else "ok", faults[:1], samples, error)


@dataclass
class Rank:
    group: Group | None = None
    exchange: Exchange | None = None

    def outcome(self, error: Exception) -> Measurement:
        is_full = self.group and self.group.is_out_of_memory(error)
        return Measurement("out_of_memory" if is_full else "failed", [one_line(error)])


_rank = Rank()


def join(config: RankConfig) -> Measurement:
    library = config.targets[0].library
    try:
        module = importlib.import_module(f"breakeven.backends.{library}_group")
        _rank.group = getattr(module, f"{library.title()}Group")(config)
    except Exception as error:
        return _rank.outcome(error)
    return Measurement("ok")


def set_up(job: Job) -> Measurement:
    assert _rank.group
    _rank.exchange = None
    try:
        _rank.exchange = Exchange(_rank.group, job)
    except Exception as error:
        return _rank.outcome(error)
    return Measurement("ok")


def measure() -> Measurement:
    assert _rank.exchange
    try:
        return _rank.exchange.measure()
    except Exception as error:
        return Measurement("failed", [one_line(error)])
