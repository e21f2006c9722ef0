"""Each chain follows STEPS links of one random cycle through a table, and gives the node that it reaches."""

import functools

import numpy as np

from breakeven.backends.base import Backend
from breakeven.core.arrays import Array, HostArray, Operation
from breakeven.core.cases import Case, Shape
from breakeven.core.dtypes import FLOAT32, DType
from breakeven.results.rates import CACHE_MULTIPLE
from breakeven.workloads import ArrayWorkload, SingleThreaded, SweepLimits

from . import checks, cuda
from .constants import NODE_ELEMENTS

MIN_HOPS = 2**18


@functools.lru_cache(maxsize=1)
def _cycle(count: int) -> tuple[HostArray, HostArray]:
    """The table, and its nodes' places in the order of the cycle."""
    order = checks.generator().permutation(-(-count // NODE_ELEMENTS)).astype(np.int32) * NODE_ELEMENTS
    table = np.zeros(count, np.int32)
    table[order] = np.roll(order, -1)
    return table, order


def _inputs(case: Case) -> dict[int, HostArray]:
    """The chains start equally far apart, so that none finds what another has just loaded."""
    count, chains, _ = case.shape
    table, order = _cycle(count)
    return {0: table, 1: order[np.arange(chains) * len(order) // chains]}


def _reference(table: HostArray, starts: HostArray, steps: int) -> HostArray:
    """By leaps of 1, 2, 4, … links."""
    leap, nodes = table[::NODE_ELEMENTS] // NODE_ELEMENTS, starts // NODE_ELEMENTS
    while steps:
        nodes = leap[nodes] if steps % 2 else nodes
        leap, steps = leap[leap], steps // 2
    return nodes


def _sweep(limits: SweepLimits, dtype: DType) -> list[Shape]:
    top = 1 << (CACHE_MULTIPLE * limits.cache_bytes // dtype.itemsize - 1).bit_length()
    chains = [4**power for power in range(1, 10)] if limits.accelerator_bytes else [2, 4, 8, 16, 32, 64]
    cases = [*((4**power, 1) for power in range(6, 16) if 4**power < top), *((top, x) for x in [1, *chains])]
    # Together they go round the whole cycle, but stop one short of where doing nothing would be right.
    return [(count, x, max(2, max(MIN_HOPS, count // NODE_ELEMENTS) // x) - 1) for count, x in cases]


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


# Elsewhere the host drives jax's loop, at microseconds a step, and would be all that was timed.
@CHASE.implement("jax:tpu")
def _jax(backend: Backend, case: Case) -> Operation:
    from jax import lax

    from breakeven.backends.jax_backend import compiled

    def chase(table: Array, starts: Array) -> Array:
        ends = lax.fori_loop(
            0, case.shape[2], lambda _, at: table.at[at].get(mode="promise_in_bounds"), starts
        )
        return (ends // NODE_ELEMENTS).astype(np.float32)

    return compiled(chase, inputs=2)
