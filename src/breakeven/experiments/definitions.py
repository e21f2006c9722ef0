"""This module defines every experiment: its question, and the workloads and shapes that it measures."""

import itertools
from collections.abc import Iterable

from breakeven.core.cases import Shape
from breakeven.core.dtypes import BFLOAT16, DTYPES, FLOAT16, FLOAT32, FLOAT64, DType
from breakeven.core.errors import unknown
from breakeven.core.host import CACHE_MULTIPLE
from breakeven.experiments.design import Arm, Experiment, all_shapes, fixed, largest, on_accelerators, on_cpus
from breakeven.workloads import find
from breakeven.workloads.array import ArrayWorkload
from breakeven.workloads.spec import SweepLimits

FAMILY = "experiment"
FUSIONS = ("unfused", "compiled", "handwritten")
FUSED_WORKLOADS = ("chain", "reduction.softmax", "reduction.layernorm")
GEMM_KERNELS = ("naive", "tiled", "default")
# These are added to a tile's edge. Both 1 and 8 go past the edge, but 8 keeps the matrix rows aligned.
TILE_OFFSETS = (-1, 0, 1, 8)
BATCHES = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512)
PIPELINES = ("default", "pinned", "prefetch", "overlap")
READBACKS = ("readback.sum", "readback.argmax", "readback.topk")
# The host's clock is enough where the host's overhead is the subject, or a launch is negligible.
HOST_CLOCK = ("resident",)


def _saturating(gemm: ArrayWorkload, limits: SweepLimits, dtype: DType) -> list[Shape]:
    """Return a square GEMM that reaches the peak rate, or a small one if the CPU emulates the dtype."""
    if limits.accelerator_bytes:
        return [(8192 if limits.accelerator_bytes >= 2**33 else 2048,) * 3]
    is_native = dtype in (FLOAT32, FLOAT64) or dtype.name in limits.native
    return [(2048 if is_native else 256,) * 3]


def _for_every_precision(gemm: ArrayWorkload, limits: SweepLimits, dtype: DType) -> list[Shape]:
    """Return the same shape for all dtypes. On a CPU it is small enough for the slowest dtype to finish."""
    return [(4096 if limits.accelerator_bytes else 512,) * 3]


def _around_tile_edges(gemm: ArrayWorkload, limits: SweepLimits, dtype: DType) -> list[Shape]:
    """Return square GEMMs whose sides are just below, at and just above each tile edge."""
    if dtype != FLOAT32 and not (limits.accelerator_bytes or dtype.name in limits.native):
        return []
    edges = (128, 256, 1024, 4096) if limits.accelerator_bytes else (128, 256, 512)
    return [(edge + offset,) * 3 for edge in edges for offset in TILE_OFFSETS]


def _decoding(gemm: ArrayWorkload, limits: SweepLimits, dtype: DType) -> list[Shape]:
    """Return one GEMM for each batch size, all with a weight matrix that is far larger than the cache."""
    if dtype != FLOAT32 and not limits.accelerator_bytes:
        return []
    sides = itertools.count(1024, 1024)
    side = next(side for side in sides if side**2 * dtype.itemsize >= CACHE_MULTIPLE * limits.cache_bytes)
    return [(batch, side, side) for batch in BATCHES]


def _growing_lane_counts(fma: ArrayWorkload, limits: SweepLimits, dtype: DType) -> list[Shape]:
    steps = fma.sweep(limits, dtype)[0][1]
    return [(2**power, steps) for power in range(7, 23)]


def _one_batch(transfer: ArrayWorkload, limits: SweepLimits, dtype: DType) -> list[Shape]:
    """Return the size of the transfer that moves one batch of the training pipeline."""
    return [(rows * width,) for _, rows, width in find("pipeline.whole").sweep(limits, dtype)]


EXPERIMENTS = (
    Experiment(
        "roofline",
        "How far from the limit is this?",
        "a large GEMM or peak.fma, and a stream of four times device_cache_bytes",
        (
            Arm("peak.fma", dtypes=(FLOAT32, FLOAT64)),
            Arm("peak.read", impls=("default", "l2")),
            Arm("gemm", _saturating, DTYPES),
            Arm("elementwise.triad", largest, impls=("default", "handwritten")),
            Arm("reduction.sum", largest, impls=("default", "handwritten")),
        ),
    ),
    Experiment(
        "precision",
        "Does lower precision pay?",
        "one GEMM in float32 and in a lower precision, with their errors",
        (
            Arm("gemm", _for_every_precision, DTYPES),
            Arm("sparse", on_accelerators(all_shapes), (BFLOAT16, FLOAT16), ("default", "compressed")),
        ),
    ),
    Experiment(
        "tiles",
        "Does the shape suit the matrix unit?",
        "square GEMMs at a multiple of 64 and at one more",
        (
            Arm("gemm", _around_tile_edges, (FLOAT32, BFLOAT16)),
            Arm("gemm", on_accelerators(fixed((2048, 2048, 2048))), impls=GEMM_KERNELS),
        ),
    ),
    Experiment(
        "fusion",
        "Does fusion pay?",
        "unfused rows, and compiled or handwritten ones of the same case",
        tuple(Arm(name, largest, impls=FUSIONS, scopes=HOST_CLOCK) for name in FUSED_WORKLOADS),
    ),
    Experiment(
        "attention",
        "Does fused attention pay?",
        "unfused and fused rows of the same case",
        (
            Arm("attention", impls=("unfused", "fused"), scopes=HOST_CLOCK),
            Arm("attention", on_accelerators(all_shapes), (BFLOAT16,), ("unfused", "fused"), HOST_CLOCK),
        ),
    ),
    Experiment(
        "decoding",
        "Why is decoding slow?",
        "four batches, from 1, through weights of four times device_cache_bytes",
        (Arm("gemm", _decoding, (FLOAT32, BFLOAT16)),),
    ),
    Experiment(
        "access",
        "Does the access pattern matter?",
        "a stride of 1, and another stride or a random gather",
        (Arm("gather.strided"), Arm("gather.random")),
    ),
    Experiment(
        "branches",
        "Do branches matter?",
        "uniform conditions, and others at the same shape",
        tuple(Arm(f"branch.{pattern}") for pattern in ("uniform", "warp", "random")),
    ),
    Experiment(
        "latency",
        "Can more lanes help a dependent chain?",
        "one chain, in a table that fits a cache or is four times the last",
        (Arm("chase", scopes=HOST_CLOCK),),
    ),
    Experiment(
        "scaling",
        "Is the device full? Would more cores do?",
        "two thread counts on a CPU, or three lane counts of peak.fma",
        (
            Arm("peak.fma", on_accelerators(_growing_lane_counts), scopes=("kernel",)),
            Arm("peak.fma", on_cpus(all_shapes), by_cores=True),
            Arm("gemm", on_cpus(fixed((1024, 1024, 1024))), by_cores=True),
            Arm("elementwise.triad", on_cpus(largest), by_cores=True),
        ),
    ),
    Experiment(
        "launches",
        "Do launches dominate?",
        "eager rows, and a graph or a compiled program",
        (Arm("sequence", impls=("default", "graph", "compiled"), scopes=HOST_CLOCK),),
    ),
    Experiment(
        "starvation",
        "Is the device starved?",
        "the serial pipeline and each of its stages, on one target",
        (
            Arm("pipeline.whole", impls=PIPELINES, scopes=HOST_CLOCK),
            Arm("pipeline.preprocess", scopes=HOST_CLOCK),
            Arm("pipeline.step", scopes=HOST_CLOCK),
            Arm("transfer.h2d", on_accelerators(_one_batch), scopes=HOST_CLOCK),
            Arm("transfer.d2h", on_accelerators(_one_batch), scopes=HOST_CLOCK),
        ),
    ),
    Experiment(
        "readback",
        "Reduce here or there?",
        "both implementations, on a library other than numpy",
        tuple(Arm(name, impls=("default", "download"), scopes=HOST_CLOCK) for name in READBACKS),
    ),
)


def is_experiment(name: str) -> bool:
    return name.lower().partition(".")[0] == FAMILY


def select_experiments(names: Iterable[str]) -> tuple[Experiment, ...]:
    """Return the experiments with these names. The name "experiment" selects all of them."""
    wanted = {name.lower(): name for name in names}
    valid = [FAMILY, *(each.name for each in EXPERIMENTS)]
    for name in wanted.keys() - set(valid):
        raise unknown("experiment", wanted[name], valid)
    return tuple(each for each in EXPERIMENTS if wanted.keys() & {FAMILY, each.name})
