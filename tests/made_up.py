"""Rows of machines that do not exist, with every kind of row that a report draws."""

import math
import random

from breakeven import workloads
from breakeven.core.cases import parse_shape
from breakeven.core.dtypes import parse_dtype
from breakeven.results.merge import with_passes
from breakeven.results.row import Row

# launch, FLOP/s, bytes/s, link bytes/s
CPU = {"numpy:cpu": (1e-6, 2e11, 1e10, None), "torch:cpu": (5e-6, 1.5e11, 3e10, None)}
GPU = {"torch:cuda:0": (1e-5, 2e13, 1e12, 1e10), "cupy:cuda:0": (2e-5, 2e13, 1e12, 8e9)}
TPU = {"jax:tpu:0": (1e-4, 5e13, 1e12, 5e9)}
VECTORS = [str(16**power) for power in range(2, 7)]
CASES = [
    *(
        ("gemm", f"{n}x{n}x{n}", dtype)
        for n in (16, 64, 256, 1024, 4096)
        for dtype in ("float32", "bfloat16")
    ),
    *(
        (name, n, "float32")
        for name in ("elementwise.triad", "transfer.h2d", "transfer.d2h")
        for n in VECTORS
    ),
]


def _times(name, shape, dtype, launch, flops, memory, link):
    workload, sizes, itemsize = workloads.installed()[name], parse_shape(shape), parse_dtype(dtype).itemsize
    moved = workload.elements_moved(sizes) * itemsize
    if name.startswith("transfer"):
        return {("resident", 1): launch + moved / link} if link else {}
    kernel = max(workload.flops(sizes) / flops * itemsize / 4, moved / memory)
    times = {("resident", 1): launch + kernel, ("request", 1): 1.05 * (launch + kernel)}
    if link:
        times["kernel", 1], times["request", 1] = kernel + 1e-6, 4 * launch + kernel + moved / link
        times["resident", 32] = launch + kernel + 31 * max(kernel, launch / 4)
    return times


def machine(name, targets, seed=0):
    generator = random.Random(seed)
    return [
        with_passes(
            Row(name, *case, target, target, repeat=repeat, scope=scope, source="estimated"),
            [seconds * math.exp(generator.gauss(0, 0.04)) for _ in range(5)],
        )._replace(error=parse_dtype(case[2]).roundoff, device_name="made up")
        for case in CASES
        for target, figures in targets.items()
        for (scope, repeat), seconds in _times(*case, *figures).items()
    ]
