"""What an experiment measures. Its rows are ordinary ones, and nothing marks them as its own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from breakeven.core.cases import Shape
from breakeven.core.dtypes import FLOAT32, DType
from breakeven.workloads.array import ArrayWorkload
from breakeven.workloads.spec import SweepLimits

# The shapes for one device, whose own cache and memory are in the Reach.
Shapes: TypeAlias = Callable[[ArrayWorkload, SweepLimits, DType], list[Shape]]


def whole_sweep(workload: ArrayWorkload, limits: SweepLimits, dtype: DType) -> list[Shape]:
    return workload.sweep(limits, dtype)


def largest(workload: ArrayWorkload, limits: SweepLimits, dtype: DType) -> list[Shape]:
    return [max(workload.sweep(limits, dtype), key=workload.elements_moved)]


def on_accelerators(shapes: Shapes) -> Shapes:
    return lambda workload, limits, dtype: shapes(workload, limits, dtype) if limits.accelerator_bytes else []


def on_cpus(shapes: Shapes) -> Shapes:
    return lambda workload, limits, dtype: [] if limits.accelerator_bytes else shapes(workload, limits, dtype)


def fixed(*shapes: Shape) -> Shapes:
    return lambda workload, limits, dtype: list(shapes)


@dataclass(frozen=True)
class Arm:
    """One workload's part in an experiment, on every target that has it."""

    workload: str
    shapes: Shapes = whole_sweep
    dtypes: tuple[DType, ...] = (FLOAT32,)
    impls: tuple[str, ...] = ("default",)
    scopes: tuple[str, ...] = ("kernel", "resident")
    by_cores: bool = False  # on more and more of a CPU's cores


@dataclass(frozen=True)
class Experiment:
    topic: str
    question: str
    needs: str  # the least rows for a finding
    arms: tuple[Arm, ...]

    @property
    def name(self) -> str:
        return f"experiment.{self.topic}"
