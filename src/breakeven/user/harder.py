"""Try a hand-written version on inputs that expose a short cut, such as a softmax without its maximum."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from breakeven import workloads
from breakeven.backends import registry
from breakeven.core.arrays import HostArray
from breakeven.core.dtypes import FLOAT64
from breakeven.core.params import Params
from breakeven.core.targets import Target
from breakeven.user.arguments import widened
from breakeven.user.function import Function
from breakeven.user.reference import UserCaseData
from breakeven.user.variation import has_fractions
from breakeven.workloads.store import ArrayStore


def _with_zeros(x: HostArray) -> HostArray:
    x = np.copy(x)
    x[(slice(-(-len(x) // 2)),) if x.ndim else ...] = 0
    return x


CHANGES: dict[str, Callable[[HostArray], HostArray]] = {
    "are 100 times as large": lambda x: x * 100,
    "are 10,000 times as small": lambda x: x / 10_000,
    "have 1,000 added": lambda x: x + 1000,
    "begin with zeros": _with_zeros,
}
# A version parts from the plain function if its error is this many times both that one's and the limit.
PARTING = 10


class Trial(NamedTuple):
    """Holds harder inputs on which the plain function is still right, and the most that a version may err."""

    description: str
    data: UserCaseData
    limit: float


def _error(workload: Function, target: Target, impl: str, data: UserCaseData, params: Params) -> float:
    """Return the error of one call on the data's inputs."""
    inputs, dtype = [each.load() for each in data.streams], data.case.dtype
    with workload.running(target, impl, data), np.errstate(all="ignore"):
        bound = workload.bind(registry.adapter(target)(target, dtype), impl, data, inputs, 1, params)
        request = bound.request()
        with bound.on_checked_inputs():
            outputs = bound.captured(request.run(), is_fetched=True).outputs
        return workload.checker(data, inputs, impl)(outputs).error


def _with_inputs(
    workload: Function, store: ArrayStore, data: UserCaseData, arrays: Sequence[HostArray]
) -> UserCaseData:
    """Return the data of the same case for other inputs, with their reference."""
    working = [np.copy(each) for each in arrays]
    truth = workload.truth(data.slots, working) or workload.exact(data.case.shape, data.slots, working)
    reference = [store.append(x, FLOAT64) for x in truth.arrays or [working[at] for at in data.changed]]
    streams = [store.append(each, data.case.dtype) for each in arrays]
    return replace(data, streams=streams, reference=reference, cancelled={}, ties={})


def trials(store: ArrayStore, data: UserCaseData) -> Iterator[Trial]:
    """Yield the harder forms of a case's inputs. The plain function runs on the CPU, in the case's dtype."""
    workload = workloads.of(data.case)
    plain = replace(workload, implementations={(workload.library, "default"): workload.plain})
    inputs = [widened(each.load()) for each in data.streams]
    movable = [at for at, x in enumerate(inputs) if at not in data.output_buffers and has_fractions(x)]
    for description, change in CHANGES.items() if movable else ():
        with contextlib.suppress(Exception), np.errstate(all="ignore"):  # it may refuse such inputs
            arrays = [np.asarray(change(x)) if at in movable else x for at, x in enumerate(inputs)]
            harder = _with_inputs(workload, store, data, arrays)
            setting = workload.reference_setting(data.case.shape, data.slots, inputs)
            error = _error(plain, Target(workload.library, "cpu"), "default", harder, setting)
            if (limit := PARTING * max(error, workload.error_limit(data.case.dtype, "default"))) < 1:
                yield Trial(description, harder, limit)


def parting_note(target: Target, impl: str, params: Params, found: Sequence[Trial]) -> str:
    """Say on which of the harder inputs the version parts from the plain function, or return ""."""
    partings = []
    for trial in found:
        workload = workloads.of(trial.data.case)
        try:
            if (error := _error(workload, target, impl, trial.data, params)) <= trial.limit:
                continue
            how = f"an error of {error:.2g}" if math.isfinite(error) else "NaN or infinity"
        except Exception as fault:
            how = workload.describe_error(fault)
        partings.append(f"{trial.description} ({how})")
    return (
        f"unlike the plain function, it is wrong on inputs that {' or '.join(partings)}" if partings else ""
    )
