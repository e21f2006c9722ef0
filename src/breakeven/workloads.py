"""What a workload must state about itself, and the registry of those installed."""

import enum
import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from breakeven.cases import Case, Shape
from breakeven.dtypes import FLOAT32, FLOATS, DType
from breakeven.errors import unknown

if TYPE_CHECKING:
    from breakeven.backends.base import Backend

Array: TypeAlias = Any  # of any library
HostArray: TypeAlias = np.ndarray[Any, Any]
Index: TypeAlias = Any

# operation(*inputs, out) returns the result: `out` itself, unless the library's arrays are immutable.
Operation: TypeAlias = Callable[..., Array]


@dataclass(frozen=True)
class SingleThreaded:
    """An operation that leaves its library's thread pool unused."""

    operation: Operation


Implementation: TypeAlias = Callable[["Backend", Case], Operation | SingleThreaded]


class Memory(enum.Enum):
    DEVICE = enum.auto()
    HOST = enum.auto()
    PINNED = enum.auto()


@dataclass(frozen=True)
class Reach:
    """How far a sweep must go on this machine."""

    full: bool
    cache_bytes: int
    accelerator_bytes: int  # of the smallest accelerator in the run; 0 without one


@dataclass(frozen=True)
class Part:
    """A piece of the output, and the pieces of the inputs that determine it."""

    output: Index
    inputs: tuple[Index, ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class Workload:
    name: str
    axes: str  # the meaning of a shape, such as "MxKxN"
    inputs: Callable[[Shape], list[Shape]]
    output: Callable[[Shape], Shape]
    flops: Callable[[Shape], int]
    sweep: Callable[[Reach, DType], list[Shape]]
    reference: Callable[..., Any]  # float64 inputs -> float64 result
    error_limit: Callable[[Shape, DType], float]
    # Where the reference can cancel to nothing: its expected norm, from the inputs.
    expected_norm: Callable[..., float] = lambda *inputs: 0.0
    # The pieces to check, where the whole reference would take too long or too much room.
    parts: Callable[[Shape], list[Part] | None] = lambda shape: None
    # Shapes of one series differ in size alone, so that a range of them means something.
    series: Callable[[Shape], str] = lambda shape: ""
    dtypes: tuple[DType, ...] = FLOATS
    quick_dtypes: tuple[DType, ...] = (FLOAT32,)
    scopes: tuple[str, ...] = ("kernel", "resident", "request")
    quick_cold: Shape | None = None
    only_shape: Shape | None = None
    is_copy: bool = False  # must be bit-exact, and no alias of its input
    source: Memory = Memory.DEVICE
    destination: Memory = Memory.DEVICE
    implementations: dict[tuple[str, str], Implementation] = field(default_factory=dict)

    def on(self, *libraries: str, impl: str = "default") -> Callable[[Implementation], Implementation]:
        """Register the decorated set-up function as an implementation."""

        def register(implementation: Implementation) -> Implementation:
            self.implementations.update({(library, impl): implementation for library in libraries})
            return implementation

        return register

    @property
    def family(self) -> str:
        return self.name.partition(".")[0]

    def takes(self, shape: Shape) -> bool:
        return len(shape) == self.axes.count("x") + 1 and self.only_shape in (None, shape)

    def elements_in(self, shape: Shape) -> int:
        return sum(map(math.prod, self.inputs(shape)))

    def elements_out(self, shape: Shape) -> int:
        return math.prod(self.output(shape))

    def elements_moved(self, shape: Shape) -> int:
        """Read plus written. What crosses a link counts once, and a scalar result not at all."""
        written = self.output(shape) if self.source is self.destination else ()
        return self.elements_in(shape) + (math.prod(written) if written else 0)


@functools.cache
def installed() -> dict[str, Workload]:
    groups = sorted(entry_points(group="breakeven.workloads"), key=lambda entry: entry.name != "builtin")
    return {workload.name: workload for entry in groups for workload in entry.load()}


def select(names: Iterable[str]) -> list[Workload]:
    """The workloads that these workload or family names stand for, each once."""
    workloads = installed().values()
    chosen: dict[str, Workload] = {}
    for name in names:
        members = {each.name: each for each in workloads if name.lower() in (each.name, each.family)}
        if not members:
            valid = dict.fromkeys(text for each in workloads for text in (each.family, each.name))
            raise unknown("workload", name, valid)
        chosen |= members
    return list(chosen.values())
