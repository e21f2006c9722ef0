"""Map each torch operation to the built-in workloads that do the same work."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from breakeven.tracing.trace import WorkloadCall, causal_share, product, streaming

Tensors: TypeAlias = Sequence[Any]
Pieces: TypeAlias = tuple[WorkloadCall, ...]

# Each of these lists the names of torch operations that are charged alike.
MULTIPLYING = "addmm addmv baddbmm bmm dot mm mv"
TRANSCENDENTAL = "cos elu erf exp expm1 gelu log log1p mish sigmoid silu sin softplus tanh"
REDUCING = "all amax amin any argmax argmin linalg_vector_norm max mean min norm prod sum"
COPYING = """_to_copy arange cat clone constant_pad_nd copy fill flip full full_like masked_fill new_full
    new_ones new_zeros ones ones_like repeat roll scalar_tensor stack tril triu where zero zeros zeros_like"""
STREAMING = """native_batch_norm _native_batch_norm_legit_no_training native_dropout native_dropout_backward
    _softmax_backward_data _log_softmax_backward_data nll_loss_backward embedding_dense_backward
    select_backward slice_backward max_pool2d_with_indices avg_pool2d _adaptive_avg_pool2d"""
# These read their inputs twice: once for the sums, and once for the result.
STREAMING_TWICE = "native_layer_norm_backward native_batch_norm_backward native_group_norm_backward"
FUSED_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"
# The backward pass of fused attention has five products where the forward pass has two.
ATTENTION_BACKWARD_COST = 2.5
MAX_DECODE_QUERIES = 128  # they fit one block, so the keys and values are read only once
GATHERING = "embedding gather index index_select nll_loss_forward"
MOVING_NOTHING = """_unsafe_view empty empty_like empty_strided lift_fresh new_empty squeeze_ t_ transpose_
    unsafe_split unsqueeze_"""


def stored_elements(tensor: Any) -> int:
    """Return how many elements the tensor has in memory. A broadcast axis counts as one."""
    return math.prod(size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride)


def traffic(inputs: Tensors, outputs: Tensors) -> Pieces:
    """Charge an operation only for reading its inputs and writing its outputs.

    The elements are counted in the size of the first output's, so that a mask weighs less than a float.
    """
    moved = sum(stored_elements(each) * each.element_size() for each in [*inputs, *outputs])
    return (streaming(moved // outputs[0].element_size()),)


def _product(inputs: Tensors) -> Pieces:
    """Charge a matrix product. Its two factors are the last inputs, after any bias."""
    a, b = inputs[-2:]
    batch, m, n = math.prod(a.shape[:-2]), math.prod(a.shape[-2:-1]), b.shape[-1] if b.ndim > 1 else 1
    return (product(batch, m, a.shape[-1], n),)


def _experts(tokens: Any, weights: Any) -> Pieces:
    """Charge a mixture of experts, for the experts that would get a token if each chose one at random."""
    (rows, k), (experts, _, n) = tokens.shape, weights.shape
    busy = round(experts * (1 - (1 - 1 / experts) ** rows))
    return (product(busy, math.ceil(rows / busy), k, n),)


def _convolution(
    image: Any, filters: Any, output: Any, strides: Sequence[int], is_transposed: bool
) -> Pieces:
    """Charge a convolution as a `conv2d` with square images, or else as the product of patches and filters.

    Each group of channels counts as a further image.
    """
    if not is_transposed and filters.ndim == 4 and filters.shape[2] == filters.shape[3]:
        (count, channels, kernel, _), stride = filters.shape, strides[0]
        groups, output_side = image.shape[1] // channels, round(math.sqrt(math.prod(output.shape[2:])))
        side = max(1, output_side * stride - (1 - kernel % 2))  # which `conv2d` pads to that output
        return (
            WorkloadCall("conv2d", (len(image) * groups, channels, side, count // groups, kernel, stride)),
        )
    patched = image if is_transposed else output
    positions, taps = patched.numel() // patched.shape[1], math.prod(filters.shape[1:])
    return (WorkloadCall("gemm", (positions, taps, filters.shape[0])),)


def _attention(inputs: Tensors, is_causal: bool, cost: float = 1) -> Pieces:
    """Charge fused attention. A causal mask and the factor `cost` are charged as fewer or more heads."""
    (*batch, queries, width), (*cached, keys, _) = inputs[0].shape, inputs[1].shape
    heads, key_heads = math.prod(batch), math.prod(cached)
    if queries == 1 or (queries < min(keys, MAX_DECODE_QUERIES) and not is_causal):
        shape = math.ceil(key_heads * cost), max(1, heads // key_heads) * queries, keys, width
        return (WorkloadCall("decode.attention", shape),)
    # Attention among `tokens` tokens has as many scores as that of these queries and keys.
    tokens = round(math.sqrt(queries * keys))
    share = causal_share(tokens) if is_causal else 1
    return (WorkloadCall("attention", (math.ceil(heads * share * cost), tokens, width)),)


def within_window(masked: Pieces, window: int) -> Pieces:
    """Charge masked attention as an engine runs it, which computes only the scores within the window."""
    if masked[0].workload != "attention":
        return masked
    heads, tokens, width = masked[0].shape
    share = causal_share(tokens) * (1 - max(0, 1 - window / tokens) ** 2)
    return (WorkloadCall("attention", (math.ceil(heads * share), tokens, width)),)


def _along_rows(workload: str, output: Any, length: int) -> Pieces:
    """Charge a workload that treats the output as rows of this length."""
    return (WorkloadCall(workload, (output.numel() // length, length)),)


def pieces(operation: Any, arguments: Sequence[Any], inputs: Tensors, outputs: Tensors) -> Pieces | None:
    """Return the workload calls that stand for a torch operation, or None if no workload is like it."""
    import torch

    name, output = operation.overloadpacket.__name__.removesuffix("_"), outputs[0]
    if operation.namespace != "aten":
        return None
    if not all(each.numel() for each in [*inputs, output]):
        return traffic(inputs, outputs)
    if name == "convolution":
        return _convolution(inputs[0], inputs[1], output, arguments[3], is_transposed=arguments[6])
    if name == "convolution_backward":  # each gradient, of the images and of the filters, costs as much
        return _convolution(inputs[1], inputs[2], inputs[0], arguments[4], arguments[7]) * sum(
            arguments[10][:2]
        )
    if name in ("_softmax", "_log_softmax", "_safe_softmax"):
        return _along_rows("reduction.softmax", output, output.shape[arguments[1]] if output.ndim else 1)
    if name == "native_layer_norm":
        return _along_rows("reduction.layernorm", output, math.prod(arguments[1]))
    if name == "native_group_norm":
        return _along_rows("reduction.layernorm", output, output.numel() // output.shape[0] // arguments[6])
    if name == FUSED_ATTENTION:
        return _attention(inputs, is_causal=any(arguments[4:5]))
    if name == f"{FUSED_ATTENTION}_backward":
        return _attention(inputs[1:], is_causal=arguments[7], cost=ATTENTION_BACKWARD_COST)
    if name in STREAMING_TWICE.split() or (name == "native_batch_norm" and arguments[5]):
        return (streaming(2 * sum(map(stored_elements, inputs)) + output.numel()),)
    if name == "_grouped_mm" and (inputs[0].ndim, inputs[1].ndim) == (2, 3):
        return _experts(inputs[0], inputs[1])
    if name in MULTIPLYING.split():
        return _product(inputs)
    if name in TRANSCENDENTAL.split():
        return (WorkloadCall("elementwise.gelu", (output.numel(),)),)
    if name in REDUCING.split():
        return (WorkloadCall("reduction.sum", (inputs[0].numel(),)),)
    if name in GATHERING.split():
        return (streaming(2 * output.numel()),)
    is_elementwise = torch.Tag.pointwise in operation.tags or name.startswith("_foreach")
    if is_elementwise or name in COPYING.split() or name in STREAMING.split():
        return traffic(inputs, outputs)
    return None


def staged_elements(name: str, inputs: Tensors, output: Any) -> int:
    """Return how many elements are copied before or after the operation's kernel.

    BLAS takes a bias as an output that is filled beforehand, and a convolution's library needs the
    channels last.
    """
    if name in ("convolution", "convolution_backward"):
        is_channels_last = inputs[0].ndim > 2 and inputs[0].stride(1) == 1 < inputs[0].shape[1]
        return 0 if is_channels_last else sum(each.numel() for each in [*inputs, output])
    return output.numel() if name in ("addmm", "addmv", "baddbmm") else 0


def strided_elements(operation: Any, inputs: Tensors, output: Any) -> int:
    """Return how many elements a GPU computes one by one, as it cannot load the operands as vectors."""
    import torch

    name = operation.overloadpacket.__name__.removesuffix("_")
    if name == "convolution":  # its bias is added by a kernel of its own
        return output.numel() if inputs[2:] else 0
    if torch.Tag.pointwise not in operation.tags and name not in COPYING.split():
        return 0

    def layout(tensor: Any) -> list[tuple[int, int]]:
        return [pair for pair in zip(tensor.shape, tensor.stride(), strict=True) if pair[0] > 1]

    return output.numel() if any(layout(each) not in ([], layout(output)) for each in inputs) else 0


def moves_nothing(operation: Any) -> bool:
    return operation.is_view or operation.overloadpacket.__name__ in MOVING_NOTHING.split()
