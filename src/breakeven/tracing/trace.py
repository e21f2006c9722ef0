"""Define what tracing a model finds. Placing the model needs only these types, and does not need torch."""

from typing import NamedTuple

from breakeven.core.cases import Shape

PRODUCTS = ("gemm", "batched.gemm", "conv2d", "attention", "decode.attention")
EAGER = "eager"
ENGINES = (EAGER, "vllm", "tensorrt-llm")


class WorkloadCall(NamedTuple):
    """Names a built-in workload and a shape, which stand for all or part of a model's operation."""

    workload: str
    shape: Shape


class TracedOperation(NamedTuple):
    """Describes one operation of the model. `pieces` are the workload calls that it is charged as."""

    operation: str
    pieces: tuple[WorkloadCall, ...]
    is_mapped: bool  # if no workload is like it, it is charged only for its memory traffic
    allocated: int  # the elements of its new outputs
    weights: int  # the elements that it reads from weights and resident inputs
    staged: int  # the elements that are copied to another layout before or after the kernel
    strided: int = 0  # the elements that it computes one by one, as its operands differ in layout


class Tensor(NamedTuple):
    """Holds the size of an input or an output of the model."""

    elements: int
    itemsize: int | None  # None for floats, whose size depends on the dtype


class ForwardPass(NamedTuple):
    """Describes one call of the model at one batch size. In training, that is the whole step."""

    batch: int
    calls: dict[TracedOperation, int]  # how often each operation is called
    views: int  # the number of operations that move no data
    dispatches: dict[str, int]  # how many views, products and other kernels the host has to dispatch
    inputs: list[Tensor]  # the inputs that a request uploads
    outputs: list[Tensor]
    weights: int  # the elements of all weights and resident inputs
    peak_bytes: int  # the most memory that is in use at once, weights included
    held_bytes: int  # the memory that is still in use after the call
    is_training: bool = False

    @property
    def attention_layers(self) -> int:
        """Return how many calls of fused attention there are."""
        return sum(count for call, count in self.calls.items() if "attention" in call.pieces[0].workload)


class Generation(NamedTuple):
    """Describes how a language model goes on after its prompt."""

    prompt: int
    new_tokens: int
    engine: str
    # By batch size, the first and the last step that makes one token. A single new token needs no such step.
    steps: dict[int, list[ForwardPass]]


class Trace(NamedTuple):
    """Describes a model in one dtype, with one call per batch size."""

    name: str
    dtype: str
    forwards: list[ForwardPass]
    is_recurrent: bool = False  # if so, torch fuses steps that the trace lists one by one
    on_accelerator: list[ForwardPass] | None = None  # the calls there, if torch runs other operations there
    generation: Generation | None = None


def streaming(moved: int) -> WorkloadCall:
    """Return an elementwise addition that reads and writes this many elements in all."""
    return WorkloadCall("elementwise.add", (max(1, round(moved / 3)),))


def product(batch: int, m: int, k: int, n: int) -> WorkloadCall:
    """Return the workload call for `batch` products of an m×k and a k×n matrix."""
    return WorkloadCall("batched.gemm", (batch, m, k, n)) if batch > 1 else WorkloadCall("gemm", (m, k, n))


def unfused_attention(
    heads: int, queries: int, keys: int, width: int, value_width: int
) -> tuple[WorkloadCall, ...]:
    """Return attention as its three steps: a matrix product, a softmax and another matrix product."""
    softmax = WorkloadCall("reduction.softmax", (heads * queries, keys))
    return product(heads, queries, width, keys), softmax, product(heads, queries, keys, value_width)


def causal_share(tokens: int) -> float:
    """Return the share of causal attention's scores that is computed, in blocks of 128 tokens."""
    return min(1.0, 0.5 + 64 / tokens)
