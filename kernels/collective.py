"""Communication between ranks: torch.distributed with a process for each, or jax over one host's devices."""

from collections.abc import Callable
from typing import Any

from breakeven.core.arrays import Array, Operation
from breakeven.core.cases import Case, Shape
from breakeven.core.dtypes import DType
from breakeven.workloads import SweepLimits, Workload
from breakeven.workloads.collective import Collective, Layout, Segment


def _sweep(limits: SweepLimits, dtype: DType) -> list[Shape]:
    powers = [*range(3, 13)] if limits.full else [4, 7, 9, 11]
    return [(4**power,) for power in [*powers, *[13] * bool(limits.accelerator_bytes)]]


def _workload(name: str, collective: Collective, sweep: Callable[..., list[Shape]] = _sweep) -> Workload:
    return Workload(
        name=name,
        axes="N",
        inputs=lambda shape: [shape],
        output=lambda shape: shape,
        flops=lambda shape: 0,
        traffic=lambda shape: shape[0],
        sweep=sweep,
        reference=collective.output,
        error_limit=lambda shape, dtype: dtype.roundoff,
        params=dict.fromkeys(["nodes", "ranks", *["rank", "peer"] * collective.is_pairwise], ()),
        scopes=("resident",),
        in_suite=False,
        collective=collective,
    )


def _all_but_one(ranks: int) -> float:
    return (ranks - 1) / ranks


ALL_REDUCE = _workload(
    "collective.all_reduce",
    Collective(
        lambda at, rank: [Segment(range(at.ranks), 0, at.length)],
        bus_share=lambda ranks: 2 * _all_but_one(ranks),
        is_chunked=False,
        is_sum=True,
        is_in_place=True,
    ),
)
ALL_GATHER = _workload(
    "collective.all_gather",
    Collective(
        lambda at, rank: [Segment([source], 0, at.chunk) for source in range(at.ranks)],
        _all_but_one,
        input_count=lambda at: at.chunk,
    ),
)
REDUCE_SCATTER = _workload(
    "collective.reduce_scatter",
    Collective(
        lambda at, rank: [Segment(range(at.ranks), rank * at.chunk, at.chunk)], _all_but_one, is_sum=True
    ),
)
ALL_TO_ALL = _workload(
    "collective.all_to_all",
    Collective(
        lambda at, rank: [Segment([source], rank * at.chunk, at.chunk) for source in range(at.ranks)],
        _all_but_one,
    ),
)
P2P = _workload(
    "transfer.p2p",
    Collective(
        lambda at, rank: [Segment([at.source], 0, at.length)] * (rank == at.peer),
        bus_share=lambda ranks: 1,
        is_chunked=False,
        is_pairwise=True,
    ),
    sweep=lambda limits, dtype: [(4**4,), (4**13 if limits.accelerator_bytes else 4**11,)],
)
WORKLOADS = (ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, ALL_TO_ALL, P2P)


def _filling(*names: str) -> Callable[[Any, Case], Operation]:
    """By the first of these names that this torch has."""

    def set_up(group: Any, case: Case) -> Operation:
        function = next(getattr(group.library, name) for name in names if hasattr(group.library, name))

        def operation(x: Array, out: Array) -> Array:
            function(out, x)
            return out

        return operation

    return set_up


ALL_GATHER.on("torch")(_filling("all_gather_single", "all_gather_into_tensor"))
REDUCE_SCATTER.on("torch")(_filling("reduce_scatter_single", "reduce_scatter_tensor"))
ALL_TO_ALL.on("torch")(_filling("all_to_all_single"))


@ALL_REDUCE.on("torch")
def _all_reduce_torch(group: Any, case: Case) -> Operation:
    def operation(x: Array, out: Array) -> Array:
        group.library.all_reduce(x)
        return x

    return operation


@P2P.on("torch")
def _p2p_torch(group: Any, case: Case) -> Operation:
    layout, (rank,) = Layout.of(case), group.ranks

    def operation(x: Array, out: Array) -> Array:
        if rank == layout.source:
            group.library.send(x, layout.peer)
        elif rank == layout.peer:
            group.library.recv(out, layout.source)
        return out

    return operation


@ALL_REDUCE.on("jax")
def _all_reduce_jax(group: Any, case: Case) -> Operation:
    return group.on_each(lambda x: group.library.psum(x, group.axis))


@ALL_GATHER.on("jax")
def _all_gather_jax(group: Any, case: Case) -> Operation:
    return group.on_each(lambda x: group.library.all_gather(x, group.axis, tiled=True))


@REDUCE_SCATTER.on("jax")
def _reduce_scatter_jax(group: Any, case: Case) -> Operation:
    return group.on_each(lambda x: group.library.psum_scatter(x, group.axis, tiled=True))


@ALL_TO_ALL.on("jax")
def _all_to_all_jax(group: Any, case: Case) -> Operation:
    return group.on_each(lambda x: group.library.all_to_all(x, group.axis, 0, 0, tiled=True))


@P2P.on("jax")
def _p2p_jax(group: Any, case: Case) -> Operation:
    from jax import device_put

    layout = Layout.of(case)
    peer = group.devices[layout.peer]
    # One copy does not depend on the one before, so waiting for the last would not be enough.
    return lambda x, out: device_put(
        x.addressable_data(layout.source), peer, may_alias=False
    ).block_until_ready()
