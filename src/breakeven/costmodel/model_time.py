"""This module adds a traced model's operations up to its time, with the host's share of the work.

An operation's time is a sum of terms, and each kind of term has a constant factor in each engine. Those
constants are fitted to published times of whole models, and are in hardware/constants.toml.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from breakeven.costmodel.hardware.device import around
from breakeven.costmodel.op_costs import MIN_FILTERS, OpCostModel
from breakeven.results.estimate import ZERO, Estimate, longer, times, total
from breakeven.tracing.trace import EAGER, PRODUCTS, ForwardPass, TracedOperation, streaming

# A model's kernels do not all err the same way, so its interval has this share of the width of theirs.
SHARED_ERROR = 0.6
# Hosts, and versions of torch and of a model's library, differ by this factor in their time per operation.
HOST_SPREAD = 2.0
# No timings are of eager elementwise work in 16 bits, so such a model is at least this uncertain.
MIN_NARROW_SPREAD = 1.35
# The engines' constants come from NVIDIA's GPUs. Elsewhere, an engine was up to this many times slower.
OTHER_VENDOR_SPREAD = 2.5
STEP_SHARES = (0.1, 0.3, 0.5, 0.7, 0.9)  # how far through its new tokens a generation is sampled


class CallTime(NamedTuple):
    """Holds the time of one call of a model, and of its parts."""

    operations: dict[TracedOperation, Estimate]  # the device's time for all the calls of each
    device: Estimate
    host: Estimate
    overlaps: bool  # the host queues kernels while the device works, as it does in eager code

    @property
    def whole(self) -> Estimate:
        return (
            longer(self.device, self.host)
            if self.overlaps and self.host is not ZERO
            else total(self.device, self.host)
        )


def device_terms(
    costs: OpCostModel, call: TracedOperation, forward: ForwardPass, engine: str
) -> Iterator[tuple[str, Estimate]]:
    """Yield the kind and the time of each term of one operation. A kind that is empty has no factor."""
    workload, shape = call.pieces[0]
    if engine != EAGER and call.operation == "cat":
        return  # an engine appends to its cache in place
    kernel = costs.cost(call, forward.weights)
    if engine != EAGER and workload not in PRODUCTS:
        yield "fused_elementwise", costs.memory_time(call)
    elif engine != EAGER:
        yield workload.replace(".", "_") if "attention" in workload else "product", kernel
    elif not costs.is_estimated:
        yield "", kernel
    elif workload == "conv2d" and shape[3] < MIN_FILTERS:
        yield "grouped_convolution", costs.memory_time(call)
        yield "grouped_arithmetic", costs.vector_time(call)
    elif workload == "conv2d" and costs.has_matrix_units:
        yield "matrix_convolution", kernel
    else:
        yield "training" if forward.is_training else "", kernel
    if engine != EAGER or not costs.is_estimated:
        return
    if workload == "conv2d" and call.staged and costs.has_matrix_units and shape[3] >= MIN_FILTERS:
        yield "layout_change", costs.memory_time(call._replace(pieces=(streaming(call.staged),)))
    if workload == "conv2d" and call.strided:  # a kernel of its own adds the bias
        yield "", costs.memory_time(call._replace(pieces=(streaming(2 * call.strided),)))
    if call.strided:
        yield "strided_element_s", costs.per_multiprocessor(call.strided)


def host_counts(forward: ForwardPass, engine: str) -> dict[str, int]:
    """Return how often the host pays each of an engine's constant times during one call."""
    if engine == EAGER:
        return {f"{kind}_s": count for kind, count in forward.dispatches.items()}
    return {"layer_s": forward.attention_layers, "sequence_s": forward.batch}


def call_time(
    costs: OpCostModel, forward: ForwardPass, engine: str, constants: Mapping[str, float]
) -> CallTime:
    """Return the time of one call. Raise NoUsableRows if the target lacks the rows for it."""
    operations = {}
    for call, count in forward.calls.items():
        terms = device_terms(costs, call, forward, engine)
        operations[call] = total(*(times(count * constants.get(kind, 1), time) for kind, time in terms))
    device = total(*operations.values(), costs.final_wait())
    if not costs.is_accelerator:
        return CallTime(operations, device, ZERO, False)
    if costs.is_estimated:
        is_foreign = engine != EAGER and costs.device and costs.device.sheet.vendor != "nvidia"
        least = MIN_NARROW_SPREAD if engine == EAGER and costs.dtype.is_narrow else 1
        spread = max(least, (device.high / device.seconds) ** SHARED_ERROR)
        device = around(device.seconds, spread, OTHER_VENDOR_SPREAD if is_foreign else 1)
    host_s = math.fsum(constants[name] * count for name, count in host_counts(forward, engine).items())
    return CallTime(operations, device, around(host_s * costs.host_slowdown(), HOST_SPREAD), engine == EAGER)


def mean_step(steps: Sequence[CallTime]) -> Estimate:
    """Return the mean time of the steps from the first of these to the last, as the cache grows steadily."""
    first, last = steps[0], steps[-1]
    between = (
        first._replace(device=total(times(1 - x, first.device), times(x, last.device))) for x in STEP_SHARES
    )
    return times(1 / len(STEP_SHARES), total(*(each.whole for each in between)))
