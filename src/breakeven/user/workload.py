"""What the engine needs from a function or a model."""

import functools
import math
import numbers
import re
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from breakeven.core.arrays import HostArray, Operation
from breakeven.core.cases import Case, Shape, spelling
from breakeven.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, TF32, DType, parse_dtype
from breakeven.core.errors import BadInput, one_line
from breakeven.workloads import Workload

# Room for a long computation. float32's is still below the error of one product in tf32.
ERROR_LIMITS = {FLOAT64: 1e-10, FLOAT32: 1e-4, TF32: 1e-2, BFLOAT16: 5e-2, FLOAT16: 1e-2}

DECLARED: dict[str, "UserWorkload"] = {}
REDECLARED: set[str] = set()


class UserCodeError(Exception):
    """The user's code cannot be measured honestly. The message says why, and what to change."""


def parse_name(given: object) -> str:
    name = str(given).lower()
    if not re.fullmatch(r"\w[\w.-]*", name) or name.endswith((".py", ".toml")):
        raise BadInput(f"{given!r} cannot name a workload: give name= of letters, digits, '_', '-' and '.'")
    return name


def parse_error_limits(given: float | Mapping[Any, float] | None) -> dict[DType, float]:
    if isinstance(given, Mapping):
        limits = {parse_dtype(spelling(dtype)): limit for dtype, limit in given.items()}
    else:
        limits = {} if given is None else dict.fromkeys(ERROR_LIMITS, given)
    for limit in limits.values():
        if isinstance(limit, bool) or not isinstance(limit, numbers.Real) or not 0 <= limit < math.inf:
            raise BadInput(f"error_limit must be a number from 0 upwards, such as 1e-3, not {limit!r}")
    return ERROR_LIMITS | {dtype: float(limit) for dtype, limit in limits.items()}


def parse_resident(given: str | Iterable[str]) -> list[str]:
    return given.replace(",", " ").split() if isinstance(given, str) else list(map(str, given))


def located(error: BaseException, file: str) -> str:
    """The error in one line, after the last line of that file which it came through."""
    # Code that has been sent by value knows its file only by `__file__`.
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for at, line in frames if file in (at.f_code.co_filename, at.f_globals.get("__file__"))]
    return "".join(f"{Path(file).name} line {line}: " for line in lines[-1:]) + one_line(error)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class UserWorkload(ABC):
    quick_dtypes: ClassVar[tuple[DType, ...]]

    name: str
    sizes: tuple[str, ...]  # what each number of a shape is called
    shapes: tuple[Shape, ...]
    has_other_shapes: bool
    error_limits: dict[DType, float]
    file: str  # of its code
    argument: str = ""  # what names it on the command line, if it came from there
    fingerprint: str = ""  # of its code, once packed

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def declared(self) -> Self:
        if self.name in DECLARED:
            REDECLARED.add(self.name)
        DECLARED[self.name] = self
        return self

    @abstractmethod
    def packed(self) -> Self:
        """A copy that can be sent to a worker."""

    @abstractmethod
    def implementations(self) -> Iterable[tuple[str, str]]:
        """Each library, or kind of its devices, with an impl."""

    @abstractmethod
    def inputs(self, shape: Shape) -> list[HostArray | Shape]:
        """A shape stands for a standard normal array."""

    @abstractmethod
    def resident(self, shape: Shape) -> list[int]:
        """The positions of the inputs that stay on the device between requests."""

    @abstractmethod
    def exact(self, shape: Shape, inputs: Sequence[HostArray]) -> list[HostArray]:
        """The outputs, of float64 inputs."""

    @abstractmethod
    def flops(self, shape: Shape, inputs: Sequence[HostArray]) -> int | None: ...

    @abstractmethod
    def unpack(self, key: tuple[str, str], case: Case) -> None:
        """What a program has behind it before its first request: importing and loading."""

    @abstractmethod
    def operation(self, key: tuple[str, str], backend: Any, case: Case) -> Operation: ...

    def is_handwritten(self, key: tuple[str, str]) -> bool:
        return False

    def foreseen_inputs(self, shape: Shape) -> list[Shape]:
        """The shapes that are known without running any of the user's code."""
        return []

    def weights(self) -> int:
        """The elements that it holds besides its inputs."""
        return 0

    @functools.cached_property
    def workload(self) -> Workload:
        """For planning a run. Its outputs and counts are known only once its reference has run."""
        return Workload(
            name=self.name,
            axes="x".join(size.upper() for size in self.sizes),
            inputs=self.foreseen_inputs,
            output=lambda shape: (),
            flops=lambda shape: 0,
            sweep=lambda limits, dtype: list(self.shapes),
            reference=self.exact,
            error_limit=lambda shape, dtype: self.error_limits[dtype],
            dtypes=tuple(ERROR_LIMITS),
            quick_dtypes=self.quick_dtypes,
            choice_of_shapes=() if self.has_other_shapes else self.shapes,
            in_suite=False,
            own=self,
            implementations={key: functools.partial(self.operation, key) for key in self.implementations()},
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "workload"}
