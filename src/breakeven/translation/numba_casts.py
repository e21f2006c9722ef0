"""Let the user's code write `x.astype(int)` and `np.uint8(x)` under numba, which takes neither."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import errors, ir, ir_utils
from numba.core.rewrites import Rewrite, register_rewrite
from numba.extending import overload

from breakeven.translation.common import is_scalar_type

# Only these are rewritten, and not numba's own functions or our kernels.
USERS_FUNCTIONS: set[Callable[..., Any]] = set()
AS_DTYPES = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}


def _cast(dtype: Any, x: Any) -> Any:
    return dtype(x)


@overload(_cast)
def _compiled_cast(dtype: Any, x: Any) -> Any:
    def of_array(dtype: Any, x: Any) -> Any:
        return x.astype(dtype)

    return of_array if isinstance(x, types.Array) else _cast


@register_rewrite("before-inference")
class Casts(Rewrite):  # type: ignore[misc]
    """Rewrites the calls of one block of a function, before numba infers its types."""

    def match(self, function: Any, block: Any, *_: object) -> bool:
        self.function, self.block = function, block
        return function.func_id.func in USERS_FUNCTIONS and any(map(self._rewrite, block.find_exprs("call")))

    def apply(self) -> Any:
        return self.block

    def _value(self, variable: Any) -> Any:
        """Return the global, or the attribute of one, that this variable holds."""
        try:
            return ir_utils.find_outer_value(self.function, variable)
        except (errors.NumbaError, ir_utils.GuardException):
            return None

    def _holding(self, value: Any, place: Any) -> Any:
        """Return a new variable with this value, which is assigned at the start of the block."""
        variable = self.block.scope.redefine("$cast", place)
        self.block.prepend(ir.Assign(definition := ir.Global(value.__name__, value, place), variable, place))
        self.function._definitions[variable.name] = [definition]
        return variable

    def _as_dtype(self, variable: Any) -> Any:
        value = self._value(variable)
        is_python_type = isinstance(value, type) and value in AS_DTYPES
        return self._holding(AS_DTYPES[value], variable.loc) if is_python_type else variable

    def _rewrite(self, call: Any) -> bool:
        """Rewrite one call in place, and return whether it has changed."""
        called, before = self._value(call.func), (call.func, [*call.args], [*call.kws])
        if is_scalar_type(called) and len(call.args) == 1:
            call.func, call.args = self._holding(_cast, call.loc), [call.func, *call.args]
        elif called is not isinstance:
            call.args = list(map(self._as_dtype, call.args))
            call.kws = [(name, self._as_dtype(variable)) for name, variable in call.kws]
        return before != (call.func, [*call.args], [*call.kws])
