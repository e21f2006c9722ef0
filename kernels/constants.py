"""Numbers that a workload's reference and its kernels must agree on."""

import math

GELU_SCALE = math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715
LAYERNORM_EPSILON = 1e-5
# The elements from one node of a chase to the next: a cache line of int32.
NODE_ELEMENTS = 16
WARP = 32
