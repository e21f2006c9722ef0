"""C = A B, for an M×K matrix A and a K×N matrix B."""

import math

from breakeven.backends.base import Backend
from breakeven.cases import Case, Shape
from breakeven.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, TF32, DType
from breakeven.workloads import Operation, Part, Reach, Workload

from . import checks, sweeps
from .adapters import widened

# Past this much work, a second or so in FP64, whole rows and columns are checked instead.
MOST_CHECKED_FLOPS = 2**35


def _sweep(reach: Reach, dtype: DType) -> list[Shape]:
    large = [side for side in (4096, 8192) if 3 * side**2 * dtype.itemsize <= reach.accelerator_bytes // 8]
    if not reach.full and dtype != FLOAT32:
        # On a CPU without bfloat16 instructions, torch needs seconds for each call at 1024.
        return [(side,) * 3 for side in (64, 256, 512, *large)]
    sides = [16, 64, 128, 256, 512, 1024, 2048, *large]
    # Each size is the odd one out somewhere, so that the cost model can tell their effects apart.
    skinny: list[Shape] = [(24, 1500, 24), (16, 1024, 1024), (1000, 20, 1000), (4096, 256, 256)]
    if large:
        skinny += [(1, 4096, 4096), (64, 4096, 4096), (3000, 700, 5000), (4096, 4096, 64)]
    tall = sweeps.largest(reach, dtype, arrays=1) // 4096
    matrix_vector: list[Shape] = [(1024, 1024, 1), (tall, 4096, 1)]
    if reach.full:
        sides += [32, 96, 384, 768, 1536]
        skinny += [(8, 256, 256), (64, 4096, 4096), (16384, 64, 64), (256, 16384, 256)]
        matrix_vector += [(64, 64, 1), (256, 256, 1), (1, 4096, 4096)]
    return [*((side,) * 3 for side in sorted(sides)), *skinny, *matrix_vector]


def _series(shape: Shape) -> str:
    m, k, n = shape
    return "square" if m == k == n else "matrix-vector" if 1 in (m, n) else "skinny"


def _parts(shape: Shape) -> list[Part] | None:
    m, _, n = shape
    if 2 * math.prod(shape) <= MOST_CHECKED_FLOPS and m * n <= checks.MOST_CHECKED:
        return None
    rows = checks.sample_indices(m, checks.PIECES)
    columns = (slice(None), checks.sample_indices(n, checks.PIECES))
    return [Part(rows, (rows, ...)), Part(columns, (..., columns))]


GEMM = Workload(
    name="gemm",
    axes="MxKxN",
    inputs=lambda shape: [shape[:2], shape[1:]],
    output=lambda shape: (shape[0], shape[2]),
    flops=lambda shape: 2 * math.prod(shape),
    sweep=_sweep,
    reference=lambda a, b: a @ b,
    error_limit=lambda shape, dtype: checks.error_limit(dtype, terms=shape[1]),
    expected_norm=lambda a, b: checks.norm(a) * checks.norm(b) / math.sqrt(len(b)),
    parts=_parts,
    series=_series,
    dtypes=(FLOAT64, FLOAT32, TF32, BFLOAT16, FLOAT16),
    quick_dtypes=(FLOAT32, BFLOAT16),
    quick_cold=(512, 512, 512),
)


@GEMM.on("numpy")
def _numpy(backend: Backend, case: Case) -> Operation:
    # BLAS has no 16-bit GEMM, and numpy's own loop is hundreds of times slower than converting.
    return widened(backend, case, backend.xp.matmul)


@GEMM.on("torch")
def _torch(backend: Backend, case: Case) -> Operation:
    mm = backend.xp.mm
    return lambda a, b, out: mm(a, b, out=out)


@GEMM.on("cupy")
def _cupy(backend: Backend, case: Case) -> Operation:
    # For a single result cupy leaves cuBLAS out, and sums in the inputs' own type.
    return widened(backend, case, backend.xp.dot) if case.shape[::2] == (1, 1) else backend.xp.dot


@GEMM.on("jax")
def _jax(backend: Backend, case: Case) -> Operation:
    from jax import lax

    from breakeven.backends.jax_backend import compiled

    # Left to itself, jax multiplies float32 as TF32 on a GPU and as bfloat16 on a TPU.
    pinned = {TF32: lax.DotAlgorithmPreset.TF32_TF32_F32, BFLOAT16: lax.Precision.DEFAULT}
    precision = pinned.get(case.dtype, lax.Precision.HIGHEST)
    # 16-bit products are summed in float32 anyway. Asking for it would add a kernel to convert them back.
    return compiled(lambda a, b: backend.xp.matmul(a, b, precision=precision), inputs=2)
