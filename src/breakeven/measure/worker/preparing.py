"""The side of the worker that makes a run's inputs and references."""

import contextlib
import errno
import functools
from dataclasses import replace

from breakeven import workloads
from breakeven.core.cases import Case
from breakeven.core.dtypes import FLOAT64
from breakeven.core.errors import one_line
from breakeven.user.reference import ReferenceRunner
from breakeven.user.workload import UserCodeError, located
from breakeven.workloads.store import ArrayStore, CaseData


@functools.cache
def _examiner(descriptor: int) -> ReferenceRunner:
    return ReferenceRunner(ArrayStore(descriptor))


def unpack(case: Case) -> None:
    """Outside the time limit, import what the user's code needs. What fails will fail again."""
    own = workloads.find(case.workload).own
    assert own
    with contextlib.suppress(Exception):
        own.unpack(("numpy", "default"), replace(case, dtype=FLOAT64))


def prepare(descriptor: int, case: Case) -> CaseData | tuple[str, str]:
    """The fixture, or a status and a note."""
    own, examiner = workloads.find(case.workload).own, _examiner(descriptor)
    try:
        return examiner.case_data(own, case) if own else examiner.store.case_data(case)
    except MemoryError as error:
        return "out_of_memory", f"no memory for the inputs and reference: {one_line(error)}"
    except UserCodeError as error:
        return "failed", str(error)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT):
            return "out_of_memory", f"cannot store the inputs ({error.strerror}): set TMPDIR to a larger disk"
        return "failed", f"the FP64 reference failed: {located(error, own.file if own else '')}"


def count_flops(descriptor: int) -> int | None:
    """Of the user's case that was prepared last."""
    return _examiner(descriptor).flops()
