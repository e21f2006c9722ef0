"""Expands options into the jobs of collectives."""

import itertools
from collections.abc import Iterator, Sequence

from breakeven.core import host
from breakeven.core.cases import Case
from breakeven.core.dtypes import DType
from breakeven.core.errors import BadInput
from breakeven.core.targets import Target
from breakeven.measure.discovery import SelectedDevice
from breakeven.measure.job import RANKS_A_CORE, Job
from breakeven.measure.options import Options
from breakeven.results.row import grouped
from breakeven.workloads import SweepLimits, Workload

CPU_RANKS = 2


def _pairs(options: Options, ranks: int) -> list[dict[str, int]]:
    sources, peers = (options.params.get(key, range(ranks)) for key in ("rank", "peer"))
    if (highest := max([*sources, *peers])) >= ranks:
        raise BadInput(f"there is no rank {highest} among {ranks}: they count from 0")
    return [{"rank": a, "peer": b} for a, b in itertools.product(sources, peers) if a != b or ranks < 2]


def _cases(
    workload: Workload, options: Options, target: Target, dtype: DType, **layout: int
) -> Iterator[Case]:
    """The sweep is the same on every node, so it asks only whether the target is an accelerator."""
    collective, ranks = workload.collective, layout["ranks"]
    assert collective
    sweep = workload.sweep(SweepLimits(options.suite == "full", 0, target.is_accelerator), dtype)
    fitted = [(max(ranks, count - count % ranks) if collective.is_chunked else count,) for (count,) in sweep]
    for shape in dict.fromkeys(list(filter(workload.takes, options.shapes)) or fitted):
        for pair in _pairs(options, ranks) if collective.is_pairwise else [{}]:
            yield Case(workload.name, shape, dtype, tuple(sorted((layout | pair).items())))


def _members(choices: Sequence[SelectedDevice], count: int) -> tuple[Target, ...]:
    """Empty if this machine cannot hold so many."""
    targets = tuple(dict.fromkeys(each.device.target for each in choices))
    if targets[0].is_accelerator:
        if [each.index - targets[0].index for each in targets] != [*range(len(targets))]:
            raise BadInput(
                "a row names only the first device of its ranks, so they must follow each other: "
                "choose others with CUDA_VISIBLE_DEVICES"
            )
        return targets[:count] if count <= len(targets) else ()
    return targets * count if count <= RANKS_A_CORE * host.visible_cores() else ()


def _layouts(options: Options, choices: Sequence[SelectedDevice]) -> list[tuple[int, int, int]]:
    """The nodes, the ranks, and how many of those are here."""
    target = choices[0].device.target
    if options.launch and not target.driver.holds_every_rank:
        return [options.launch]
    if options.launch and not options.on:
        return []
    usual = len(choices) if target.is_accelerator else CPU_RANKS
    return [(1, ranks, ranks) for ranks in options.params.get("ranks", [usual])]


def collective_jobs(options: Options, choices: Sequence[SelectedDevice]) -> Iterator[Job]:
    """A row stands under the first of its devices."""
    kinds = grouped(
        choices, lambda x: (str(x.device.target.driver), x.requested.startswith(str(x.device.target)))
    )
    for workload, group in itertools.product([x for x in options.swept if x.collective], kinds.values()):
        first, device = group[0], group[0].device
        dtypes = options.dtypes or (workload.dtypes if options.suite == "full" else workload.quick_dtypes)
        for (nodes, ranks, here), dtype in itertools.product(_layouts(options, group), dtypes):
            yield from (
                Job(
                    case,
                    device.target,
                    first.requested,
                    scope,
                    impl,
                    repeat,
                    None,
                    device,
                    members=_members(group, here),
                )
                for case in _cases(workload, options, device.target, dtype, nodes=nodes, ranks=ranks)
                for scope in options.scopes or workload.scopes
                for impl, repeat in itertools.product(options.impls or ["default"], options.repeats or [1])
            )
