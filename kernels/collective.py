"""The collectives communicate between ranks.

torch.distributed runs one process per rank, and jax runs one process over all the devices of a host.
"""

from collections.abc import Callable
from typing import Any

from breakeven.core.arrays import Array, Operation
from breakeven.core.cases import Case, Shape
from breakeven.core.dtypes import DType
from breakeven.workloads import SweepLimits
from breakeven.workloads.collective import CollectiveWorkload, Layout, Segment


def _sweep(limits: SweepLimits, dtype: DType) -> list[Shape]:
    powers = [*range(3, 13)] if limits.full else [4, 7, 9, 11]
    if limits.accelerator_bytes:
        powers.append(13)
    return [(4**power,) for power in powers]


def _collective(name: str, segments: Any, pair: tuple[str, ...] = (), **details: Any) -> CollectiveWorkload:
    """Return a collective workload. For a copy between two ranks, `pair` names the params that hold them."""
    defaults: dict[str, Any] = {"sweep": _sweep, "bus_share": _all_but_one}
    return CollectiveWorkload(
        name=name,
        axes="N",
        inputs=lambda shape: [shape],
        output=lambda shape: shape,
        flops=lambda shape: 0,
        traffic=lambda shape: shape[0],
        params=dict.fromkeys(["nodes", "ranks", *pair], ()),
        scopes=("resident",),
        in_suite=False,
        segments=segments,
        **defaults | details,
    )


def _all_but_one(ranks: int) -> float:
    """Return the share of a buffer that belongs to the other ranks."""
    return (ranks - 1) / ranks


ALL_REDUCE = _collective(
    "collective.all_reduce",
    lambda layout, rank: [Segment(range(layout.ranks), 0, layout.length)],
    bus_share=lambda ranks: 2 * _all_but_one(ranks),
    is_chunked=False,
    is_sum=True,
    is_in_place=True,
)
ALL_GATHER = _collective(
    "collective.all_gather",
    lambda layout, rank: [Segment([source], 0, layout.chunk) for source in range(layout.ranks)],
    input_count=lambda layout: layout.chunk,
)
REDUCE_SCATTER = _collective(
    "collective.reduce_scatter",
    lambda layout, rank: [Segment(range(layout.ranks), rank * layout.chunk, layout.chunk)],
    is_sum=True,
)
ALL_TO_ALL = _collective(
    "collective.all_to_all",
    lambda layout, rank: [Segment([x], rank * layout.chunk, layout.chunk) for x in range(layout.ranks)],
)
P2P = _collective(
    "transfer.p2p",
    lambda layout, rank: [Segment([layout.source], 0, layout.length)] if rank == layout.peer else [],
    pair=("rank", "peer"),
    bus_share=lambda ranks: 1,
    is_chunked=False,
    sweep=lambda limits, dtype: [(4**4,), (4**13 if limits.accelerator_bytes else 4**11,)],
)
WORKLOADS = (ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, ALL_TO_ALL, P2P)


def _into_output(*names: str) -> Callable[[Any, Case], Operation]:
    """Return the set-up function for a torch collective, using the first of `names` that this torch has."""

    def set_up(group: Any, case: Case) -> Operation:
        function = next(getattr(group.library, name) for name in names if hasattr(group.library, name))

        def operation(x: Array, out: Array) -> Array:
            function(out, x)
            return out

        return operation

    return set_up


ALL_GATHER.implement("torch")(_into_output("all_gather_single", "all_gather_into_tensor"))
REDUCE_SCATTER.implement("torch")(_into_output("reduce_scatter_single", "reduce_scatter_tensor"))
ALL_TO_ALL.implement("torch")(_into_output("all_to_all_single"))


@ALL_REDUCE.implement("torch")
def _all_reduce_torch(group: Any, case: Case) -> Operation:
    def operation(x: Array, out: Array) -> Array:
        group.library.all_reduce(x)
        return x

    return operation


@P2P.implement("torch")
def _p2p_torch(group: Any, case: Case) -> Operation:
    layout, (rank,) = Layout.of(case), group.ranks

    def operation(x: Array, out: Array) -> Array:
        if rank == layout.source:
            group.library.send(x, layout.peer)
        elif rank == layout.peer:
            group.library.recv(out, layout.source)
        return out

    return operation


def _on_each_device(name: str, *arguments: int, **keywords: bool) -> Callable[[Any, Case], Operation]:
    """Return the set-up function for the collective of this name in `jax.lax`."""
    return lambda group, case: group.on_each(
        lambda x: getattr(group.library, name)(x, group.axis, *arguments, **keywords)
    )


ALL_REDUCE.implement("jax")(_on_each_device("psum"))
ALL_GATHER.implement("jax")(_on_each_device("all_gather", tiled=True))
REDUCE_SCATTER.implement("jax")(_on_each_device("psum_scatter", tiled=True))
ALL_TO_ALL.implement("jax")(_on_each_device("all_to_all", 0, 0, tiled=True))


@P2P.implement("jax")
def _p2p_jax(group: Any, case: Case) -> Operation:
    from jax import device_put

    layout = Layout.of(case)
    peer = group.devices[layout.peer]
    # One copy does not depend on the one before, so waiting for the last would not be enough.
    return lambda x, out: device_put(
        x.addressable_data(layout.source), peer, may_alias=False
    ).block_until_ready()
