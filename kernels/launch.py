"""The smallest possible operation, x + x on one element: what a target charges for doing anything."""

from dataclasses import replace

from breakeven.backends.base import Backend
from breakeven.core.arrays import Operation
from breakeven.core.cases import Case
from breakeven.workloads import SingleThreaded

from .adapters import jitted, streamed
from .elementwise import elementwise

LAUNCH = replace(
    elementwise("launch", lambda x: x + x, flops=1),
    axes="1",
    only_shape=(1,),
    sweep=lambda limits, dtype: [(1,)],
)


@LAUNCH.on("numpy", "cupy")
def _arrays(backend: Backend, case: Case) -> SingleThreaded:
    add = backend.xp.add
    return SingleThreaded(lambda x, out: add(x, x, out))


@LAUNCH.on("numba")
def _numba(backend: Backend, case: Case) -> Operation | SingleThreaded:
    return streamed(case, "double")


@LAUNCH.on("torch")
def _torch(backend: Backend, case: Case) -> Operation:
    add = backend.xp.add
    return lambda x, out: add(x, x, out=out)


@LAUNCH.on("jax")
def _jax(backend: Backend, case: Case) -> Operation:
    return jitted(case, LAUNCH.reference)
