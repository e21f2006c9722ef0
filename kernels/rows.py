"""Softmax and layernorm normalise each row of a matrix, using sums along that row."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from breakeven.backends.base import Backend
from breakeven.core.arrays import Array, Operation
from breakeven.core.cases import Case
from breakeven.core.dtypes import FLOAT64
from breakeven.workloads import ArrayWorkload, SingleThreaded

from . import checks, cuda, sweeps
from .adapters import generic, single_threaded_on_numpy, torch_compiled, widened
from .constants import LAYERNORM_EPSILON


def _row_wise(
    name: str, reference: Callable[..., Any], flops: int, transcendental: bool = False, **details: Any
) -> ArrayWorkload:
    return ArrayWorkload(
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


def softmax(xp: Any, x: Array) -> Array:
    # torch's max returns the indices too, and the array API standard has no amax.
    largest = xp.amax if hasattr(xp, "amax") else xp.max
    powers = xp.exp(x - largest(x, axis=-1, keepdims=True))
    return powers / xp.sum(powers, axis=-1, keepdims=True)


def layernorm(xp: Any, x: Array) -> Array:
    centred = x - xp.mean(x, axis=-1, keepdims=True)
    return centred * (1 / xp.sqrt(xp.mean(xp.square(centred), axis=-1, keepdims=True) + LAYERNORM_EPSILON))


def softmax_into(xp: Any, x: Array, out: Array) -> Array:
    xp.exp(xp.subtract(x, xp.amax(x, axis=-1, keepdims=True), out=out), out=out)
    return xp.divide(out, xp.sum(out, axis=-1, keepdims=True), out=out)


def layernorm_into(xp: Any, x: Array, out: Array) -> Array:
    mean = xp.mean(x, axis=-1, keepdims=True)
    # The squares are stored in `out`, because centring twice is cheaper than a temporary of the same size.
    variance = xp.mean(xp.square(xp.subtract(x, mean, out=out), out=out), axis=-1, keepdims=True)
    return xp.multiply(xp.subtract(x, mean, out=out), 1 / xp.sqrt(variance + LAYERNORM_EPSILON), out=out)


SOFTMAX = _row_wise("reduction.softmax", partial(softmax, np), flops=5, transcendental=True)
LAYERNORM = _row_wise(
    "reduction.layernorm", partial(layernorm, np), flops=5, expected_norm=lambda x: math.sqrt(x.size)
)
WORKLOADS = (SOFTMAX, LAYERNORM)


def _implement(workload: ArrayWorkload, formula: Callable[..., Array], into: Callable[..., Array]) -> None:
    """Register the implementations that both workloads share. `into` is the formula that writes to `out`."""
    name = formula.__name__
    generic(workload, formula)

    @workload.implement("numpy", "cupy", impl="unfused")
    def _arrays(backend: Backend, case: Case) -> Operation | SingleThreaded:
        return single_threaded_on_numpy(backend, widened(backend, case, partial(into, backend.xp)))

    @workload.implement("jax", impl="unfused")
    def _jax_eager(backend: Backend, case: Case) -> Operation:
        xp, wide = backend.xp, case.dtype.accumulator.storage
        return lambda x, out: formula(xp, xp.asarray(x, wide)).astype(x.dtype)

    @workload.implement("torch", impl="compiled")
    def _torch_compiled(backend: Backend, case: Case) -> Operation:
        return torch_compiled(backend, partial(formula, backend.xp))

    @workload.implement("numba", impl="handwritten")
    def _numba(backend: Backend, case: Case) -> Operation | SingleThreaded:
        from .cpu import rows

        return rows.operation(name, case)

    workload.implement("torch", impl="unfused")(lambda backend, case: partial(into, backend.xp))
    workload.implement("cupy", impl="handwritten")(partial(cuda.rows, name=name))
    workload.alias("default", "numpy", "cupy", same_as="unfused")
    workload.alias("compiled", "jax")
    workload.alias("default", "numba", same_as="handwritten")


_implement(SOFTMAX, softmax, softmax_into)
_implement(LAYERNORM, layernorm, layernorm_into)


@SOFTMAX.implement("torch")
@SOFTMAX.implement("torch", impl="handwritten")
def _softmax_torch(backend: Backend, case: Case) -> Operation:
    fused = backend.xp.softmax
    return lambda x, out: fused(x, -1, out=out)


@LAYERNORM.implement("torch")
@LAYERNORM.implement("torch", impl="handwritten")
def _layernorm_torch(backend: Backend, case: Case) -> Operation:
    # torch's fused kernel cannot write to a given tensor.
    layer_norm, row = backend.xp.nn.functional.layer_norm, case.shape[1:]
    return lambda x, out: layer_norm(x, row, eps=LAYERNORM_EPSILON)


@SOFTMAX.implement("mlx")
def _softmax_mlx(backend: Backend, case: Case) -> Operation:
    return backend.as_operation(lambda xp, x: xp.softmax(x, -1, precise=True))


@LAYERNORM.implement("mlx")
def _layernorm_mlx(backend: Backend, case: Case) -> Operation:
    if case.dtype == FLOAT64:  # the fused kernel computes in float32
        return backend.as_operation(layernorm)
    return backend.as_operation(lambda xp, x: xp.fast.layer_norm(x, None, None, LAYERNORM_EPSILON))
