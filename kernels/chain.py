"""The chain computes |ab + a| / 2 + b. Its five cheap operations cross memory five times unless fused."""

from functools import partial

from breakeven.backends.base import Backend
from breakeven.core.arrays import Array, Operation
from breakeven.core.cases import Case
from breakeven.core.dtypes import FLOAT32
from breakeven.workloads import SingleThreaded

from . import checks, cuda
from .adapters import jitted, single_threaded_on_numpy, streamed, torch_compiled
from .elementwise import elementwise


def _formula(a: Array, b: Array) -> Array:
    return abs(a * b + a) * 0.5 + b


CHAIN = elementwise(
    "chain",
    _formula,
    inputs=2,
    flops=4,
    expected_norm=lambda a, b: checks.norm(a) + checks.norm(b),
    dtypes=(FLOAT32,),
    in_suite=False,
)


@CHAIN.implement("numpy", "torch", "cupy", impl="unfused")
def _in_place(backend: Backend, case: Case) -> Operation | SingleThreaded:
    """Compute without temporaries, whose allocation would be mistaken for the cost of not fusing."""
    xp = backend.xp

    def chain(a: Array, b: Array, out: Array) -> Array:
        xp.add(xp.multiply(a, b, out=out), a, out=out)
        xp.multiply(xp.abs(out, out=out), 0.5, out=out)
        return xp.add(out, b, out=out)

    return single_threaded_on_numpy(backend, chain)


@CHAIN.implement("jax", impl="unfused")
def _jax_eager(backend: Backend, case: Case) -> Operation:
    return lambda a, b, out: _formula(backend.xp.asarray(a), b)


@CHAIN.implement("cupy", impl="compiled")
def _cupy_fused(backend: Backend, case: Case) -> Operation:
    xp = backend.xp

    def chain(a: Array, b: Array, out: Array) -> None:
        xp.add(xp.abs(a * b + a) * 0.5, b, out=out)

    fused = xp.fuse(chain)

    def operation(a: Array, b: Array, out: Array) -> Array:
        fused(a, b, out)
        return out

    return operation


CHAIN.implement("torch", impl="compiled")(lambda backend, case: torch_compiled(backend, _formula))
CHAIN.implement("jax", impl="compiled")(lambda backend, case: jitted(case, _formula, inputs=2))
CHAIN.implement("numba", impl="handwritten")(partial(streamed, kernel="chain"))
CHAIN.implement("cupy", impl="handwritten")(partial(cuda.elementwise, name="chain"))
CHAIN.alias("default", "numpy", "torch", "cupy", same_as="unfused")
CHAIN.alias("default", "jax", same_as="compiled")
CHAIN.alias("default", "numba", same_as="handwritten")
