"""One output element from the same element of each input. Bytes are counted as in STREAM."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from breakeven.backends.base import Backend
from breakeven.core.arrays import Array, Operation
from breakeven.core.cases import Case
from breakeven.workloads import SingleThreaded, Workload

from . import checks, cuda, sweeps
from .adapters import cupy_formula, jitted, streamed, torch_compiled, widened
from .constants import GELU_CUBIC, GELU_SCALE


def elementwise(
    name: str,
    reference: Callable[..., Any],
    inputs: int = 1,
    flops: int = 0,
    transcendental: bool = False,
    dense: bool = False,
    **details: Any,
) -> Workload:
    return Workload(
        name=name,
        axes="N",
        inputs=lambda shape: [shape] * inputs,
        output=lambda shape: shape,
        flops=lambda shape: flops * shape[0],
        sweep=lambda limits, dtype: sweeps.vectors(limits, dtype, inputs + 1, dense),
        reference=reference,
        error_limit=lambda shape, dtype: checks.error_limit(dtype, transcendental=transcendental),
        parts=lambda shape: checks.leading_parts(shape, inputs),
        **details,
    )


COPY = replace(elementwise("elementwise.copy", lambda x: x, is_copy=True), sweep=sweeps.copies)
ADD = elementwise(
    "elementwise.add",
    lambda a, b: a + b,
    inputs=2,
    flops=1,
    expected_norm=lambda a, b: math.hypot(checks.norm(a), checks.norm(b)),
)
TRIAD = elementwise(
    "elementwise.triad",
    lambda a, b: a + 3 * b,
    inputs=2,
    flops=2,
    dense=True,
    full_cold=(4**9,),
    expected_norm=lambda a, b: math.hypot(checks.norm(a), 3 * checks.norm(b)),
)
GELU = elementwise(
    "elementwise.gelu",
    lambda x: 0.5 * x * (1 + np.tanh(GELU_SCALE * (x + GELU_CUBIC * x * x * x))),
    flops=8,
    transcendental=True,
    expected_norm=lambda x: checks.norm(x) / 2,
)
WORKLOADS = (COPY, ADD, TRIAD, GELU)


@COPY.on("numpy")
def _copy_numpy(backend: Backend, case: Case) -> SingleThreaded:
    return SingleThreaded(backend.copy_in)


@COPY.on("numba")
def _copy_numba(backend: Backend, case: Case) -> Operation | SingleThreaded:
    return streamed(case, "copy")


@COPY.on("torch")
def _copy_torch(backend: Backend, case: Case) -> Operation:
    return lambda x, out: out.copy_(x)


@COPY.on("cupy")
def _copy_cupy(backend: Backend, case: Case) -> Operation:
    def copy(x: Array, out: Array) -> Array:
        backend.xp.copyto(out, x)
        return out

    return copy


@COPY.on("jax")
def _copy_jax(backend: Backend, case: Case) -> Operation:
    from breakeven.backends.jax_backend import compiled

    return compiled(backend.xp.copy, inputs=1)


@ADD.on("numpy")
def _add_numpy(backend: Backend, case: Case) -> SingleThreaded:
    return SingleThreaded(np.add)


@ADD.on("numba")
def _add_numba(backend: Backend, case: Case) -> Operation | SingleThreaded:
    return streamed(case, "add")


@ADD.on("torch")
def _add_torch(backend: Backend, case: Case) -> Operation:
    add = backend.xp.add
    return lambda a, b, out: add(a, b, out=out)


@ADD.on("cupy")
def _add_cupy(backend: Backend, case: Case) -> Operation:
    return backend.xp.add


@ADD.on("jax")
def _add_jax(backend: Backend, case: Case) -> Operation:
    return jitted(case, backend.xp.add, inputs=2)


@TRIAD.on("numpy")
def _triad_numpy(backend: Backend, case: Case) -> SingleThreaded:
    three = case.dtype.numpy.type(3)
    return SingleThreaded(lambda a, b, out: np.add(a, np.multiply(b, three, out), out))


@TRIAD.on("numba")
def _triad_numba(backend: Backend, case: Case) -> Operation | SingleThreaded:
    return streamed(case, "triad")


@TRIAD.on("torch")
def _triad_torch(backend: Backend, case: Case) -> Operation:
    add = backend.xp.add
    return lambda a, b, out: add(a, b, alpha=3, out=out)


@TRIAD.on("cupy")
def _triad_cupy(backend: Backend, case: Case) -> Operation:
    return cupy_formula(backend, case, "triad", "ab", "a + W(3) * b")


TRIAD.on("cupy", impl="handwritten")(partial(cuda.elementwise, name="triad"))


@TRIAD.on("jax")
def _triad_jax(backend: Backend, case: Case) -> Operation:
    return jitted(case, TRIAD.reference, inputs=2)


@GELU.on("numpy")
def _gelu_numpy(backend: Backend, case: Case) -> SingleThreaded:
    def gelu(x: Array, out: Array) -> Array:
        np.multiply(x, x, out)
        out *= GELU_SCALE * GELU_CUBIC
        out += GELU_SCALE
        out *= x
        np.tanh(out, out)
        out += 1
        out *= x
        out *= 0.5
        return out

    return SingleThreaded(widened(backend, case, gelu))


@GELU.on("numba")
def _gelu_numba(backend: Backend, case: Case) -> Operation | SingleThreaded:
    from .cpu import gelu

    return gelu.operation(case)


@GELU.on("torch", impl="compiled")
def _gelu_torch_compiled(backend: Backend, case: Case) -> Operation:
    return torch_compiled(backend, partial(backend.xp.nn.functional.gelu, approximate="tanh"))


@GELU.on("torch")
def _gelu_torch(backend: Backend, case: Case) -> Operation:
    gelu = backend.xp.nn.functional.gelu
    return lambda x, out: gelu(x, approximate="tanh", out=out)


@GELU.on("cupy")
def _gelu_cupy(backend: Backend, case: Case) -> Operation:
    formula = f"W(0.5) * x * (W(1) + tanh(W({GELU_SCALE}) * (x + W({GELU_CUBIC}) * x * x * x)))"
    return cupy_formula(backend, case, "gelu", "x", formula)


@GELU.on("jax")
def _gelu_jax(backend: Backend, case: Case) -> Operation:
    from jax import nn

    return jitted(case, lambda x: nn.gelu(x, approximate=True))
