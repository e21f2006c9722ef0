"""What tracing a model finds. Placing it needs only this, and no torch."""

from typing import NamedTuple

from breakeven.core.cases import Shape


class WorkloadCall(NamedTuple):
    workload: str
    shape: Shape


class Call(NamedTuple):
    """One operation of the model. Counts are in elements."""

    operation: str
    pieces: tuple[WorkloadCall, ...]
    is_mapped: bool  # otherwise it is charged for its traffic alone
    allocated: int
    weights: int  # read, of all that stays on the device
    staged: int  # that a CPU copies before or after the kernel


class Tensor(NamedTuple):
    elements: int
    itemsize: int | None  # None for fractions, whose size goes with the dtype


class Forward(NamedTuple):
    """One call of the model, at one batch size."""

    batch: int
    calls: dict[Call, int]  # how often each
    views: int  # operations that move no data
    inputs: list[Tensor]  # that a request uploads
    outputs: list[Tensor]
    weights: int


class Trace(NamedTuple):
    name: str
    dtype: str
    forwards: list[Forward]
    is_recurrent: bool  # so torch fuses steps that the trace has one by one


def streaming(moved: int) -> WorkloadCall:
    """An addition that reads and writes this many elements in all."""
    return WorkloadCall("elementwise.add", (max(1, round(moved / 3)),))


def product(batch: int, m: int, k: int, n: int) -> WorkloadCall:
    return WorkloadCall("batched.gemm", (batch, m, k, n)) if batch > 1 else WorkloadCall("gemm", (m, k, n))


def unfused_attention(
    heads: int, queries: int, keys: int, width: int, value_width: int
) -> tuple[WorkloadCall, ...]:
    softmax = WorkloadCall("reduction.softmax", (heads * queries, keys))
    return product(heads, queries, width, keys), softmax, product(heads, queries, keys, value_width)
