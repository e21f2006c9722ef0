"""The built-in workloads. Importing them loads no library but numpy."""

from . import elementwise, gemm, launch, reduction, transfer

WORKLOADS = (gemm.GEMM, *elementwise.WORKLOADS, *reduction.WORKLOADS, *transfer.WORKLOADS, launch.LAUNCH)
