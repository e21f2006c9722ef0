"""A sequence is STEPS multiplications and STEPS additions on a short vector. Each can be its own launch."""

from functools import partial

import numpy as np

from breakeven.backends.base import Backend
from breakeven.backends.cuda import CudaBackend
from breakeven.core.arrays import Array, Operation
from breakeven.core.cases import Case
from breakeven.workloads import SingleThreaded

from . import recurrence
from .adapters import jitted, single_threaded_on_numpy, torch_compiled

SEQUENCE = recurrence.workload(
    "sequence", "NxSTEPS", lambda limits, dtype: [(1024, 50)], scopes=("resident", "request")
)


def _formula(case: Case) -> Operation:
    steps = case.shape[1]
    a, b = recurrence.constants(steps)
    return lambda x: recurrence.iterated(x, steps, a, b)


def _in_place(backend: Backend, case: Case) -> Operation:
    multiply, add, steps = backend.xp.multiply, backend.xp.add, range(case.shape[1])
    a, b = recurrence.constants(len(steps))

    def sequence(x: Array, out: Array) -> Array:
        for _ in steps:
            x = add(multiply(x, a, out=out), b, out=out)
        return out

    return sequence


@SEQUENCE.implement("numpy", "torch", "cupy")
def _eager(backend: Backend, case: Case) -> Operation | SingleThreaded:
    return single_threaded_on_numpy(backend, _in_place(backend, case))


@SEQUENCE.implement("jax")
def _jax_eager(backend: Backend, case: Case) -> Operation:
    formula = _formula(case)
    return lambda x, out: formula(backend.xp.asarray(x))


@SEQUENCE.implement("torch:cuda", "cupy", impl="graph")
def _graph(backend: CudaBackend, case: Case) -> Operation:
    """Replay one CUDA graph. Its addresses are fixed, so the data is copied in and out, as in real use."""
    sequence, buffer = _in_place(backend, case), backend.poison(backend.empty(case.shape[:1]))
    replay = backend.captured(lambda: sequence(buffer, buffer))

    def replayed(x: Array, out: Array) -> Array:
        buffer[...] = x
        replay()
        out[...] = buffer
        return out

    return replayed


@SEQUENCE.implement("numba", impl="compiled")
def _numba(backend: Backend, case: Case) -> SingleThreaded:
    from .cpu import probes

    steps = case.shape[1]
    return SingleThreaded(partial(probes.sequence, steps, *map(np.float32, recurrence.constants(steps))))


SEQUENCE.implement("torch", impl="compiled")(lambda backend, case: torch_compiled(backend, _formula(case)))
SEQUENCE.implement("jax", impl="compiled")(lambda backend, case: jitted(case, _formula(case)))
