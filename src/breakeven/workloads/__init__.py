"""What a workload must state about itself, and the registry of those installed."""

import enum
import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from typing import Any, TypeAlias

from breakeven.core.arrays import Array, HostArray, Operation
from breakeven.core.cases import Case, Shape, format_shape, parse_shape, spelling
from breakeven.core.dtypes import FLOAT32, FLOATS, DType
from breakeven.core.errors import BadInput, unknown
from breakeven.core.targets import Target
from breakeven.workloads.collective import Collective

Index: TypeAlias = Any


@dataclass(frozen=True)
class SingleThreaded:
    """An operation that leaves its library's thread pool unused."""

    operation: Operation


@dataclass(frozen=True)
class Arranged:
    """An operation that needs its inputs in another layout. Only a request pays for the arranging."""

    operation: Operation
    arrange: Callable[..., Sequence[Array]]


Implementation: TypeAlias = Callable[[Any, Case], Operation | SingleThreaded | Arranged]  # of a Backend


class Memory(enum.Enum):
    DEVICE = enum.auto()
    HOST = enum.auto()
    PINNED = enum.auto()


@dataclass(frozen=True)
class SweepLimits:
    """How far a sweep must go on this machine."""

    full: bool
    cache_bytes: int
    accelerator_bytes: int  # of the smallest accelerator in the run; 0 without one
    native: frozenset[str] = frozenset()  # the narrow dtypes that the CPU has instructions to multiply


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
    sweep: Callable[[SweepLimits, DType], list[Shape]]
    reference: Callable[..., Any]  # float64 inputs -> float64 result
    error_limit: Callable[[Shape, DType], float]
    # What the reference needs of the shape, beyond its inputs' own sizes.
    keywords: Callable[[Shape], dict[str, int]] = lambda shape: {}
    # By position, the inputs that are not standard normal. Whole numbers keep their own dtype.
    special_inputs: Callable[[Case], Mapping[int, HostArray]] | None = None
    # Elements read and written, where that is not each input and the output once.
    traffic: Callable[[Shape], int] | None = None
    # Further axes of a case, each with the values that are measured unless others are asked for.
    params: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    # Where the reference can cancel to nothing: its expected norm, from the inputs.
    expected_norm: Callable[..., float] = lambda *inputs, **keywords: 0.0
    # The pieces to check, where the whole reference would take too long or too much room.
    parts: Callable[[Shape], list[Part] | None] = lambda shape: None
    # Shapes of one series differ in size alone, so that a range of them means something.
    series: Callable[[Shape], str] = lambda shape: ""
    dtypes: tuple[DType, ...] = FLOATS
    quick_dtypes: tuple[DType, ...] = (FLOAT32,)
    scopes: tuple[str, ...] = ("kernel", "resident", "request")
    quick_cold: Shape | None = None
    full_cold: Shape | None = None
    only_shape: Shape | None = None
    choice_of_shapes: tuple[Shape, ...] = ()  # where the user's arrays fix them
    resident: tuple[int, ...] = ()  # the positions of the inputs that no request uploads
    collective: Collective | None = None  # of one that several ranks run together
    own: Any = None  # of one made by `be.workload` or `be.model`
    # Why nothing can be said of a shape, for a workload that is known only by its rows.
    doubt: Callable[[Shape], str | None] = lambda shape: None
    in_suite: bool = True  # by the suites; otherwise it runs when it is named, or in an experiment
    measures_peak_memory: bool = False  # its rows get `peak_bytes`
    is_copy: bool = False  # must be bit-exact, and no alias of its input
    source: Memory = Memory.DEVICE
    destination: Memory = Memory.DEVICE
    implementations: dict[tuple[str, str], Implementation] = field(default_factory=dict)

    def on(self, *libraries: str, impl: str = "default") -> Callable[[Implementation], Implementation]:
        """Register the decorated set-up function, for a library or for one kind of its devices."""

        def register(implementation: Implementation) -> Implementation:
            self.implementations.update({(library, impl): implementation for library in libraries})
            return implementation

        return register

    def key(self, target: Target, impl: str) -> tuple[str, str]:
        """Of `implementations`. One for the kind of device comes before one for the whole library."""
        specific = str(target.driver), impl
        return specific if specific in self.implementations else (target.library, impl)

    def implementation(self, target: Target, impl: str = "default") -> Implementation | None:
        return self.implementations.get(self.key(target, impl))

    def also(self, impl: str, *libraries: str, same_as: str = "default") -> None:
        """A second name for implementations that are there."""
        self.implementations.update({(each, impl): self.implementations[each, same_as] for each in libraries})

    @property
    def stays_on_device(self) -> bool:
        return self.source is self.destination is Memory.DEVICE and not self.collective

    @property
    def family(self) -> str:
        return self.name.partition(".")[0]

    def takes(self, shape: Shape) -> bool:
        if self.choice_of_shapes:
            return shape in self.choice_of_shapes
        return len(shape) == self.axes.count("x") + 1 and self.only_shape in (None, shape)

    @property
    def form(self) -> str:
        choice = ", ".join(map(format_shape, self.choice_of_shapes))
        return f"{self.axes} (one of {choice})" if choice else self.axes

    def moving(self, shape: Shape) -> list[Shape]:
        return [each for position, each in enumerate(self.inputs(shape)) if position not in self.resident]

    def elements_in(self, shape: Shape) -> int:
        return sum(map(math.prod, self.inputs(shape)))

    def elements_out(self, shape: Shape) -> int:
        return math.prod(self.output(shape))

    def elements_moved(self, shape: Shape) -> int:
        """Read plus written. What crosses a link counts once, and a scalar result not at all."""
        if self.traffic:
            return self.traffic(shape)
        written = self.output(shape) if self.source is self.destination else ()
        return self.elements_in(shape) + (math.prod(written) if written else 0)

    def bytes_in(self, shape: Shape, dtype: DType) -> int:
        return self.elements_in(shape) * dtype.itemsize

    def bytes_out(self, shape: Shape, dtype: DType) -> int:
        return self.elements_out(shape) * dtype.result.itemsize

    def bytes_moved(self, shape: Shape, dtype: DType) -> int:
        widening = dtype.result.itemsize - dtype.itemsize
        return self.elements_moved(shape) * dtype.itemsize + self.elements_out(shape) * widening

    def footprint(self, shape: Shape, dtype: DType) -> int:
        return self.bytes_in(shape, dtype) + self.bytes_out(shape, dtype)


@functools.cache
def installed() -> dict[str, Workload]:
    groups = sorted(entry_points(group="breakeven.workloads"), key=lambda entry: entry.name != "builtin")
    found = (each if isinstance(each, Workload) else each.workload for x in groups for each in x.load())
    return {workload.name: workload for workload in found}


_adopted: dict[str, Workload] = {}


def adopt(own: Any) -> None:
    """Make it the one that its name means to the jobs of this process."""
    _adopted[own.name] = own.workload


def find(name: str) -> Workload:
    return installed().get(name) or _adopted[name]


def select(names: Iterable[str], others: Iterable[str] = ()) -> list[Workload]:
    """The workloads that these workload or family names stand for. `others` are valid elsewhere."""
    workloads = installed().values()
    chosen: dict[str, Workload] = {}
    for name in names:
        members = {each.name: each for each in workloads if name.lower() in (each.name, each.family)}
        if not members:
            valid = dict.fromkeys(text for each in workloads for text in (each.family, each.name))
            raise unknown("workload", name, valid | dict.fromkeys(others))
        chosen |= members
    return list(chosen.values())


def parse_workload(name: object, others: Iterable[str] = ()) -> Workload:
    members = select([str(name).strip()], others)
    if members[1:]:
        raise BadInput(f"{name} is a family: name one of {', '.join(each.name for each in members)}")
    return members[0]


def parse_shape_of(workload: Workload, given: Any) -> Shape:
    shape = parse_shape(spelling(given))
    if not workload.takes(shape):
        raise BadInput(
            f"{workload.name} takes a shape of the form {workload.form}, not {format_shape(shape)}"
        )
    return shape
