"""Sums over a vector, and the two normalisations that sum along each row."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from breakeven.backends.base import Backend
from breakeven.cases import Case
from breakeven.workloads import Array, HostArray, Operation, SingleThreaded, Workload

from . import checks, sweeps
from .adapters import jitted, streamed, widened

EPSILON = 1e-5


def _to_scalar(
    name: str, reference: Callable[..., Any], inputs: int, dense: bool, **details: Any
) -> Workload:
    return Workload(
        name=name,
        axes="N",
        inputs=lambda shape: [shape] * inputs,
        output=lambda shape: (),
        flops=lambda shape: inputs * shape[0],
        sweep=lambda reach, dtype: sweeps.vectors(reach, dtype, inputs, dense),
        reference=reference,
        **details,
    )


def _row_wise(
    name: str, reference: Callable[..., Any], flops: int, transcendental: bool = False, **details: Any
) -> Workload:
    return Workload(
        name=name,
        axes="ROWSxCOLS",
        inputs=lambda shape: [shape],
        output=lambda shape: shape,
        flops=lambda shape: flops * math.prod(shape),
        sweep=sweeps.rows,
        series=sweeps.row_series,
        reference=reference,
        error_limit=lambda shape, dtype: checks.error_limit(dtype, 8, shape[1], transcendental),
        parts=lambda shape: checks.leading_parts(shape, inputs=1),
        **details,
    )


def _softmax_reference(x: HostArray) -> HostArray:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


SUM = _to_scalar(
    "reduction.sum",
    np.sum,
    inputs=1,
    dense=True,
    expected_norm=checks.norm,
    # Every library sums pairwise or in blocks, whereas a BLAS dot runs a few long chains.
    error_limit=lambda shape, dtype: checks.error_limit(dtype, terms=shape[0], most_terms=2**12),
)
DOT = _to_scalar(
    "reduction.dot",
    np.dot,
    inputs=2,
    dense=False,
    error_limit=lambda shape, dtype: checks.error_limit(dtype, terms=shape[0]),
    expected_norm=lambda a, b: checks.norm(a) * checks.norm(b) / math.sqrt(len(a)),
)
SOFTMAX = _row_wise("reduction.softmax", _softmax_reference, flops=5, transcendental=True)
LAYERNORM = _row_wise(
    "reduction.layernorm",
    lambda x: (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + EPSILON),
    flops=5,
    expected_norm=lambda x: math.sqrt(x.size),
)
WORKLOADS = (SUM, DOT, SOFTMAX, LAYERNORM)


@SUM.on("numpy")
def _sum_numpy(backend: Backend, case: Case) -> SingleThreaded:
    reduce = np.add.reduce
    return SingleThreaded(widened(backend, case, lambda x, out: reduce(x, 0, None, out)))


@SUM.on("numba")
def _sum_numba(backend: Backend, case: Case) -> Operation | SingleThreaded:
    return streamed(case, "sum")


@SUM.on("torch")
def _sum_torch(backend: Backend, case: Case) -> Operation:
    total = backend.xp.sum
    return lambda x, out: total(x, 0, out=out)


@SUM.on("cupy")
def _sum_cupy(backend: Backend, case: Case) -> Operation:
    # Its fast path for a whole array accumulates in the array's own type.
    return widened(backend, case, lambda x, out: x.sum(out=out))


@SUM.on("jax")
def _sum_jax(backend: Backend, case: Case) -> Operation:
    return jitted(case, backend.xp.sum)


@DOT.on("numpy")
def _dot_numpy(backend: Backend, case: Case) -> Operation:
    return widened(backend, case, np.matmul)


@DOT.on("numba")
def _dot_numba(backend: Backend, case: Case) -> Operation | SingleThreaded:
    return streamed(case, "dot")


@DOT.on("torch")
def _dot_torch(backend: Backend, case: Case) -> Operation:
    dot = backend.xp.dot
    return lambda a, b, out: dot(a, b, out=out)


@DOT.on("cupy")
def _dot_cupy(backend: Backend, case: Case) -> Operation:
    from cupy import cublas  # cupy.dot would write the products out first

    return widened(backend, case, cublas.dot)


@DOT.on("jax")
def _dot_jax(backend: Backend, case: Case) -> Operation:
    return jitted(case, lambda a, b: backend.xp.dot(a, b, precision="highest"), inputs=2)


@SOFTMAX.on("numpy", "cupy")
def _softmax_arrays(backend: Backend, case: Case) -> SingleThreaded:
    xp = backend.xp

    def softmax(x: Array, out: Array) -> Array:
        xp.subtract(x, x.max(axis=-1, keepdims=True), out)
        xp.exp(out, out)
        out /= out.sum(axis=-1, keepdims=True)
        return out

    return SingleThreaded(widened(backend, case, softmax))


@SOFTMAX.on("torch")
def _softmax_torch(backend: Backend, case: Case) -> Operation:
    softmax = backend.xp.softmax
    return lambda x, out: softmax(x, -1, out=out)


@SOFTMAX.on("jax")
def _softmax_jax(backend: Backend, case: Case) -> Operation:
    from jax import nn

    return jitted(case, nn.softmax)


@LAYERNORM.on("numpy", "cupy")
def _layernorm_arrays(backend: Backend, case: Case) -> SingleThreaded:
    xp = backend.xp

    def layernorm(x: Array, out: Array) -> Array:
        mean = x.mean(axis=-1, keepdims=True)
        # The squares borrow `out`: centring twice is cheaper than a temporary of the same size.
        variance = xp.square(xp.subtract(x, mean, out), out).mean(axis=-1, keepdims=True)
        xp.subtract(x, mean, out)
        out *= 1 / xp.sqrt(variance + EPSILON)
        return out

    return SingleThreaded(widened(backend, case, layernorm))


@LAYERNORM.on("torch")
def _layernorm_torch(backend: Backend, case: Case) -> Operation:
    # torch's fused kernel cannot write to a given tensor.
    layer_norm, row = backend.xp.nn.functional.layer_norm, case.shape[1:]
    return lambda x, out: layer_norm(x, row, eps=EPSILON)


@LAYERNORM.on("jax")
def _layernorm_jax(backend: Backend, case: Case) -> Operation:
    xp = backend.xp

    def layernorm(x: Array) -> Array:
        centred = x - x.mean(-1, keepdims=True)
        return centred * (1 / xp.sqrt(xp.square(centred).mean(-1, keepdims=True) + EPSILON))

    return jitted(case, layernorm)
