"""A gather computes out[i] = x[index[i]]. The index visits every element once, and only its order varies."""

from collections.abc import Callable
from typing import Any

import numpy as np

from breakeven.backends.base import Backend
from breakeven.backends.jax_backend import compiled
from breakeven.core.arrays import HostArray, Operation
from breakeven.core.cases import Case, Shape
from breakeven.core.dtypes import FLOAT32
from breakeven.workloads import ArrayWorkload, Part, SingleThreaded

from . import checks, sweeps
from .constants import MAX_INDEXED


def _strided(case: Case) -> HostArray:
    """Return an index that takes every stride-th element from the first, then from the second, and so on."""
    (count,) = case.shape
    stride = min(case.params.count("stride") or 1, count)
    order = checks.indices(-(-count // stride) * stride).reshape(-1, stride).T.ravel()
    return order[order < count]


def _shuffled(case: Case) -> HostArray:
    return checks.generator().permutation(checks.indices(case.shape[0]))


def _parts(shape: Shape) -> list[Part]:
    index = checks.sample_indices(shape[0], checks.SAMPLED)
    return [Part(index, (..., index))]


def _gather(name: str, order: Callable[[Case], HostArray], **details: Any) -> ArrayWorkload:
    return ArrayWorkload(
        name=name,
        axes="N",
        inputs=lambda shape: [shape, shape],
        special_inputs=lambda case: {1: order(case)},
        output=lambda shape: shape,
        flops=lambda shape: 0,
        traffic=lambda shape: 2 * shape[0],  # useful bytes only: not the index, nor the rest of a cache line
        sweep=lambda limits, dtype: [(min(MAX_INDEXED, sweeps.largest(limits, dtype, arrays=1)),)],
        reference=lambda x, index: x[index],
        error_limit=lambda shape, dtype: dtype.roundoff,
        parts=_parts,
        dtypes=(FLOAT32,),
        scopes=("kernel", "resident"),
        in_suite=False,
        **details,
    )


STRIDED = _gather("gather.strided", _strided, params={"stride": (1, 4, 32)})
RANDOM = _gather("gather.random", _shuffled, implementations=STRIDED.implementations)
WORKLOADS = (STRIDED, RANDOM)


@STRIDED.implement("numpy")
def _numpy(backend: Backend, case: Case) -> SingleThreaded:
    # Checking the indices would make numpy gather into a temporary.
    return SingleThreaded(lambda x, index, out: np.take(x, index, out=out, mode="clip"))


@STRIDED.implement("numba")
def _numba(backend: Backend, case: Case) -> Operation:
    from .cpu import probes

    return probes.gather


@STRIDED.implement("torch")
def _torch(backend: Backend, case: Case) -> Operation:
    select = backend.xp.index_select
    return lambda x, index, out: select(x, 0, index, out=out)


@STRIDED.implement("cupy")
def _cupy(backend: Backend, case: Case) -> Operation:
    take = backend.xp.take
    return lambda x, index, out: take(x, index, out=out)


@STRIDED.implement("jax")
def _jax(backend: Backend, case: Case) -> Operation:
    return compiled(lambda x, index: x.at[index].get(mode="promise_in_bounds"), inputs=2)
