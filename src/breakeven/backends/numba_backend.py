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
    """Only compiled code can be handed a module. The cache is the run's own, so it is never stale."""
    # Loading from it imports each function's module, and numba has this name for one that is not there.
    sys.modules.setdefault("<dynamic>", types.ModuleType("<dynamic>"))
    inner = formula if numba.extending.is_jitted(formula) else numba.extending.register_jitable(formula)
    return numba.njit(lambda *arrays: inner(np, *arrays), cache=bool(numba.config.CACHE_DIR))


def _cause(message: str) -> str:
    """numba's own runs to pages, and begins with our wrapper."""
    innermost = re.split(r"Failed in nopython mode pipeline.*", message)[-1]
    said = re.sub(r"\x1b\[[0-9;]*m| at 0x\w+", "", innermost.strip()).partition("\n")[0]
    lines = re.findall(r'File ".*", line (\d+):', innermost)
    return f"numba cannot compile {f'line {lines[0]}' if lines else 'it'}: {said[:200]}"


class NumbaCpu(NumpyCpu):
    """Compiled kernels on numpy's arrays."""

    spec = BackendSpec(
        "numba", "cpu", "`pip install numba`", "numpy", compile_caches=("NUMBA_CACHE_DIR",), order=2
    )

    @classmethod
    def devices(cls) -> list[Device]:
        versions = {"numba": numba.__version__, "numpy": np.__version__}
        return [cpu_device("numba", versions, numba.get_num_threads())]

    def threads(self) -> int:
        return numba.get_num_threads()

    def adapted(self, formula: Callable[..., Any]) -> Operation:
        program = _compiled(formula)

        def operation(*arrays: Any) -> Any:
            try:
                return program(*arrays[:-1])
            except numba.core.errors.NumbaError as error:
                raise Unsupported(_cause(str(error))) from None

        return operation
