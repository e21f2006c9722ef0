"""These helpers turn a formula into an operation, in the way that each library needs."""

from collections.abc import Callable
from functools import partial
from typing import Any

from breakeven.backends.base import Backend
from breakeven.backends.jax_backend import compiled
from breakeven.core.arrays import Array, Operation
from breakeven.core.cases import Case
from breakeven.core.dtypes import BFLOAT16
from breakeven.core.errors import Unsupported, one_line
from breakeven.workloads import ANY_LIBRARY, ArrayWorkload, SingleThreaded


def widened(backend: Backend, case: Case, operation: Operation) -> Operation:
    """Make a numpy or cupy operation compute 16-bit arrays in float32, and round once at the end."""
    if not case.dtype.is_narrow:
        return operation
    xp = backend.xp

    def in_float32(*arrays: Array) -> Array:
        *inputs, out = arrays
        out[...] = operation(*(each.astype(xp.float32) for each in inputs), xp.empty(out.shape, xp.float32))
        return out

    return in_float32


def jitted(case: Case, function: Callable[..., Array], inputs: int = 1) -> Operation:
    """Compile a jax function that computes in the accumulator's precision, and rounds once at the end."""
    wide, narrow = case.dtype.accumulator.storage, case.dtype.storage
    return compiled(lambda *arrays: function(*(each.astype(wide) for each in arrays)).astype(narrow), inputs)


def cupy_formula(backend: Backend, case: Case, name: str, inputs: str, formula: str) -> Operation:
    """Return one CUDA kernel that evaluates a C++ formula for each element.

    Each letter of `inputs` names one input. In the formula, the inputs have the accumulator's type, W.
    """
    wide = "float" if case.dtype.accumulator.itemsize == 4 else "double"
    loads = "".join(f"const W {letter} = W(in_{letter}); " for letter in inputs)
    parameters = ", ".join(f"T in_{letter}" for letter in inputs)
    code = f"typedef {wide} W; {loads}result = T({formula})"
    return backend.xp.ElementwiseKernel(parameters, "T result", code, f"breakeven_{name}")


def torch_compiled(backend: Backend, function: Callable[..., Array]) -> Operation:
    """Compile a function with `torch.compile`, into one program that writes straight to the output."""
    import torch
    from torch._dynamo.exc import ShortenTraceback
    from torch._inductor import config

    if backend.dtype == BFLOAT16 and () < backend.capability() < (8, 0):
        raise Unsupported("torch.compile would run bfloat16 eagerly on this GPU")
    config.compile_threads = 1  # otherwise a pool of compilers would still be starting during the timing
    torch.compiler.reset()  # otherwise torch would stop compiling after eight shapes

    @torch.compile(fullgraph=True, dynamic=False)
    def program(*arrays: Array) -> None:
        arrays[-1].copy_(function(*arrays[:-1]))

    def operation(*arrays: Array) -> Array:
        try:
            program(*arrays)
        except ShortenTraceback as error:  # as when there is no C++ compiler, or no triton
            raise Unsupported(f"torch.compile does not work here: {one_line(error)}") from None
        return arrays[-1]

    return operation


def mlx_fused(formula: Callable[..., Array], backend: Backend, case: Case) -> Operation:
    """Compile an elementwise formula of `xp` and the inputs into one MLX kernel that computes in float32."""
    mx = backend.xp
    fused = mx.compile(lambda *x: formula(mx, *(each.astype(mx.float32) for each in x)).astype(x[0].dtype))
    return backend.as_operation(lambda xp, *inputs: fused(*inputs))


def streamed(backend: Backend, case: Case, kernel: str) -> Operation | SingleThreaded:
    """Set up the tuned numba kernel of this name in `cpu.streams`."""
    from .cpu import streams

    return streams.operation(kernel, case)


def single_threaded_on_numpy(backend: Backend, operation: Operation) -> Operation | SingleThreaded:
    """Mark array code that several libraries share as single-threaded when numpy runs it."""
    return SingleThreaded(operation) if backend.target.library == "numpy" else operation


def generic(workload: ArrayWorkload, formula: Callable[..., Array]) -> None:
    """Register a formula of `xp` and the inputs, for jax and for any library without tuned code.

    The formula may use only the Python array API standard. 16-bit inputs are widened to float32 for it.
    """

    def in_float32(xp: Any, *inputs: Array) -> Array:
        return xp.astype(formula(xp, *(xp.astype(each, xp.float32) for each in inputs)), inputs[0].dtype)

    @workload.implement("jax")
    def set_up_jax(backend: Backend, case: Case) -> Operation:
        return jitted(case, partial(formula, backend.xp), len(workload.inputs(case.shape)))

    @workload.implement(ANY_LIBRARY)
    def set_up(backend: Backend, case: Case) -> Operation:
        if case.dtype.result != case.dtype:
            raise Unsupported(f"the generic implementation does not compute in {case.dtype}")
        return backend.as_operation(in_float32 if case.dtype.is_narrow and not workload.is_copy else formula)
