"""Expand options into the jobs of collectives."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from breakeven import workloads
from breakeven.backends import registry
from breakeven.core import host
from breakeven.core.cases import Case
from breakeven.core.dtypes import DType
from breakeven.core.errors import BadInput
from breakeven.core.params import Params
from breakeven.core.targets import Target
from breakeven.measure.discovery import SelectedDevice
from breakeven.measure.job import Job
from breakeven.measure.options import Options
from breakeven.results.row import grouped
from breakeven.workloads.collective import CollectiveWorkload, Layout
from breakeven.workloads.spec import SweepLimits

CPU_RANKS = 2
# More ranks than this would time the scheduler, and exhaust the memory.
MAX_RANKS_PER_CORE = 4


@dataclass(frozen=True)
class CollectiveJob(Job):
    """Several ranks run this job together. Its row names the first of their devices as its target."""

    is_distributed = True

    members: tuple[Target, ...] = field(default=(), compare=False)  # the ranks on this node

    def memory_needs(self) -> tuple[int, int]:
        on_host, on_device = super().memory_needs()
        if workloads.of(self.case).is_in_place:  # each launch needs an input to overwrite
            spare = self.case.shape[0] * self.repeat * self.case.dtype.itemsize
            on_host, on_device = on_host + (0 if self.target.is_accelerator else spare), on_device + spare
        return len(self.members) * on_host, on_device

    @property
    def skip_reason(self) -> str | None:
        layout = Layout.of(self.case)
        if self.scope != "resident":
            return "ranks are timed in the resident scope only"
        if reason := super().skip_reason:
            return reason
        if layout.ranks < 2:
            return f"it needs two ranks, and {self.target.backend} has one here"
        if not self.members:
            lack = "one device" if self.target.is_accelerator else f"1/{MAX_RANKS_PER_CORE} of a core"
            return f"this machine does not have {lack} for each rank"
        if workloads.of(self.case).is_chunked and layout.length % layout.ranks:
            return f"{layout.ranks} ranks do not divide {layout.length} elements"
        return None


def _pairs(options: Options, ranks: int) -> list[dict[str, int]]:
    """Return the sending and receiving ranks of each point-to-point transfer to measure."""
    sources, peers = (options.counts(key) or range(ranks) for key in ("rank", "peer"))
    if (highest := max([*sources, *peers])) >= ranks:
        raise BadInput(f"there is no rank {highest} among {ranks}: they count from 0")
    return [{"rank": a, "peer": b} for a, b in itertools.product(sources, peers) if a != b or ranks < 2]


def _cases(
    workload: CollectiveWorkload, options: Options, target: Target, dtype: DType, **layout: int
) -> Iterator[Case]:
    """Yield the workload's cases for one layout of nodes and ranks.

    The sweep must be the same on every node, so it depends only on whether the target is an accelerator, and
    not on the size of its cache or memory.
    """
    ranks = layout["ranks"]
    sweep = workload.sweep(SweepLimits(options.suite == "full", 0, 1 if target.is_accelerator else 0), dtype)
    fitted = [(max(ranks, count - count % ranks) if workload.is_chunked else count,) for (count,) in sweep]
    for shape in dict.fromkeys(list(filter(workload.takes, options.shapes)) or fitted):
        for pair in _pairs(options, ranks) if "peer" in workload.params else [{}]:
            yield Case(workload.name, shape, dtype, Params(layout | pair))


def _members(choices: Sequence[SelectedDevice], count: int) -> tuple[Target, ...]:
    """Return a target for each of `count` ranks on this machine, or none if it cannot hold so many."""
    targets = tuple(dict.fromkeys(each.device.target for each in choices))
    if targets[0].is_accelerator:
        if [each.index - targets[0].index for each in targets] != [*range(len(targets))]:
            raise BadInput(
                "a row names only the first device of its ranks, so they must follow each other: "
                "choose others with CUDA_VISIBLE_DEVICES"
            )
        return targets[:count] if count <= len(targets) else ()
    return targets * count if count <= MAX_RANKS_PER_CORE * host.visible_cores() else ()


def _layouts(options: Options, choices: Sequence[SelectedDevice]) -> list[tuple[int, int, int]]:
    """Return each layout to measure, as its numbers of nodes, of ranks, and of ranks on this node."""
    target = choices[0].device.target
    if options.launch and not registry.adapter(target).spec.holds_every_rank:
        return [options.launch]
    if options.launch and not options.on:
        return []
    default_ranks = len(choices) if target.is_accelerator else CPU_RANKS
    return [(1, ranks, ranks) for ranks in options.counts("ranks") or [default_ranks]]


def collective_jobs(options: Options, choices: Sequence[SelectedDevice]) -> Iterator[Job]:
    """Yield the jobs of the collectives. The devices of one back end run each job together."""
    # A CPU that stands in for an absent device is grouped apart from one that was asked for.
    kinds = grouped(
        choices, lambda x: (x.device.target.backend, x.requested.startswith(str(x.device.target)))
    )
    collectives = [each for each in options.swept_workloads if isinstance(each, CollectiveWorkload)]
    for workload, group in itertools.product(collectives, kinds.values()):
        first, device = group[0], group[0].device
        dtypes = options.dtypes or (workload.dtypes if options.suite == "full" else workload.quick_dtypes)
        for (nodes, ranks, local_ranks), dtype in itertools.product(_layouts(options, group), dtypes):
            cases = _cases(workload, options, device.target, dtype, nodes=nodes, ranks=ranks)
            axes = options.scopes or workload.scopes, options.impls or ["default"], options.repeats or [1]
            for case, scope, impl, repeat in itertools.product(cases, *axes):
                members = _members(group, local_ranks)
                yield CollectiveJob(case, device, first.requested, scope, impl, repeat, members=members)
