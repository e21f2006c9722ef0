import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from breakeven.backends.cpu import cpu_device
from breakeven.backends.numpy_backend import NumpyCpu
from breakeven.targets import Device
from breakeven.workloads import Operation


@functools.cache  # one program serves every shape
def _compiled(formula: Callable[..., Any]) -> Callable[..., Any]:
    inner = formula if numba.extending.is_jitted(formula) else numba.njit(formula)
    # From Python, numba would work out the module's type anew on every call.
    return numba.njit(lambda *arrays: inner(np, *arrays))


class NumbaCpu(NumpyCpu):
    """Compiled kernels on numpy's arrays."""

    @classmethod
    def devices(cls) -> list[Device]:
        versions = {"numba": numba.__version__, "numpy": np.__version__}
        return [cpu_device("numba", versions, numba.get_num_threads())]

    def threads(self) -> int:
        return numba.get_num_threads()

    def adapted(self, formula: Callable[..., Any]) -> Operation:
        program = _compiled(formula)
        return lambda *arrays: program(*arrays[:-1])
