"""The half of a back end that turns the user's code, or a generic formula, into calls of its library."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple

import numpy as np

from breakeven.backends.settings import Setting
from breakeven.core.arrays import Array, HostArray, Operation, SparseLayout
from breakeven.core.dtypes import DType
from breakeven.core.errors import Unsupported
from breakeven.core.targets import Target
from breakeven.devices.spec import BackendSpec
from breakeven.translation.numpy_code import on_library


class CodeNeeds(NamedTuple):
    """This says what the user's code needs of a library that does not work as numpy does."""

    numpy_meaning: bool  # the code was written for numpy
    int64: bool


class Translator(ABC):
    """The defaults suit a library that follows the Python array API standard."""

    spec: ClassVar[BackendSpec]
    immutable: ClassVar[bool]
    xp: Any
    numpy_dtype: np.dtype[Any]

    @abstractmethod
    def upload(self, host: HostArray) -> Array: ...

    @classmethod
    @abstractmethod
    def running_user_code(
        cls, target: Target, dtype: DType, needs: CodeNeeds
    ) -> AbstractContextManager[object]:
        """Return the context in which the user's code is set up and timed."""

    def keeps_nothing(self, operation: Operation, hosts: Sequence[HostArray]) -> bool:
        """Return whether this operation, which has run, cannot carry anything from one call to the next."""
        return False

    def program(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return a pure function of this library's arrays in the form that users run, such as jitted."""
        return function

    def namespace(self) -> Any:
        """Return the `xp` to pass to a function that was written for this library."""
        return self.xp

    def numpy_packages(self) -> dict[str, Any]:
        """Return what stands for numpy, and for any other package, in code that was written for numpy."""
        return {"numpy": self.namespace()}

    def upload_constant(self, host: HostArray) -> Array:
        """Move a global array of the user's code to the device, with its floats in the case's dtype."""
        return self.upload(host.astype(self.numpy_dtype) if host.dtype.kind == "f" else host)

    def translated(self, function: Callable[..., Any], takes_xp: bool) -> Callable[..., Any]:
        """Return a function that was written for numpy as one of this library's arrays, without any `xp`."""
        packages = self.numpy_packages()
        if takes_xp:
            return functools.partial(function, packages["numpy"])
        return on_library(function, packages, self.upload_constant)

    def translated_program(self, operation: Operation, hosts: Sequence[HostArray]) -> Operation:
        """Return an operation that calls a translated function, in the form that users run."""
        return self.program(operation)

    def number(self, value: Any) -> Any:
        """Return a Python number as it is passed to the user's code."""
        return value

    def native(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return an ordinary function of this library's arrays, ready to run on this device."""
        return function

    @classmethod
    def sparse(cls, layout: SparseLayout, *arrays: Array) -> Array:
        """Return the sparse matrix that consists of these arrays, without copying them."""
        raise Unsupported(f"{cls.spec.library} has no sparse matrices")

    def as_operation(self, formula: Callable[..., Any]) -> Operation:
        """Turn `formula(xp, *inputs)` into an operation that ignores `out` and makes its own outputs."""
        xp = self.namespace()
        return self.program(lambda *arrays: formula(xp, *arrays[:-1]))

    @classmethod
    def settings(cls) -> list[Setting]:
        """Return the global settings that the user's code may change, and that would affect its rivals."""
        return [Setting(np.geterr, lambda handling: np.seterr(**handling))]
