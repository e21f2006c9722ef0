"""Define what tracing a model finds. Placing the model needs only these types, and does not need torch."""

from typing import NamedTuple

from breakeven.core.cases import Shape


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
    staged: int  # the elements that a CPU copies before or after the kernel


class Tensor(NamedTuple):
    """Holds the size of an input or an output of the model."""

    elements: int
    itemsize: int | None  # None for floats, whose size depends on the dtype


class ForwardPass(NamedTuple):
    """Describes one call of the model, at one batch size."""

    batch: int
    calls: dict[TracedOperation, int]  # how often each operation is called
    views: int  # the number of operations that move no data
    inputs: list[Tensor]  # the inputs that a request uploads
    outputs: list[Tensor]
    weights: int  # the elements of all weights and resident inputs


class Trace(NamedTuple):
    """Describes a model in one dtype, with one forward call per batch size."""

    name: str
    dtype: str
    forwards: list[ForwardPass]
    is_recurrent: bool  # if so, torch fuses steps that the trace lists one by one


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
