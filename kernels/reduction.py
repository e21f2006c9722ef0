"""These workloads reduce vectors to one number: a sum, and a dot product."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from breakeven.backends.base import Backend
from breakeven.core.arrays import Operation
from breakeven.core.cases import Case
from breakeven.workloads import ArrayWorkload, SingleThreaded

from . import checks, cuda, sweeps
from .adapters import generic, jitted, streamed, widened


def _to_scalar(
    name: str, reference: Callable[..., Any], inputs: int, dense: bool, **details: Any
) -> ArrayWorkload:
    return ArrayWorkload(
        name=name,
        axes="N",
        inputs=lambda shape: [shape] * inputs,
        output=lambda shape: (),
        flops=lambda shape: inputs * shape[0],
        sweep=lambda limits, dtype: sweeps.vectors(limits, dtype, inputs, dense),
        reference=reference,
        **details,
    )


SUM = _to_scalar(
    "reduction.sum",
    np.sum,
    inputs=1,
    dense=True,
    expected_norm=checks.norm,
    # Every library sums pairwise or in blocks, whereas a BLAS dot runs a few long chains.
    error_limit=lambda shape, dtype: checks.error_limit(dtype, terms=shape[0], max_terms=2**12),
)
DOT = _to_scalar(
    "reduction.dot",
    np.dot,
    inputs=2,
    dense=False,
    error_limit=lambda shape, dtype: checks.error_limit(dtype, terms=shape[0]),
    expected_norm=lambda a, b: checks.norm(a) * checks.norm(b) / math.sqrt(len(a)),
)
WORKLOADS = (SUM, DOT)

generic(SUM, lambda xp, x: xp.sum(x))
generic(DOT, lambda xp, a, b: a @ b)

SUM.implement("numba")(partial(streamed, kernel="sum"))
SUM.implement("cupy", impl="handwritten")(cuda.total)
DOT.implement("numpy")(lambda backend, case: widened(backend, case, np.matmul))
DOT.implement("numba")(partial(streamed, kernel="dot"))


@SUM.implement("numpy")
def _sum_numpy(backend: Backend, case: Case) -> SingleThreaded:
    reduce = np.add.reduce
    return SingleThreaded(widened(backend, case, lambda x, out: reduce(x, 0, None, out)))


@SUM.implement("torch")
def _sum_torch(backend: Backend, case: Case) -> Operation:
    total = backend.xp.sum
    return lambda x, out: total(x, 0, out=out)


@SUM.implement("cupy")
def _sum_cupy(backend: Backend, case: Case) -> Operation:
    # cupy's fast path for a whole array accumulates in the array's own type, so 16-bit inputs are widened.
    return widened(backend, case, lambda x, out: x.sum(out=out))


@DOT.implement("torch")
def _dot_torch(backend: Backend, case: Case) -> Operation:
    dot = backend.xp.dot
    return lambda a, b, out: dot(a, b, out=out)


@DOT.implement("cupy")
def _dot_cupy(backend: Backend, case: Case) -> Operation:
    from cupy import cublas  # cupy.dot would write the products out first

    return widened(backend, case, cublas.dot)


@DOT.implement("jax")
def _dot_jax(backend: Backend, case: Case) -> Operation:
    return jitted(case, lambda a, b: backend.xp.dot(a, b, precision="highest"), inputs=2)
