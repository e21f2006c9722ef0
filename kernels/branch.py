"""One of two equally long loops for each element. The workloads differ only in their conditions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from breakeven.backends.base import Backend
from breakeven.core.arrays import Array, HostArray, Operation
from breakeven.core.cases import Case
from breakeven.workloads import ArrayWorkload, SingleThreaded

from . import checks, cuda, recurrence
from .adapters import jitted, with_threads
from .constants import WARP

# A mispredicted jump shows beside little work, and a divided warp beside much.
SHORT, LONG = 2, 256
IMPLEMENTATIONS: dict[tuple[str, str], Any] = {}


def _in_runs(run: int, count: int) -> HostArray:
    return np.repeat(checks.generator().choice([-1.0, 1.0], -(-count // run)), run)[:count]


def _reference(x: HostArray, conditions: HostArray, steps: int) -> HostArray:
    return np.where(conditions > 0, recurrence.closed_form(x, steps), recurrence.closed_form(x, steps, -1))


def _branch(name: str, conditions: Callable[[int], HostArray]) -> ArrayWorkload:
    return recurrence.workload(
        name,
        "NxSTEPS",
        lambda limits, dtype: [(2**23 if limits.accelerator_bytes else 2**18, x) for x in (SHORT, LONG)],
        inputs=lambda shape: [shape[:1]] * 2,
        special_inputs=lambda case: {1: conditions(case.shape[0])},
        reference=_reference,
        implementations=IMPLEMENTATIONS,
    )


UNIFORM = _branch("branch.uniform", np.ones)
WORKLOADS = (
    UNIFORM,
    _branch("branch.warp", partial(_in_runs, WARP)),
    _branch("branch.random", partial(_in_runs, 1)),
)

UNIFORM.implement("cupy")(cuda.branch)


@UNIFORM.implement("numba")
def _numba(backend: Backend, case: Case) -> Operation:
    from .cpu import probes

    steps = case.shape[1]
    return partial(probes.branch, steps, *map(np.float32, recurrence.constants(steps)))


@UNIFORM.implement("numpy", "torch")
def _both_sides(backend: Backend, case: Case) -> Operation | SingleThreaded:
    """Array code has no jumps: it computes both loops, and then chooses."""
    where, steps = backend.xp.where, case.shape[1]
    a, b = recurrence.constants(steps)

    def branch(x: Array, conditions: Array, out: Array) -> Array:
        return where(
            conditions > 0, recurrence.iterated(x, steps, a, b), recurrence.iterated(x, steps, -a, b)
        )

    return with_threads(backend, branch)


@UNIFORM.implement("jax")
def _jax(backend: Backend, case: Case) -> Operation:
    steps = case.shape[1]
    a, b = recurrence.constants(steps)
    # Choosing the factor is what a machine without jumps would do.
    return jitted(
        case, lambda x, signs: recurrence.iterated(x, steps, backend.xp.where(signs > 0, a, -a), b), 2
    )
