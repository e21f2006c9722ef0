"""Turns a formula into an operation, in the way that each library needs."""

from collections.abc import Callable

from breakeven.backends.base import Backend
from breakeven.cases import Case
from breakeven.workloads import Array, Operation, SingleThreaded


def widened(backend: Backend, case: Case, operation: Operation) -> Operation:
    """For numpy and cupy: work on 16-bit arrays in float32, and round once at the end."""
    if not case.dtype.is_narrow:
        return operation
    xp = backend.xp

    def in_float32(*arrays: Array) -> Array:
        *inputs, out = arrays
        out[...] = operation(*(each.astype(xp.float32) for each in inputs), xp.empty(out.shape, xp.float32))
        return out

    return in_float32


def jitted(case: Case, function: Callable[..., Array], inputs: int = 1) -> Operation:
    """For jax: work in the accumulator's precision, and round once at the end."""
    from breakeven.backends.jax_backend import compiled

    wide, narrow = case.dtype.accumulator.storage, case.dtype.storage
    return compiled(lambda *arrays: function(*(each.astype(wide) for each in arrays)).astype(narrow), inputs)


def cupy_formula(backend: Backend, case: Case, name: str, inputs: str, formula: str) -> Operation:
    """One CUDA kernel for a C++ formula of the one-letter `inputs`, which have the accumulator's type W."""
    wide = "float" if case.dtype.accumulator.itemsize == 4 else "double"
    loads = "".join(f"const W {letter} = W(in_{letter}); " for letter in inputs)
    parameters = ", ".join(f"T in_{letter}" for letter in inputs)
    code = f"typedef {wide} W; {loads}result = T({formula})"
    return backend.xp.ElementwiseKernel(parameters, "T result", code, f"breakeven_{name}")


def streamed(case: Case, kernel: str) -> Operation | SingleThreaded:
    """For numba: one of the tuned kernels."""
    from .cpu import streams

    return streams.operation(kernel, case)
