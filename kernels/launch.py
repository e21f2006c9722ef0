"""A launch computes x + x on one element, which measures a target's fixed cost for any operation."""

from dataclasses import replace
from functools import partial

from breakeven.backends.base import Backend
from breakeven.core.arrays import Operation
from breakeven.core.cases import Case
from breakeven.workloads import SingleThreaded

from .adapters import generic, streamed
from .elementwise import elementwise

LAUNCH = replace(
    elementwise("launch", lambda x: x + x, flops=1),
    axes="1",
    only_shape=(1,),
    sweep=lambda limits, dtype: [(1,)],
)
generic(LAUNCH, lambda xp, x: x + x)
LAUNCH.implement("numba")(partial(streamed, kernel="double"))


@LAUNCH.implement("numpy", "cupy")
def _arrays(backend: Backend, case: Case) -> SingleThreaded:
    add = backend.xp.add
    return SingleThreaded(lambda x, out: add(x, x, out))


@LAUNCH.implement("torch")
def _torch(backend: Backend, case: Case) -> Operation:
    add = backend.xp.add
    return lambda x, out: add(x, x, out=out)
