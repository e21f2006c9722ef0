"""Expands options into jobs, one for each row of the result."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from breakeven import workloads
from breakeven.core import host
from breakeven.core.cases import Case, Shape
from breakeven.core.dtypes import DType
from breakeven.core.errors import BadInput
from breakeven.core.targets import Device
from breakeven.experiments.design import Arm
from breakeven.measure.discovery import SelectedDevice
from breakeven.measure.distributed.jobs import collective_jobs
from breakeven.measure.job import Job
from breakeven.measure.options import Options
from breakeven.results.rates import LARGE_CACHE_BYTES
from breakeven.workloads.runnable import RunnableWorkload
from breakeven.workloads.spec import SweepLimits, Workload

# For an accelerator that does not report its memory.
ASSUMED_ACCELERATOR_BYTES = 8 * 2**30
# A short operation needs many repeats to stand out from the wait; a long one would only take long.
MANY_REPEATS, FEW_REPEATS = 32, 4

Pool: TypeAlias = tuple[int | None, int | None]  # threads, and the physical cores that they are held to


def _variants(workload: Workload, shape: Shape, dtype: DType, options: Options) -> Iterator[Case]:
    axes = [[(key, x) for x in options.params.get(key, usual)] for key, usual in workload.params.items()]
    return (Case(workload.name, shape, dtype, params) for params in itertools.product(*axes))


def _cases(workload: RunnableWorkload, options: Options, limits: SweepLimits) -> Iterator[tuple[Case, str]]:
    """Yield each case of the workload in each of its scopes."""
    named = [shape for shape in options.shapes if workload.takes(shape)]
    if options.shapes and not named and not options.workloads:
        return
    for dtype in options.dtypes or workload.suite_dtypes(named, limits.full):
        for shape in named or dict.fromkeys(workload.suite_shapes(limits, dtype)):
            cold = ["cold"] if shape in workload.cold_shapes(named, dtype, limits.full) else []
            scopes = options.scopes or (*workload.scopes, *cold)
            yield from itertools.product(_variants(workload, shape, dtype, options), scopes)


def _core_ladder() -> list[Pool]:
    """One thread a core on more and more cores; then every thread of one core, and of all."""
    cores = host.physical_cores()
    most = min(len(cores), host.usable_cores()) or host.usable_cores()
    counts = sorted({most, *(2**power for power in range(most.bit_length()))})
    ladder: list[Pool] = [(count, count if cores else None) for count in counts]
    shared = [(sum(map(len, cores[:count])), count) for count in sorted({1, most})]
    return ladder + [(threads, count) for threads, count in shared if count < threads <= host.usable_cores()]


def _pools(device: Device, options: Options, by_cores: bool = False) -> Sequence[Pool]:
    threads, cores = options.params.get("threads"), options.params.get("cores")
    if device.target.is_accelerator or not (threads or cores or by_cores):
        return [(None, None)]
    if threads:
        return list(itertools.product(threads, cores or [None]))
    return [(count, count) for count in cores] if cores else _core_ladder()


def _repeats(job: Job, options: Options, limits: SweepLimits) -> Sequence[int]:
    """Add a second `resident` row on an accelerator, which gives the cost of each further operation.

    One repeated `request` row on every target then checks that arithmetic against the clock.
    """
    workload, case = job.runnable, job.case
    if options.repeats or options.scopes or "request" not in workload.scopes:
        return options.repeats or [1]
    gives_slope = job.scope == "resident" and job.target.is_accelerator
    is_typical = (case.shape, case.dtype) == (workload.typical_shape, workload.quick_dtypes[0])
    checks = job.scope == "request" and limits.accelerator_bytes and is_typical
    return (
        [1, MANY_REPEATS if workload.is_short(case.shape) else FEW_REPEATS] if gives_slope or checks else [1]
    )


def _worth_a_row(jobs: list[Job], options: Options) -> list[Job]:
    """Leave out what cannot run, unless something that was named would then go unanswered."""
    ordinary = [each for each in workloads.installed().values() if not each.has_ranks]
    left_out = {each.family for each in ordinary if each not in options.workloads}
    axes: list[tuple[object, Callable[[Job], object]]] = [
        (
            options.workloads,
            lambda job: job.case.workload if job.workload.family in left_out else job.workload.family,
        ),
        (options.on, lambda job: job.requested),
        (options.dtypes, lambda job: job.case.dtype),
        (options.scopes, lambda job: job.scope),
        (options.impls, lambda job: job.impl),
        (options.params.get("cores"), lambda job: job.cores),
        (options.params.get("ranks"), lambda job: job.params.get("ranks")),
        (options.shapes, lambda job: job.is_distributed and (job.case.workload, job.case.shape)),
    ]
    possible = [job for job in jobs if not job.skip_reason]
    answered = [(value_of, set(map(value_of, possible))) for named, value_of in axes if named]
    return [
        job
        for job in jobs
        if not job.skip_reason
        or (
            any(value_of(job) not in values for value_of, values in answered)
            and (options.scopes or job.scope != "kernel" or job.target.is_accelerator)
        )
    ]


def _host_limits(options: Options, accelerator_bytes: int = 0) -> SweepLimits:
    return SweepLimits(
        options.suite == "full", host.assumed_cache_bytes(), accelerator_bytes, host.native_dtypes()
    )


def _suite_jobs(options: Options, choices: Sequence[SelectedDevice]) -> Iterator[Job]:
    """Every target gets the same sizes: a size that only a GPU ran would crown it unopposed."""
    memories = [
        choice.device.memory_bytes or ASSUMED_ACCELERATOR_BYTES
        for choice in choices
        if choice.device.target.is_accelerator
    ]
    limits = _host_limits(options, min(memories, default=0))
    for workload in (each for each in options.swept if isinstance(each, RunnableWorkload)):
        impls = options.impls or workload.suite_impls()
        for (case, scope), choice, impl in itertools.product(
            _cases(workload, options, limits), choices, impls
        ):
            job = Job(case, choice.device, choice.requested, scope, impl, 1)
            for repeat, (threads, cores) in itertools.product(
                _repeats(job, options, limits), _pools(job.device, options)
            ):
                yield replace(job, repeat=repeat, threads=threads, cores=cores)


def _device_limits(device: Device, options: Options) -> SweepLimits:
    """An experiment is about one device at a time, and so takes each one's own sizes."""
    if not device.target.is_accelerator:
        return _host_limits(options)
    memory = device.memory_bytes or ASSUMED_ACCELERATOR_BYTES
    return SweepLimits(options.suite == "full", device.cache_bytes or LARGE_CACHE_BYTES, memory)


def _arm_scopes(arm: Arm, workload: Workload, impl: str) -> Sequence[str]:
    """Placement reads a swept workload's plain rows, and without a request would leave its costs out."""
    is_placed = workload.in_suite and "request" in workload.scopes and impl == "default" and not arm.by_cores
    return (*arm.scopes, *["request"] * is_placed)


def _arm_jobs(arm: Arm, choice: SelectedDevice, options: Options) -> Iterator[Job]:
    device, workload = choice.device, workloads.find(arm.workload)
    given = [shape for shape in options.shapes if workload.takes(shape)]
    impls = [impl for impl in arm.impls if impl in (options.impls or arm.impls)]
    for dtype in options.dtypes or arm.dtypes:
        own = arm.shapes(workload, _device_limits(device, options), dtype)
        yield from (
            Job(case, device, choice.requested, scope, impl, repeat, threads, cores)
            for shape in own and (given or own)
            for case, impl in itertools.product(_variants(workload, shape, dtype, options), impls)
            for scope in options.scopes or _arm_scopes(arm, workload, impl)
            for repeat in options.repeats or [1]
            for threads, cores in _pools(device, options, arm.by_cores)
        )


def plan(options: Options, choices: Sequence[SelectedDevice]) -> list[Job]:
    arms = [arm for experiment in options.explained for arm in experiment.arms]
    explaining = (job for arm in arms for choice in choices for job in _arm_jobs(arm, choice, options))
    wanted = list(
        dict.fromkeys([*_suite_jobs(options, choices), *explaining, *collective_jobs(options, choices)])
    )
    if not (jobs := _worth_a_row(wanted, options)):
        cause = f": for {wanted[-1].case.workload}, {wanted[-1].skip_reason}" if wanted else ""
        raise BadInput(f"these options select nothing that can run{cause}")
    return jobs
