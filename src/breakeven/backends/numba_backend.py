"""This module is the adapter for numba on the CPU."""

import functools
import re
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from breakeven.backends.cpu import cpu_device
from breakeven.backends.numpy_backend import NumpyCpu
from breakeven.backends.spec import BackendSpec, lazy_import
from breakeven.core.arrays import Operation
from breakeven.core.errors import Unsupported
from breakeven.core.targets import Device

numba = lazy_import("numba", globals())


@functools.cache  # one program serves every shape
def _compiled(formula: Callable[..., Any]) -> Callable[..., Any]:
    """Return the formula compiled as a function of its inputs, with numpy as its `xp`.

    The wrapper is compiled too, because only compiled code can pass a module to compiled code. The cache on
    disk belongs to this run, so it is never stale.
    """
    # Loading from the cache imports each function's module, and numba gives a missing module this name.
    sys.modules.setdefault("<dynamic>", types.ModuleType("<dynamic>"))
    inner = formula if numba.extending.is_jitted(formula) else numba.extending.register_jitable(formula)
    return numba.njit(lambda *arrays: inner(np, *arrays), cache=bool(numba.config.CACHE_DIR))


def _compile_error_reason(message: str) -> str:
    """Return the cause of a compile error in one line.

    numba's own message is pages long, and begins with our wrapper rather than the user's function.
    """
    innermost = re.split(r"Failed in nopython mode pipeline.*", message)[-1]
    cause = re.sub(r"\x1b\[[0-9;]*m| at 0x\w+", "", innermost.strip()).partition("\n")[0]
    lines = re.findall(r'File ".*", line (\d+):', innermost)
    return f"numba cannot compile {f'line {lines[0]}' if lines else 'it'}: {cause[:200]}"


class NumbaCpu(NumpyCpu):
    """This back end runs compiled kernels on numpy's arrays."""

    spec = BackendSpec(
        "numba", "cpu", "`pip install numba`", "numpy", compile_caches=("NUMBA_CACHE_DIR",), order=2
    )

    @classmethod
    def devices(cls) -> list[Device]:
        versions = {"numba": numba.__version__, "numpy": np.__version__}
        return [cpu_device("numba", versions, numba.get_num_threads())]

    def threads(self) -> int:
        return numba.get_num_threads()

    def as_operation(self, formula: Callable[..., Any]) -> Operation:
        program = _compiled(formula)

        def operation(*arrays: Any) -> Any:
            try:
                return program(*arrays[:-1])
            except numba.core.errors.NumbaError as error:
                raise Unsupported(_compile_error_reason(str(error))) from None

        return operation
