"""One number for each row of a resident tensor, delivered to the host: reduced first, or downloaded first."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from breakeven.backends.base import Backend
from breakeven.core.arrays import Array, Operation
from breakeven.core.cases import Case
from breakeven.core.dtypes import FLOAT32
from breakeven.workloads import ArrayWorkload, Memory, SingleThreaded

from . import checks
from .adapters import with_threads

TOP_K = 50
VOCABULARY = 2**17


def _top(xp: Any, x: Array, k: int) -> tuple[Array, Array]:
    """The k largest of each row, largest first, and their columns."""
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
    """A column by the softmax of the TOP_K largest, for a uniform draw a row."""
    values, columns = _top(xp, logits, min(TOP_K, logits.shape[1]))
    running = xp.cumsum(xp.exp(values - values[:, :1]), 1)
    rank = xp.sum(running < draws * running[:, -1:], axis=1, keepdims=True)
    return (xp.take_along_dim if xp.__name__ == "torch" else xp.take_along_axis)(columns, rank, 1)[:, 0]


def _readback(name: str, formula: Callable[..., Array], **details: Any) -> ArrayWorkload:
    usual: dict[str, Any] = {
        "inputs": lambda shape: [shape],
        "error_limit": lambda shape, dtype: dtype.roundoff,  # a column is right or wrong
    }
    workload = ArrayWorkload(
        name=f"readback.{name}",
        axes="ROWSxCOLS",
        output=lambda shape: shape[:1],
        flops=math.prod,
        sweep=lambda limits, dtype: [
            (1, 1024),
            (1, VOCABULARY),
            (64 if limits.accelerator_bytes else 8, VOCABULARY),
        ],
        reference=partial(formula, np),
        dtypes=(FLOAT32,),
        scopes=("resident",),
        destination=Memory.HOST,
        in_suite=False,
        **usual | details,
    )

    @workload.implement("numpy", "torch", "cupy", "jax")
    def _there(backend: Backend, case: Case) -> Operation | SingleThreaded:
        reduce = backend.program(partial(formula, backend.xp))

        def readback(*arrays: Array) -> Array:
            arrays[-1][...] = backend.download(reduce(*arrays[:-1]))
            return arrays[-1]

        return with_threads(backend, readback)

    @workload.implement("torch", "cupy", "jax", impl="download")
    def _here(backend: Backend, case: Case) -> SingleThreaded:
        def readback(*arrays: Array) -> Array:
            arrays[-1][...] = formula(np, *map(backend.download, arrays[:-1]))
            return arrays[-1]

        return SingleThreaded(readback)

    return workload


WORKLOADS = (
    _readback(
        "sum",
        lambda xp, x: xp.sum(x, axis=1),
        error_limit=lambda shape, dtype: checks.error_limit(dtype, terms=shape[1], most_terms=2**12),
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
