"""These workloads measure the two roofs: arithmetic without memory traffic, and reads without arithmetic."""

import math
from functools import partial

import numpy as np

from breakeven.backends.base import Backend
from breakeven.backends.jax_backend import compiled
from breakeven.core.arrays import Array, HostArray, Operation, empty_at
from breakeven.core.cases import Case, Shape
from breakeven.core.dtypes import FLOAT32, FLOAT64, DType
from breakeven.core.host import CACHE_MULTIPLE
from breakeven.workloads import Arranged, ArrayWorkload, SweepLimits

from . import checks, cuda, recurrence, sweeps

STEPS = 4096
# CPU_LANES divides evenly among the vectors and the threads of most CPUs.
CPU_LANES, ACCELERATOR_LANES = 3 * 2**16, 2**22
# One call reads this many elements, which makes the cost of its launch negligible.
CPU_READS, ACCELERATOR_READS = 2**26, 2**30
JAX_UNROLL = 32


def _read_sweep(limits: SweepLimits, dtype: DType) -> list[Shape]:
    top = sweeps.largest(limits, dtype, arrays=1)
    first, reads = (16, ACCELERATOR_READS) if limits.accelerator_bytes else (12, CPU_READS)
    counts = sorted({top, *(2**power for power in range(first, top.bit_length()))})
    # An array past the cache is read once, because threads in different passes would share what they load.
    past_cache = CACHE_MULTIPLE * limits.cache_bytes // dtype.itemsize
    return [(count, max(1, reads // count) if count < past_cache else 1) for count in counts]


FMA = recurrence.workload(
    "peak.fma",
    "LANESxSTEPS",
    lambda limits, dtype: [(ACCELERATOR_LANES if limits.accelerator_bytes else CPU_LANES, STEPS)],
    dtypes=(FLOAT32, FLOAT64),
)
READ = ArrayWorkload(
    name="peak.read",
    axes="NxPASSES",
    inputs=lambda shape: [shape[:1]],
    output=lambda shape: (),
    flops=math.prod,
    traffic=math.prod,
    sweep=_read_sweep,
    reference=lambda x, passes: passes * x.sum(),
    keywords=lambda shape: {"passes": shape[1]},
    # The same values are added again and again, so their rounding errors cancel less than in a plain sum.
    error_limit=lambda shape, dtype: checks.error_limit(dtype, terms=2**20),
    expected_norm=lambda x, passes: passes * checks.norm(x),
    dtypes=(FLOAT32,),
    scopes=("kernel", "resident"),
    in_suite=False,
)
WORKLOADS = (FMA, READ)

FMA.implement("cupy")(cuda.fma)
READ.implement("cupy")(partial(cuda.read, name="read_nearest"))
READ.implement("cupy", impl="l2")(partial(cuda.read, name="read_l2"))


@FMA.implement("numba")
def _fma_numba(backend: Backend, case: Case) -> Operation:
    from .cpu import common, probes

    steps = case.shape[1]
    return partial(probes.fma, common.has_feature("avx512f"), steps, *recurrence.constants(steps))


# A GPU is left out, because there each iteration would be a launch and a trip through memory.
@FMA.implement("jax:cpu", "jax:tpu")
def _fma_jax(backend: Backend, case: Case) -> Operation:
    from jax import lax

    steps = case.shape[1]
    a, b = recurrence.constants(steps)
    return compiled(lambda x: lax.fori_loop(0, steps, lambda _, x: x * a + b, x, unroll=JAX_UNROLL), 1)


@READ.implement("numba")
def _read_numba(backend: Backend, case: Case) -> Arranged:
    from .cpu import probes

    threads, passes = backend.threads(), case.shape[1]

    def aligned(x: HostArray) -> list[HostArray]:
        """Copy x to the start of a cache line, because a load that spans two lines costs as much as two."""
        copy = empty_at(0, x.size, x.dtype)
        np.copyto(copy, x)
        return [copy]

    def read(x: Array, out: Array) -> Array:
        out[()] = probes.read(threads, passes, x)
        return out

    return Arranged(read, aligned)
