"""These workloads deliver one number for each row of a resident tensor to the host.

The default implementation reduces on the device. The `download` one copies the whole tensor to the host,
and reduces it there.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from breakeven.backends.base import Backend
from breakeven.core.arrays import Array, Operation
from breakeven.core.cases import Case, Shape
from breakeven.core.dtypes import FLOAT32, DType
from breakeven.workloads import ArrayWorkload, Memory, SingleThreaded, SweepLimits

from . import checks
from .adapters import single_threaded_on_numpy

TOP_K = 50
VOCABULARY = 2**17


def _top_k(xp: Any, x: Array, k: int) -> tuple[Array, Array]:
    """Return the k largest values of each row, largest first, and their columns."""
    if xp.__name__ == "torch":
        return xp.topk(x, k)
    if xp.__name__ == "jax.numpy":
        from jax import lax

        return lax.top_k(x, k)
    if xp is np:
        columns = np.argpartition(x, -k, axis=1)[:, -k:]
    else:  # cupy sorts the whole row, unless the cut is near its start
        columns = xp.argpartition(-x, k - 1, axis=1)[:, :k]
    columns = xp.take_along_axis(columns, xp.argsort(-xp.take_along_axis(x, columns, 1), axis=1), 1)
    return xp.take_along_axis(x, columns, 1), columns


def _sample(xp: Any, logits: Array, draws: Array) -> Array:
    """Sample one column per row from the softmax of its TOP_K largest logits, using its uniform draw."""
    values, columns = _top_k(xp, logits, min(TOP_K, logits.shape[1]))
    cumulative = xp.cumsum(xp.exp(values - values[:, :1]), 1)
    rank = xp.sum(cumulative < draws * cumulative[:, -1:], axis=1, keepdims=True)
    return (xp.take_along_dim if xp.__name__ == "torch" else xp.take_along_axis)(columns, rank, 1)[:, 0]


def _sweep(limits: SweepLimits, dtype: DType) -> list[Shape]:
    return [(1, 1024), (1, VOCABULARY), (64 if limits.accelerator_bytes else 8, VOCABULARY)]


def _readback(name: str, formula: Callable[..., Array], **details: Any) -> ArrayWorkload:
    defaults: dict[str, Any] = {
        "inputs": lambda shape: [shape],
        "error_limit": lambda shape, dtype: dtype.roundoff,  # a column index must be exact
    }
    workload = ArrayWorkload(
        name=f"readback.{name}",
        axes="ROWSxCOLS",
        output=lambda shape: shape[:1],
        flops=math.prod,
        sweep=_sweep,
        reference=partial(formula, np),
        dtypes=(FLOAT32,),
        scopes=("resident",),
        destination=Memory.HOST,
        in_suite=False,
        **defaults | details,
    )

    @workload.implement("numpy", "torch", "cupy", "jax")
    def _reduce_first(backend: Backend, case: Case) -> Operation | SingleThreaded:
        reduce = backend.program(partial(formula, backend.xp))

        def readback(*arrays: Array) -> Array:
            arrays[-1][...] = backend.download(reduce(*arrays[:-1]))
            return arrays[-1]

        return single_threaded_on_numpy(backend, readback)

    @workload.implement("torch", "cupy", "jax", impl="download")
    def _download_first(backend: Backend, case: Case) -> SingleThreaded:
        def readback(*arrays: Array) -> Array:
            arrays[-1][...] = formula(np, *map(backend.download, arrays[:-1]))
            return arrays[-1]

        return SingleThreaded(readback)

    return workload


WORKLOADS = (
    _readback(
        "sum",
        lambda xp, x: xp.sum(x, axis=1),
        error_limit=lambda shape, dtype: checks.error_limit(dtype, terms=shape[1], max_terms=2**12),
        expected_norm=checks.norm,
    ),
    _readback("argmax", lambda xp, x: xp.argmax(x, axis=1)),
    _readback(
        "topk",
        _sample,
        inputs=lambda shape: [shape, (shape[0], 1)],
        special_inputs=lambda case: {1: checks.generator().random((case.shape[0], 1))},
    ),
)
