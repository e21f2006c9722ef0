"""The built-in workloads. Importing them loads no library but numpy."""

from . import (
    attention,
    branch,
    chain,
    chase,
    elementwise,
    gather,
    gemm,
    launch,
    peak,
    pipeline,
    readback,
    reduction,
    rows,
    sequence,
    sparse,
    transfer,
)

WORKLOADS = (
    gemm.GEMM,
    *elementwise.WORKLOADS,
    *reduction.WORKLOADS,
    *rows.WORKLOADS,
    *transfer.WORKLOADS,
    launch.LAUNCH,
    *peak.WORKLOADS,
    sparse.SPARSE,
    chain.CHAIN,
    attention.ATTENTION,
    *gather.WORKLOADS,
    *branch.WORKLOADS,
    chase.CHASE,
    sequence.SEQUENCE,
    *pipeline.WORKLOADS,
    *readback.WORKLOADS,
)
