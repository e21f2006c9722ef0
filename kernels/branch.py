"""Each element takes one of two equally long loops. The three workloads differ only in their conditions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from breakeven.backends.base import Backend
from breakeven.core.arrays import Array, HostArray, Operation
from breakeven.core.cases import Case
from breakeven.workloads import ArrayWorkload, SingleThreaded

from . import checks, cuda, recurrence
from .adapters import jitted, single_threaded_on_numpy
from .constants import WARP
from .recurrence import iterated

# A short loop exposes the cost of a mispredicted jump, and a long loop that of a divergent warp.
LOOP_STEPS = (2, 256)
# The three workloads share this table, so what is registered on UNIFORM serves them all.
IMPLEMENTATIONS: dict[tuple[str, str], Any] = {}


def _random_signs(run: int, count: int) -> HostArray:
    """Return `count` random signs, in runs of `run` equal values."""
    return np.repeat(checks.generator().choice([-1.0, 1.0], -(-count // run)), run)[:count]


def _reference(x: HostArray, conditions: HostArray, steps: int) -> HostArray:
    return np.where(conditions > 0, recurrence.closed_form(x, steps), recurrence.closed_form(x, steps, -1))


def _branch(name: str, conditions: Callable[[int], HostArray]) -> ArrayWorkload:
    return recurrence.workload(
        name,
        "NxSTEPS",
        lambda limits, dtype: [(2**23 if limits.accelerator_bytes else 2**18, steps) for steps in LOOP_STEPS],
        inputs=lambda shape: [shape[:1]] * 2,
        special_inputs=lambda case: {1: conditions(case.shape[0])},
        reference=_reference,
        implementations=IMPLEMENTATIONS,
    )


UNIFORM = _branch("branch.uniform", np.ones)
WORKLOADS = (
    UNIFORM,
    _branch("branch.warp", partial(_random_signs, WARP)),
    _branch("branch.random", partial(_random_signs, 1)),
)

UNIFORM.implement("cupy")(cuda.branch)


@UNIFORM.implement("numba")
def _numba(backend: Backend, case: Case) -> Operation:
    from .cpu import probes

    steps = case.shape[1]
    return partial(probes.branch, steps, *map(np.float32, recurrence.constants(steps)))


@UNIFORM.implement("numpy", "torch")
def _both_sides(backend: Backend, case: Case) -> Operation | SingleThreaded:
    """Compute both loops and then select a result, because array code has no jumps."""
    where, steps = backend.xp.where, case.shape[1]
    a, b = recurrence.constants(steps)

    def branch(x: Array, conditions: Array, out: Array) -> Array:
        return where(conditions > 0, iterated(x, steps, a, b), iterated(x, steps, -a, b))

    return single_threaded_on_numpy(backend, branch)


@UNIFORM.implement("jax")
def _jax(backend: Backend, case: Case) -> Operation:
    steps = case.shape[1]
    a, b = recurrence.constants(steps)
    # Select the factor and run one loop, as a machine without jumps would.
    return jitted(case, lambda x, signs: iterated(x, steps, backend.xp.where(signs > 0, a, -a), b), inputs=2)
