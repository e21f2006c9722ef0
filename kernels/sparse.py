"""This GEMM has 2:4 sparse weights: of every four elements of B along K, the two smallest are zero."""

import math
from dataclasses import replace

import numpy as np

from breakeven.backends.base import Backend
from breakeven.core.arrays import Array, HostArray
from breakeven.core.cases import Case
from breakeven.core.dtypes import BFLOAT16, FLOAT16, FLOAT32
from breakeven.core.errors import Unsupported
from breakeven.workloads import Arranged

from . import checks
from .gemm import GEMM


def _pruned_weights(case: Case) -> dict[int, HostArray]:
    _, k, n = case.shape
    groups = checks.generator().standard_normal((-(-k // 4), 4, n))
    np.put_along_axis(groups, np.argpartition(abs(groups), 2, axis=1)[:, :2], 0, axis=1)
    return {1: groups.reshape(-1, n)[:k]}


SPARSE = replace(
    GEMM,
    name="sparse",
    flops=math.prod,  # a product with a zero is no work
    special_inputs=_pruned_weights,
    sweep=lambda limits, dtype: [(4096 if limits.accelerator_bytes else 256,) * 3],
    dtypes=(BFLOAT16, FLOAT16, FLOAT32),
    quick_dtypes=(BFLOAT16,),
    typical_shape=None,
    draws_most_power=False,
    in_suite=False,
    implementations={key: each for key, each in GEMM.implementations.items() if key[1] == "default"},
)


@SPARSE.implement("torch:cuda", impl="compressed")
def _torch(backend: Backend, case: Case) -> Arranged:
    torch, (_, k, n) = backend.xp, case.shape
    if not case.dtype.is_narrow or k % 64 or n % 64:
        raise Unsupported("sparse tensor cores need a 16-bit dtype, and K and N divisible by 64")
    if backend.capability() < (8, 0):
        raise Unsupported("sparse tensor cores need compute capability 8.0 or later")
    if not torch.backends.cusparselt.is_available():
        raise Unsupported("this torch was built without cuSPARSELt")

    def compress(a: Array, b: Array) -> tuple[Array, Array]:
        return a, torch.sparse.to_sparse_semi_structured(b.t().contiguous())

    return Arranged(lambda a, weights, out: torch.nn.functional.linear(a, weights), compress)
