"""These types describe what an experiment measures.

An experiment produces ordinary rows: nothing in a row says which experiment asked for it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from breakeven.core.cases import Shape
from breakeven.core.dtypes import FLOAT32, DType
from breakeven.workloads.array import ArrayWorkload
from breakeven.workloads.spec import SweepLimits

# Chooses the shapes for one device. The SweepLimits hold that device's cache and memory sizes.
Shapes: TypeAlias = Callable[[ArrayWorkload, SweepLimits, DType], list[Shape]]


def all_shapes(workload: ArrayWorkload, limits: SweepLimits, dtype: DType) -> list[Shape]:
    return workload.sweep(limits, dtype)


def largest(workload: ArrayWorkload, limits: SweepLimits, dtype: DType) -> list[Shape]:
    """Return only the shape of the sweep that moves the most elements."""
    return [max(workload.sweep(limits, dtype), key=workload.elements_moved)]


def on_accelerators(shapes: Shapes) -> Shapes:
    """Choose `shapes` on an accelerator, and no shapes on a CPU."""
    return lambda workload, limits, dtype: shapes(workload, limits, dtype) if limits.accelerator_bytes else []


def on_cpus(shapes: Shapes) -> Shapes:
    """Choose `shapes` on a CPU, and no shapes on an accelerator."""
    return lambda workload, limits, dtype: [] if limits.accelerator_bytes else shapes(workload, limits, dtype)


def fixed(*shapes: Shape) -> Shapes:
    """Choose the same shapes on every device."""
    return lambda workload, limits, dtype: list(shapes)


@dataclass(frozen=True)
class Arm:
    """An arm is one workload's part in an experiment. It runs on every target that implements it."""

    workload: str
    shapes: Shapes = all_shapes
    dtypes: tuple[DType, ...] = (FLOAT32,)
    impls: tuple[str, ...] = ("default",)
    scopes: tuple[str, ...] = ("kernel", "resident")
    by_cores: bool = False  # repeat the measurement on a growing number of CPU cores


@dataclass(frozen=True)
class Experiment:
    """An experiment is a question about a device, with the measurements that answer it."""

    topic: str
    question: str
    needs: str  # tells the user which rows a finding needs
    arms: tuple[Arm, ...]

    @property
    def name(self) -> str:
        return f"experiment.{self.topic}"
