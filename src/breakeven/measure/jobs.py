"""Expands options into jobs, one for each row of the result."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from breakeven import host, workloads
from breakeven.cases import Case, format_shape
from breakeven.errors import BadInput
from breakeven.measure.discovery import Choice
from breakeven.measure.options import Options
from breakeven.targets import Device, Target
from breakeven.workloads import Memory, Reach, Workload

# For an accelerator that does not report its memory.
ASSUMED_ACCELERATOR_BYTES = 8 * 2**30
# A short operation needs many repeats to stand out from the wait; a long one would only take long.
MANY_REPEATS, FEW_REPEATS = 32, 4
LONG_FLOPS, LONG_ELEMENTS = 2**32, 2**24


@dataclass(frozen=True)
class Job:
    case: Case
    target: Target
    requested: str
    scope: str
    impl: str
    repeat: int
    threads: int | None
    device: Device = field(compare=False)

    def __str__(self) -> str:
        """Also the pytest id, so it holds only what `-k` can match."""
        case = self.case
        parts = [case.workload, format_shape(case.shape), case.dtype.name, str(self.target), self.scope]
        details = {
            f"for:{self.requested}": self.requested != str(self.target),
            self.impl: self.impl != "default",
            f"repeat{self.repeat}": self.repeat > 1,
            f"threads{self.threads}": self.threads,
        }
        return "-".join(parts + [text for text, shown in details.items() if shown])

    @property
    def workload(self) -> Workload:
        return workloads.installed()[self.case.workload]

    @property
    def obstacle(self) -> str | None:
        """Why this cannot run, as far as is known without trying."""
        workload, dtype, on_cpu = self.workload, self.case.dtype, not self.target.is_accelerator
        if dtype not in workload.dtypes:
            return f"this workload has no {dtype} form"
        if on_cpu and Memory.PINNED in (workload.source, workload.destination):
            return "a CPU has no pinned memory"
        if (self.target.library, self.impl) not in workload.implementations:
            return f"{self.target.library} has no {self.impl} implementation of this workload"
        if on_cpu and self.scope == "kernel":
            return "a CPU has no device clock: use the resident scope"
        if (
            self.target.library == "jax"
            and self.scope == "kernel"
            and workload.source != workload.destination
        ):
            return "jax has no device clock for a transfer"
        return self.device.lacks.get(dtype.name)


def _cases(options: Options, reach: Reach) -> Iterator[tuple[Case, Sequence[str]]]:
    """Each case, with its scopes."""
    for workload in options.workloads or workloads.installed().values():
        given = [shape for shape in options.shapes if workload.takes(shape)]
        if options.shapes and not given and not options.workloads:
            continue
        suite_dtypes = workload.dtypes if reach.full else workload.quick_dtypes
        # Whoever names a shape wants that one case, not the quick suite's second dtype too.
        for dtype in options.dtypes or (suite_dtypes[:1] if given and not reach.full else suite_dtypes):
            shapes = given or list(dict.fromkeys(workload.sweep(reach, dtype)))
            for shape in shapes:
                # A cold row costs a process, and says much the same at every size.
                typical = workload.quick_cold or (shapes[len(shapes) // 2] if reach.full else None)
                cold = not given and shape == typical and dtype == workload.quick_dtypes[0]
                usual = (
                    (*workload.scopes, "cold") if cold and "request" in workload.scopes else workload.scopes
                )
                yield Case(workload.name, shape, dtype), options.scopes or usual


def _thread_counts(choice: Choice, options: Options) -> Sequence[int | None]:
    return options.threads if options.threads and not choice.device.target.is_accelerator else [None]


def _repeats(case: Case, scope: str, choice: Choice, options: Options, reach: Reach) -> Sequence[int]:
    """An accelerator's second `resident` row gives the cost of each further operation.

    One `request` row, on every target, then checks that arithmetic against the clock.
    """
    workload = workloads.installed()[case.workload]
    if options.repeats or options.scopes or "request" not in workload.scopes:
        return options.repeats or [1]
    gives_slope = scope == "resident" and choice.device.target.is_accelerator
    is_typical = (case.shape, case.dtype) == (workload.quick_cold, workload.quick_dtypes[0])
    checks = scope == "request" and reach.accelerator_bytes and is_typical
    is_long = workload.flops(case.shape) > LONG_FLOPS or workload.elements_moved(case.shape) > LONG_ELEMENTS
    return [1, FEW_REPEATS if is_long else MANY_REPEATS] if gives_slope or checks else [1]


def _worth_a_row(jobs: list[Job], options: Options) -> list[Job]:
    """Leave out what cannot run, unless something that was named would then go unanswered."""
    left_out = {each.family for each in workloads.installed().values() if each not in options.workloads}
    axes: list[tuple[object, Callable[[Job], object]]] = [
        (
            options.workloads,
            lambda job: job.case.workload if job.workload.family in left_out else job.workload.family,
        ),
        (options.on, lambda job: job.requested),
        (options.dtypes, lambda job: job.case.dtype),
        (options.scopes, lambda job: job.scope),
        (options.impls, lambda job: job.impl),
    ]
    possible = [job for job in jobs if not job.obstacle]
    answered = [(value_of, set(map(value_of, possible))) for named, value_of in axes if named]
    return [
        job
        for job in jobs
        if not job.obstacle
        or (
            any(value_of(job) not in values for value_of, values in answered)
            and (options.scopes or job.scope != "kernel" or job.target.is_accelerator)
        )
    ]


def plan(options: Options, choices: Sequence[Choice]) -> list[Job]:
    """Every target gets the same sizes: a size that only a GPU ran would crown it unopposed."""
    memories = [
        choice.device.memory_bytes or ASSUMED_ACCELERATOR_BYTES
        for choice in choices
        if choice.device.target.is_accelerator
    ]
    reach = Reach(options.suite == "full", host.assumed_cache_bytes(), min(memories, default=0))
    jobs = [
        Job(case, choice.device.target, choice.requested, scope, impl, repeat, threads, choice.device)
        for case, scopes in _cases(options, reach)
        for choice, scope, impl in itertools.product(choices, scopes, options.impls or ["default"])
        for repeat in _repeats(case, scope, choice, options, reach)
        for threads in _thread_counts(choice, options)
    ]
    if not (jobs := _worth_a_row(jobs, options)):
        raise BadInput("these options select nothing that can run")
    return jobs
