"""Make a run's inputs and references, in a worker that times nothing."""

import contextlib
import functools
import os
from dataclasses import replace

import numpy as np

from breakeven import workloads
from breakeven.core.cases import Case
from breakeven.core.dtypes import FLOAT64
from breakeven.core.errors import DISK_IS_FULL, UserCodeError, one_line
from breakeven.core.params import Params
from breakeven.core.targets import Target
from breakeven.measure.worker.state import Measurement
from breakeven.user import harder
from breakeven.user.reference import UserCaseData
from breakeven.user.revisions import rival_data
from breakeven.workloads.runnable import FlopCount
from breakeven.workloads.store import ArrayStore, CaseData, StoredArray

_store = functools.cache(ArrayStore)


def keep_jax_on_cpu() -> None:
    """jax may count FLOPs in this worker, and needs no accelerator for that."""
    os.environ["JAX_PLATFORMS"] = "cpu"


def load(case: Case) -> None:
    """Import what the reference needs, outside the time limit. Whatever fails here fails again later."""
    with contextlib.suppress(Exception):
        workloads.of(case).load(Target("numpy", "cpu"), "default", replace(case, dtype=FLOAT64))


def reserve(descriptor: int, cases: list[Case]) -> list[StoredArray]:
    """Store and return the inputs that these cases share. Whatever fails here fails again for its case."""
    for case in cases:
        with contextlib.suppress(Exception):
            workloads.of(case).reserve(_store(descriptor), case)
    return _store(descriptor).shared_streams


def prepare(
    descriptor: int, case: Case, checkout: CaseData | None = None
) -> CaseData | Measurement | OSError:
    """Return the case's data, or else the outcome that all of its rows get, or the error of a full disk.

    A git revision's case is given the float64 data of the same case in the `checkout`.
    """
    workload = workloads.of(case)
    try:
        if checkout:
            return rival_data(workload, _store(descriptor), case, checkout)
        return workload.prepare(_store(descriptor), case)
    except MemoryError as error:
        return Measurement("out_of_memory", [f"no memory for the inputs and reference: {one_line(error)}"])
    except UserCodeError as error:
        return Measurement("failed", [str(error)])
    except Exception as error:
        if isinstance(error, OSError) and error.errno in DISK_IS_FULL:
            return error
        return Measurement("failed", [f"the FP64 reference failed: {workload.describe_error(error)}"])


def refined(descriptor: int, data: CaseData) -> CaseData:
    return workloads.of(data.case).refined(_store(descriptor), data)


def count_flops(descriptor: int, case: Case) -> FlopCount:
    return workloads.of(case).count_flops(_store(descriptor), case)


def trials(descriptor: int, data: UserCaseData) -> list[harder.Trial]:
    return list(harder.trials(_store(descriptor), data))


def dispute(descriptor: int, case: Case, setting: Params) -> str:
    with contextlib.suppress(Exception), np.errstate(all="ignore"):
        return str(workloads.of(case).dispute(_store(descriptor), case.shape, setting))
    return ""
