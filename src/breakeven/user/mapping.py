"""Map each torch operation to the built-in workloads that do the same work."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from breakeven.user.trace import WorkloadCall, product, streaming, unfused_attention

Tensors: TypeAlias = Sequence[Any]
Pieces: TypeAlias = tuple[WorkloadCall, ...]

# Each of these lists the names of torch operations that are charged alike.
MULTIPLYING = "addmm addmv baddbmm bmm dot mm mv"
TRANSCENDENTAL = "cos elu erf exp expm1 gelu log log1p mish sigmoid silu sin softplus tanh"
REDUCING = "all amax amin any argmax argmin linalg_vector_norm max mean min norm prod sum"
COPYING = """_to_copy arange cat clone constant_pad_nd copy fill flip full full_like masked_fill new_full
    new_ones new_zeros ones ones_like repeat roll scalar_tensor stack tril triu where zero zeros zeros_like"""
SCALING = "native_batch_norm _native_batch_norm_legit_no_training"
GATHERING = "embedding gather index index_select"
MOVING_NOTHING = """_unsafe_view empty empty_like empty_strided lift_fresh new_empty squeeze_ t_ transpose_
    unsafe_split unsqueeze_"""


def stored_elements(tensor: Any) -> int:
    """Return how many elements the tensor has in memory. A broadcast axis counts as one."""
    return math.prod(size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride)


def _traffic(inputs: Tensors, output: Any) -> Pieces:
    """Charge an operation only for reading its inputs and writing its output."""
    return (streaming(sum(map(stored_elements, inputs)) + output.numel()),)


def _product(inputs: Tensors) -> Pieces:
    """Charge a matrix product. Its two factors are the last inputs, after any bias."""
    a, b = inputs[-2:]
    batch, m, n = math.prod(a.shape[:-2]), math.prod(a.shape[-2:-1]), b.shape[-1] if b.ndim > 1 else 1
    return (product(batch, m, a.shape[-1], n),)


def _convolution(inputs: Tensors, output: Any, is_transposed: bool) -> Pieces:
    """Charge a convolution as the matrix product of the image's patches and the filters."""
    image, filters = inputs[:2]
    patched = image if is_transposed else output
    positions, taps = patched.numel() // patched.shape[1], math.prod(filters.shape[1:])
    return (WorkloadCall("gemm", (positions, taps, filters.shape[0])),)


def _attention(inputs: Tensors) -> Pieces:
    """Charge attention as one workload if queries, keys and values have the same shape, or else by steps."""
    queries, keys, values = (each.shape for each in inputs[:3])
    heads = math.prod(queries[:-2])
    if queries[-2:] == keys[-2:] == values[-2:]:
        return (WorkloadCall("attention", (heads, *queries[-2:])),)
    return unfused_attention(heads, queries[-2], keys[-2], queries[-1], values[-1])


def _along_rows(workload: str, output: Any, length: int) -> Pieces:
    """Charge a workload that treats the output as rows of this length."""
    return (WorkloadCall(workload, (output.numel() // length, length)),)


def pieces(operation: Any, arguments: Sequence[Any], inputs: Tensors, output: Any) -> Pieces | None:
    """Return the workload calls that stand for a torch operation, or None if no workload is like it."""
    import torch

    name = operation.overloadpacket.__name__.removesuffix("_")
    if operation.namespace != "aten":
        return None
    if not all(each.numel() for each in [*inputs, output]):
        return _traffic(inputs, output)
    if name == "convolution":
        return _convolution(inputs, output, is_transposed=arguments[6])
    if name in ("_softmax", "_log_softmax", "_safe_softmax"):
        return _along_rows("reduction.softmax", output, output.shape[arguments[1]] if output.ndim else 1)
    if name == "native_layer_norm":
        return _along_rows("reduction.layernorm", output, math.prod(arguments[1]))
    if name == "native_group_norm":
        return _along_rows("reduction.layernorm", output, output.numel() // output.shape[0] // arguments[6])
    if name == "_scaled_dot_product_flash_attention_for_cpu":
        return _attention(inputs)
    if name in MULTIPLYING.split():
        return _product(inputs)
    if name in TRANSCENDENTAL.split():
        return (WorkloadCall("elementwise.gelu", (output.numel(),)),)
    if name in REDUCING.split():
        return (WorkloadCall("reduction.sum", (inputs[0].numel(),)),)
    if name in GATHERING.split():
        return (streaming(2 * output.numel()),)
    if name in COPYING.split() or name in SCALING.split() or torch.Tag.pointwise in operation.tags:
        return _traffic(inputs, output)
    return None


def staged_elements(name: str, inputs: Tensors, output: Any) -> int:
    """Return how many elements a CPU copies before or after the operation's kernel.

    BLAS takes a bias as an output that is filled beforehand, and oneDNN needs every operand in its own
    layout.
    """
    if name == "convolution":
        return sum(each.numel() for each in [*inputs, output])
    return output.numel() if name in ("addmm", "addmv", "baddbmm") else 0


def moves_nothing(operation: Any) -> bool:
    return operation.is_view or operation.overloadpacket.__name__ in MOVING_NOTHING.split()
