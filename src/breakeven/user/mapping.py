"""Which of our workloads does the work of each of torch's operations."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from breakeven.user.trace import WorkloadCall, product, streaming, unfused_attention

Tensors: TypeAlias = Sequence[Any]
Rule: TypeAlias = Callable[[Tensors, Any], tuple[WorkloadCall, ...]]  # of the inputs, and the first output

TRANSCENDENTAL = "cos elu erf exp expm1 gelu log log1p mish sigmoid silu sin softplus tanh"
REDUCING = "all amax amin any argmax argmin linalg_vector_norm max mean min norm prod sum"
COPYING = """_to_copy arange cat clone constant_pad_nd copy fill flip full full_like masked_fill new_full
    new_ones new_zeros ones ones_like repeat roll scalar_tensor stack tril triu where zero zeros zeros_like"""
SCALING = "native_batch_norm _native_batch_norm_legit_no_training"
GATHERING = "embedding gather index index_select"
MOVING_NOTHING = """_unsafe_view empty empty_like empty_strided lift_fresh new_empty squeeze_ t_ transpose_
    unsafe_split unsqueeze_"""


def distinct(tensor: Any) -> int:
    """The elements in memory: a broadcast axis has one."""
    return math.prod(size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride)


def traffic(inputs: Tensors, output: Any) -> tuple[WorkloadCall, ...]:
    return (streaming(sum(map(distinct, inputs)) + output.numel()),)


def _product(inputs: Tensors, output: Any) -> tuple[WorkloadCall, ...]:
    """The factors come last."""
    a, b = inputs[-2:]
    batch, m, n = math.prod(a.shape[:-2]), math.prod(a.shape[-2:-1]), b.shape[-1] if b.ndim > 1 else 1
    return (product(batch, m, a.shape[-1], n),)


def _convolution(inputs: Tensors, output: Any, is_transposed: bool = False) -> tuple[WorkloadCall, ...]:
    """As the product of the image's patches and the filters."""
    image, filters = inputs[:2]
    patched = image if is_transposed else output
    positions, taps = patched.numel() // patched.shape[1], math.prod(filters.shape[1:])
    return (WorkloadCall("gemm", (positions, taps, filters.shape[0])),)


def _attention(inputs: Tensors, output: Any) -> tuple[WorkloadCall, ...]:
    queries, keys, values = (each.shape for each in inputs[:3])
    heads = math.prod(queries[:-2])
    if queries[-2:] == keys[-2:] == values[-2:]:
        return (WorkloadCall("attention", (heads, *queries[-2:])),)
    return unfused_attention(heads, queries[-2], keys[-2], queries[-1], values[-1])


def _rows(workload: str, output: Any, length: int) -> tuple[WorkloadCall, ...]:
    return (WorkloadCall(workload, (output.numel() // length, length)),)


RULES: dict[str, Rule] = {
    **dict.fromkeys(["addmm", "addmv", "baddbmm", "bmm", "dot", "mm", "mv"], _product),
    **dict.fromkeys(
        TRANSCENDENTAL.split(), lambda inputs, out: (WorkloadCall("elementwise.gelu", (out.numel(),)),)
    ),
    **dict.fromkeys(
        REDUCING.split(), lambda inputs, out: (WorkloadCall("reduction.sum", (inputs[0].numel(),)),)
    ),
    **dict.fromkeys([*COPYING.split(), *SCALING.split()], traffic),
    **dict.fromkeys(GATHERING.split(), lambda inputs, out: (streaming(2 * out.numel()),)),
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
}


def pieces(
    operation: Any, arguments: Sequence[Any], inputs: Tensors, output: Any
) -> tuple[WorkloadCall, ...] | None:
    """None where we have no workload like it."""
    import torch

    name = operation.overloadpacket.__name__.removesuffix("_")
    if operation.namespace != "aten":
        return None
    if not all(each.numel() for each in [*inputs, output]):
        return traffic(inputs, output)
    if name == "convolution":
        return _convolution(inputs, output, is_transposed=arguments[6])
    if name in ("_softmax", "_log_softmax", "_safe_softmax"):
        return _rows("reduction.softmax", output, output.shape[arguments[1]] if output.ndim else 1)
    if name == "native_layer_norm":
        return _rows("reduction.layernorm", output, math.prod(arguments[1]))
    if name == "native_group_norm":
        return _rows("reduction.layernorm", output, output.numel() // output.shape[0] // arguments[6])
    if name in RULES:
        return RULES[name](inputs, output)
    return traffic(inputs, output) if torch.Tag.pointwise in operation.tags else None


def staged(name: str, inputs: Tensors, output: Any) -> int:
    """A CPU's BLAS takes a bias as a filled output, and oneDNN takes every operand in a layout of its own."""
    if name == "convolution":
        return sum(each.numel() for each in [*inputs, output])
    return output.numel() if name in ("addmm", "addmv", "baddbmm") else 0


def moves_nothing(operation: Any) -> bool:
    return operation.is_view or operation.overloadpacket.__name__ in MOVING_NOTHING.split()
