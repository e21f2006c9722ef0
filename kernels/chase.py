"""In a pointer chase, each chain follows STEPS links of one random cycle and returns the node it reaches."""

import functools

import numpy as np

from breakeven.backends.base import Backend
from breakeven.backends.jax_backend import compiled
from breakeven.core.arrays import Array, HostArray, Operation
from breakeven.core.cases import Case, Shape
from breakeven.core.dtypes import FLOAT32, DType
from breakeven.core.host import CACHE_MULTIPLE
from breakeven.workloads import ArrayWorkload, SingleThreaded, SweepLimits

from . import checks, cuda
from .constants import MAX_INDEXED, NODE_ELEMENTS

MIN_LOADS = 2**18
# A longer call could pass the time limit on a TPU, which has no cache that a short chain could stay in.
MAX_UNCACHED_STEPS = 2**18


@functools.lru_cache(maxsize=1)
def _cycle(count: int) -> tuple[HostArray, HostArray]:
    """Return the table of links, and the positions of its nodes in the order of the cycle."""
    order = checks.generator().permutation(checks.indices(count, NODE_ELEMENTS))
    table = np.zeros(count, np.int32)
    table[order] = np.roll(order, -1)
    return table, order


def _inputs(case: Case) -> dict[int, HostArray]:
    """Return the table and equally spaced starts, so that no chain finds what another has just loaded."""
    count, chains, _ = case.shape
    table, order = _cycle(count)
    return {0: table, 1: order[np.arange(chains) * len(order) // chains]}


def _reference(table: HostArray, starts: HostArray, steps: int) -> HostArray:
    """Return the node at which each chain ends, found by leaps of 1, 2, 4, … links."""
    leap, nodes = table[::NODE_ELEMENTS] // NODE_ELEMENTS, starts // NODE_ELEMENTS
    while steps:
        nodes = leap[nodes] if steps % 2 else nodes
        leap, steps = leap[leap], steps // 2
    return nodes


def _sweep(limits: SweepLimits, dtype: DType) -> list[Shape]:
    """Return one chain in tables of growing size, and then more and more chains in the largest table."""
    top = min(MAX_INDEXED, 1 << (CACHE_MULTIPLE * limits.cache_bytes // dtype.itemsize - 1).bit_length())
    chains = [4**power for power in range(1, 10)] if limits.accelerator_bytes else [2, 4, 8, 16, 32, 64]
    cases = [*((4**power, 1) for power in range(6, 16) if 4**power < top), *((top, x) for x in [1, *chains])]
    # Together the chains cover the whole cycle. Each stops one link short, or doing nothing could pass.
    shapes = [(count, x, max(2, max(MIN_LOADS, count // NODE_ELEMENTS) // x) - 1) for count, x in cases]
    return [
        (count, x, steps if limits.has_cache else min(steps, MAX_UNCACHED_STEPS - 1))
        for count, x, steps in shapes
    ]


CHASE = ArrayWorkload(
    name="chase",
    axes="NxCHAINSxSTEPS",
    inputs=lambda shape: [shape[:1], shape[1:2]],
    special_inputs=_inputs,
    output=lambda shape: shape[1:2],
    flops=lambda shape: 0,
    traffic=lambda shape: shape[1] * shape[2],
    sweep=_sweep,
    reference=_reference,
    keywords=lambda shape: {"steps": shape[2]},
    error_limit=lambda shape, dtype: dtype.roundoff,
    dtypes=(FLOAT32,),
    scopes=("kernel", "resident"),
    in_suite=False,
)
CHASE.implement("cupy")(cuda.chase)


@CHASE.implement("numba")
def _numba(backend: Backend, case: Case) -> SingleThreaded:
    from .cpu import probes

    return SingleThreaded(functools.partial(probes.chase, case.shape[2]))


# On other devices the host drives jax's loop, and its microseconds per step would hide the latency.
@CHASE.implement("jax:tpu")
def _jax(backend: Backend, case: Case) -> Operation:
    from jax import lax

    steps = case.shape[2]

    def chase(table: Array, starts: Array) -> Array:
        ends = lax.fori_loop(0, steps, lambda _, node: table.at[node].get(mode="promise_in_bounds"), starts)
        return (ends // NODE_ELEMENTS).astype(np.float32)

    return compiled(chase, inputs=2)
