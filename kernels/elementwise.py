"""These workloads compute each output element from the same element of each input.

Bytes are counted as in the STREAM benchmark.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from breakeven.backends.base import Backend
from breakeven.backends.jax_backend import compiled
from breakeven.core.arrays import Array, Operation
from breakeven.core.cases import Case
from breakeven.workloads import ArrayWorkload, SingleThreaded

from . import checks, cuda, sweeps
from .adapters import cupy_formula, generic, jitted, mlx_fused, streamed, torch_compiled, widened
from .constants import GELU_CUBIC, GELU_SCALE


def elementwise(
    name: str,
    reference: Callable[..., Any],
    inputs: int = 1,
    flops: int = 0,
    transcendental: bool = False,
    dense: bool = False,
    **details: Any,
) -> ArrayWorkload:
    """Return a workload on vectors. `flops` is per element, and `dense` asks for more sizes in the sweep."""
    return ArrayWorkload(
        name=name,
        axes="N",
        inputs=lambda shape: [shape] * inputs,
        output=lambda shape: shape,
        flops=lambda shape: flops * shape[0],
        sweep=lambda limits, dtype: sweeps.vectors(limits, dtype, inputs + 1, dense, fills=dense),
        reference=reference,
        error_limit=lambda shape, dtype: checks.error_limit(dtype, transcendental=transcendental),
        parts=lambda shape: checks.leading_parts(shape, inputs),
        **details,
    )


def _gelu(xp: Any, x: Array) -> Array:
    return 0.5 * x * (1 + xp.tanh(GELU_SCALE * (x + GELU_CUBIC * x * x * x)))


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
    partial(_gelu, np),
    flops=8,
    transcendental=True,
    expected_norm=lambda x: checks.norm(x) / 2,
)
WORKLOADS = (COPY, ADD, TRIAD, GELU)

generic(COPY, lambda xp, x: xp.asarray(x, copy=True))
generic(ADD, lambda xp, a, b: a + b)
generic(TRIAD, lambda xp, a, b: a + 3 * b)
generic(GELU, _gelu)

COPY.implement("numpy")(lambda backend, case: SingleThreaded(backend.copy_in))
COPY.implement("numba")(partial(streamed, kernel="copy"))
COPY.implement("torch")(lambda backend, case: lambda x, out: out.copy_(x))
COPY.implement("jax")(lambda backend, case: compiled(backend.xp.copy, inputs=1))
# Several of MLX's ways to copy only share the original's memory.
COPY.implement("mlx")(lambda backend, case: backend.as_operation(lambda xp, x: x * 1))
ADD.implement("mlx")(lambda backend, case: backend.as_operation(lambda xp, a, b: a + b))
# On a CPU, MLX would need a C++ compiler to fuse these.
TRIAD.implement("mlx:metal")(partial(mlx_fused, lambda xp, a, b: a + 3 * b))
GELU.implement("mlx:metal")(partial(mlx_fused, _gelu))
ADD.implement("numpy")(lambda backend, case: SingleThreaded(np.add))
ADD.implement("numba")(partial(streamed, kernel="add"))
ADD.implement("cupy")(lambda backend, case: backend.xp.add)
TRIAD.implement("numba")(partial(streamed, kernel="triad"))
TRIAD.implement("cupy")(lambda backend, case: cupy_formula(backend, case, "triad", "ab", "a + W(3) * b"))
TRIAD.implement("cupy", impl="handwritten")(partial(cuda.elementwise, name="triad"))


@COPY.implement("cupy")
def _copy_cupy(backend: Backend, case: Case) -> Operation:
    def copy(x: Array, out: Array) -> Array:
        backend.xp.copyto(out, x)
        return out

    return copy


@ADD.implement("torch")
def _add_torch(backend: Backend, case: Case) -> Operation:
    add = backend.xp.add
    return lambda a, b, out: add(a, b, out=out)


@TRIAD.implement("numpy")
def _triad_numpy(backend: Backend, case: Case) -> SingleThreaded:
    three = case.dtype.numpy.type(3)
    return SingleThreaded(lambda a, b, out: np.add(a, np.multiply(b, three, out), out))


@TRIAD.implement("torch")
def _triad_torch(backend: Backend, case: Case) -> Operation:
    add = backend.xp.add
    return lambda a, b, out: add(a, b, alpha=3, out=out)


@GELU.implement("numpy")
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


@GELU.implement("numba")
def _gelu_numba(backend: Backend, case: Case) -> Operation | SingleThreaded:
    from .cpu import gelu

    return gelu.operation(case)


@GELU.implement("torch", impl="compiled")
def _gelu_torch_compiled(backend: Backend, case: Case) -> Operation:
    return torch_compiled(backend, partial(backend.xp.nn.functional.gelu, approximate="tanh"))


@GELU.implement("torch")
def _gelu_torch(backend: Backend, case: Case) -> Operation:
    gelu = backend.xp.nn.functional.gelu
    return lambda x, out: gelu(x, approximate="tanh", out=out)


@GELU.implement("cupy")
def _gelu_cupy(backend: Backend, case: Case) -> Operation:
    formula = f"W(0.5) * x * (W(1) + tanh(W({GELU_SCALE}) * (x + W({GELU_CUBIC}) * x * x * x)))"
    return cupy_formula(backend, case, "gelu", "x", formula)


@GELU.implement("jax")
def _gelu_jax(backend: Backend, case: Case) -> Operation:
    from jax import nn

    return jitted(case, lambda x: nn.gelu(x, approximate=True))
