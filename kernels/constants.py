"""A workload's reference and its kernels must agree on these numbers."""

import math

GELU_SCALE = math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715
LAYERNORM_EPSILON = 1e-5
# The nodes of a pointer chase are this many elements apart, which is one cache line of int32.
NODE_ELEMENTS = 16
WARP = 32
# Indices are int32, so the sweeps of the workloads that use them end here.
MAX_INDEXED = 2**30
