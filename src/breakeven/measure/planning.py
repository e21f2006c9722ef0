"""Expand options into jobs, one per row of the result."""

import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from breakeven import workloads
from breakeven.core import host
from breakeven.core.cases import Case, Shape
from breakeven.core.dtypes import DType
from breakeven.core.errors import BadInput
from breakeven.core.host import LARGE_CACHE_BYTES
from breakeven.core.params import NO_PARAMS, Params
from breakeven.core.targets import Device, Target
from breakeven.experiments.design import Arm
from breakeven.measure import duplicate_devices
from breakeven.measure.discovery import SelectedDevice
from breakeven.measure.distributed.jobs import collective_jobs
from breakeven.measure.job import Job
from breakeven.measure.memory import ASSUMED_ACCELERATOR_BYTES
from breakeven.measure.options import Options
from breakeven.results.row import grouped
from breakeven.workloads.axes import AXES, PINNED
from breakeven.workloads.runnable import RunnableWorkload
from breakeven.workloads.settings import combinations
from breakeven.workloads.spec import SweepLimits, Workload

# A short operation needs many repeats to stand out from the final wait. For a long one, they waste time.
MANY_REPEATS, FEW_REPEATS = 32, 4


def _variants(workload: Workload, shape: Shape, dtype: DType, options: Options) -> Iterator[Case]:
    """Yield one case for each combination of the workload's params."""
    for values in itertools.product(*(options.params.get(key, x) for key, x in workload.params.items())):
        yield Case(
            workload.name, shape, dtype, workload.revision | dict(zip(workload.params, values, strict=True))
        )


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


def _core_sweep() -> list[Params]:
    """Return pools with one thread per core on more and more cores.

    If cores have several hardware threads, add a pool with all the threads of one core, and one with those of
    all cores.
    """
    cores = host.physical_cores()
    max_cores = min(len(cores), host.usable_cores()) or host.usable_cores()
    counts = sorted({max_cores, *(2**power for power in range(max_cores.bit_length()))})
    shared = [(sum(map(len, cores[:count])), count) for count in sorted({1, max_cores})]
    pools = [(x, x) for x in counts] + [(x, count) for x, count in shared if count < x <= host.usable_cores()]
    return [Params({"threads": x, "cores": count} if cores else {"threads": x}) for x, count in pools]


def _repeats(job: Job, options: Options, limits: SweepLimits) -> Sequence[int]:
    """Return the job's repeat counts.

    By default, a second `resident` row on an accelerator gives the cost of each further operation. One
    repeated `request` row on every target then checks that arithmetic against the clock.
    """
    workload, case = job.runnable, job.case
    if options.repeats or options.scopes or "request" not in workload.scopes:
        return options.repeats or [1]
    gives_slope = job.scope == "resident" and job.target.is_accelerator
    if workload.in_suite and not (limits.full or options.shapes or workload.is_short(case.shape)):
        gives_slope = False  # the wait at the end is the same as in a short case, which shows it better
    is_typical = (case.shape, case.dtype) == (workload.typical_shape, workload.quick_dtypes[0])
    checks_slope = job.scope == "request" and limits.accelerator_bytes and is_typical
    if gives_slope or checks_slope:
        return [1, MANY_REPEATS if workload.is_short(case.shape) else FEW_REPEATS]
    return [1]


def _along_axes(job: Job, options: Options, usual: Collection[str] = ()) -> Iterator[Job]:
    """Yield the job at each combination of the values that the user has named.

    An axis that is not named has its plain value, or all of its words if it is one of the `usual`. A job that
    cannot have a value runs without it, as the rival of those that can.
    """
    chosen = {name: options.params.get(name) or (AXES[name].words if name in usual else ()) for name in AXES}
    named = [[(AXES[name], value) for value in values] for name, values in chosen.items() if values]
    for pairs in itertools.product(*named):
        wanted = job.variant
        for axis, value in pairs:  # a named value replaces one that an earlier axis has implied
            wanted = wanted | axis.implies(value) | axis.params(value)
        full = replace(job, variant=wanted)
        refused = [name for name in wanted if name in AXES and AXES[name].refusal(full)]
        if refused:
            yield replace(job, variant=wanted.without(*refused))
        # If no job can have a value that the user has named, this one's row says why.
        if not (wanted.keys() - options.params.keys()) & {*usual} or not full.skip_reason:
            yield full


def _value_on(axis: str, job: Job) -> object:
    return job.params.get(axis)


def _drop_unrunnable(jobs: list[Job], options: Options) -> list[Job]:
    """Leave out the jobs that cannot run, unless a value that the user named would then have no row.

    Such a job is kept so that its row can say why it is unsupported. Without a device clock, a `kernel` job
    is kept only if the user named the scopes.
    """
    ordinary = [each for each in workloads.installed().values() if not each.has_ranks]
    incomplete_families = {each.family for each in ordinary if each not in options.workloads}

    def named_as(job: Job) -> str:
        return job.case.workload if job.workload.family in incomplete_families else job.workload.family

    axes: list[tuple[object, Callable[[Job], object]]] = [
        (options.workloads, named_as),
        (options.on, lambda job: job.requested),
        (options.dtypes, lambda job: job.case.dtype),
        (options.scopes, lambda job: job.scope),
        (options.impls, lambda job: job.impl),
        *((True, functools.partial(_value_on, name)) for name in options.params if name in (*AXES, "ranks")),
        (options.shapes, lambda job: job.is_distributed and (job.case.workload, job.case.shape)),
    ]
    possible = [job for job in jobs if not job.skip_reason]
    answered = [(value_of, set(map(value_of, possible))) for named, value_of in axes if named]

    def is_needed(job: Job) -> bool:
        has_clock = job.target.is_accelerator and job.backend.has_device_clock
        if job.scope == "kernel" and not (options.scopes or has_clock):
            return False
        if (
            job.variant.has(PINNED)
            and job.scope != "request"
            and "request" in (options.scopes or job.workload.scopes)
        ):
            return False
        return any(value_of(job) not in values for value_of, values in answered)

    return [job for job in jobs if not job.skip_reason or is_needed(job)]


def _host_limits(options: Options) -> SweepLimits:
    is_full = options.suite == "full"
    return SweepLimits(is_full, host.swept_cache_bytes(), 0, host.native_dtypes())


def _one_per_device(choices: Sequence[SelectedDevice], options: Options) -> set[Target]:
    """Return the targets that get pinned requests, sustained load, and every `kernel` and repeated row.

    Those say more of the device than of the library, so the whole quick suite uses one library per device.
    The others get `kernel` and repeated rows only at the two ends of each sweep.
    """
    targets = [choice.device.target for choice in choices if choice.device.target.is_accelerator]
    if options.scopes:
        return set()
    if options.workloads or options.suite == "full":
        return set(targets)
    return {members[0] for members in grouped(targets, lambda target: target.device).values()}


def _is_end_of_sweep(job: Job, options: Options, limits: SweepLimits) -> bool:
    """Return whether the job has the smallest or the largest shape of its sweep. A named shape counts too."""
    if options.shapes:
        return True
    shapes = sorted(job.runnable.suite_shapes(limits, job.case.dtype), key=job.runnable.size)
    return job.case.shape in (shapes[0], shapes[-1])


def _settings(job: Job, options: Options) -> list[Params]:
    """Return the settings of the job's version. A `cold` row costs a process, so only the first gets one."""
    choices = {
        name: options.params.get(name, x) for name, x in job.workload.choices(job.target, job.impl).items()
    }
    every = combinations(f"{job.case.workload} on {job.target.library}", choices)
    return every[:1] if job.scope == "cold" and not options.scopes else every


def _fits_gpu_cache(job: Job) -> bool:
    """Return whether the job is of the user's competing versions, and its inputs may stay in a GPU's L2."""
    size = job.workload.planned_elements(job.case.shape) * job.case.dtype.itemsize
    is_on_gpu = job.target.is_accelerator and job.scope in ("kernel", "resident")
    return is_on_gpu and job.runnable.has_versions and size <= (job.device.cache_bytes or -1)


def _suite_jobs(options: Options, choices: Sequence[SelectedDevice]) -> Iterator[Job]:
    """Yield the jobs of the sweeps. Every target gets the same sizes, so that no GPU wins one unopposed."""
    accelerators = [choice.device for choice in choices if choice.device.target.is_accelerator]
    memories = [device.memory_bytes or ASSUMED_ACCELERATOR_BYTES for device in accelerators]
    host_limits, standing = _host_limits(options), _one_per_device(choices, options)
    limits = replace(
        host_limits, accelerator_bytes=min(memories, default=0), is_quick_suite=not host_limits.full
    )
    for workload in (each for each in options.swept_workloads if isinstance(each, RunnableWorkload)):
        cases, impls = (
            _cases(workload, options, limits),
            workload.impls_for(options.impls) or workload.suite_impls(),
        )
        for (case, scope), choice, impl in itertools.product(cases, choices, impls):
            job = Job(case, choice.device, choice.requested, scope, impl, 1)
            is_hosts = case.shape in (options.shapes or workload.suite_shapes(host_limits, case.dtype))
            may_be_skipped = not (is_hosts or job.target.is_accelerator)
            job = replace(job, may_be_skipped=may_be_skipped)
            pins = job.target in standing
            loads = pins and scope == "resident" and not options.shapes
            loads = loads and case.shape in workload.sustained_shapes(limits, case.dtype)
            repeats = _repeats(job, options, limits)
            if standing and not pins and scope != "request" and not _is_end_of_sweep(job, options, limits):
                repeats = [] if scope == "kernel" else options.repeats or [1]
            for repeat in repeats:
                usual = {"staging": pins, "load": loads and repeat == 1, "cache": _fits_gpu_cache(job)}
                for setting in _settings(job, options):
                    variant = replace(job, repeat=repeat, variant=setting)
                    yield from _along_axes(variant, options, [name for name in usual if usual[name]])


def _device_limits(device: Device, options: Options) -> SweepLimits:
    """Return sweep limits for this device alone, since an experiment studies one device at a time."""
    if not device.target.is_accelerator:
        return _host_limits(options)
    memory = device.memory_bytes or ASSUMED_ACCELERATOR_BYTES
    cache = device.cache_bytes or LARGE_CACHE_BYTES
    return SweepLimits(options.suite == "full", cache, memory, has_cache=bool(device.cache_bytes))


def _arm_scopes(arm: Arm, workload: Workload, impl: str) -> Sequence[str]:
    """Return the arm's scopes, plus `request` if placement will read these rows too.

    Placement reads the default rows of the suite's workloads, and without a `request` row it would leave out
    the costs of a request.
    """
    is_placed = workload.in_suite and "request" in workload.scopes and impl == "default" and not arm.by_cores
    return (*arm.scopes, "request") if is_placed else arm.scopes


def _arm_jobs(arm: Arm, choice: SelectedDevice, options: Options) -> Iterator[Job]:
    """Yield the jobs of one arm of an experiment on one device. An arm with no shapes there has no jobs."""
    device, workload = choice.device, workloads.find(arm.workload)
    given = [shape for shape in options.shapes if workload.takes(shape)]
    impls = [impl for impl in arm.impls if impl in (options.impls or arm.impls)]
    has_pools = device.target.is_accelerator or options.params.keys() & {"threads", "cores"}
    for dtype in options.dtypes or arm.dtypes:
        arm_shapes = arm.shapes(workload, _device_limits(device, options), dtype)
        yield from (
            Job(case, device, choice.requested, scope, impl, repeat, pool)
            for shape in arm_shapes and (given or arm_shapes)
            for case, impl in itertools.product(_variants(workload, shape, dtype, options), impls)
            for scope in options.scopes or _arm_scopes(arm, workload, impl)
            for repeat in options.repeats or [1]
            for pool in (_core_sweep() if arm.by_cores and not has_pools else [NO_PARAMS])
        )


def _revision_jobs(jobs: Sequence[Job], choices: Sequence[SelectedDevice], options: Options) -> Iterator[Job]:
    """Yield the jobs of the revision's code, and the checkout's job for each, even if that cannot run."""
    ours = {each.name: each for each in options.workloads}
    theirs = {x.name: x for x in (options.against.workloads if options.against else ()) if x.name in ours}
    own = _suite_jobs(replace(options, workloads=tuple(theirs.values())), choices) if theirs else ()
    for job in [*jobs, *(replace(job, case=job.plain_case) for job in own)]:
        workload = theirs.get(job.case.workload)
        if workload and workload.takes(job.case.shape) and job.workload.takes(job.case.shape):
            rival = replace(job, case=replace(job.case, params=workload.revision))
            if not rival.skip_reason:
                yield from (job, rival)


def plan(options: Options, choices: Sequence[SelectedDevice]) -> list[Job]:
    """Return the jobs of the sweeps, experiments and collectives. Raise BadInput if none is left."""
    arms = [arm for experiment in options.selected_experiments for arm in experiment.arms]
    firsts = choices if options.on else duplicate_devices.first_of_each_model(choices)
    experiment_jobs = [job for arm in arms for choice in firsts for job in _arm_jobs(arm, choice, options)]
    experiment_jobs = [each for job in experiment_jobs for each in _along_axes(job, options)]
    planned = [*_suite_jobs(options, firsts), *experiment_jobs]
    planned += [
        *duplicate_devices.checks(planned, [x for x in choices if x not in firsts]),
        *collective_jobs(options, choices),
    ]
    wanted = list({job: job for job in planned}.values())  # a job that an experiment needs is never skipped
    if not (jobs := _drop_unrunnable(wanted, options)):
        cause = f": for {wanted[-1].case.workload}, {wanted[-1].skip_reason}" if wanted else ""
        raise BadInput(f"these options select nothing that can run{cause}")
    return list(dict.fromkeys([*jobs, *_revision_jobs(jobs, firsts, options)]))
