"""The kinds of workload, and the list of those that are installed."""

import functools
from collections.abc import Iterable
from importlib.metadata import entry_points
from typing import Any

from breakeven.core.cases import Shape, format_shape, parse_shape, spelling
from breakeven.core.errors import BadInput, unknown
from breakeven.workloads.array import ArrayWorkload, Part
from breakeven.workloads.operation import Arranged, SingleThreaded
from breakeven.workloads.spec import ANY_LIBRARY, CountedWorkload, Memory, SweepLimits, Workload

# These are what a file in kernels/ needs to declare a workload.
__all__ = ["ANY_LIBRARY", "Arranged", "ArrayWorkload", "Memory", "Part", "SingleThreaded", "SweepLimits"]


@functools.cache
def installed() -> dict[str, Workload]:
    """Return the workloads of every package that has our entry point, the built-in ones first."""
    groups = sorted(entry_points(group="breakeven.workloads"), key=lambda entry: entry.name != "builtin")
    return {workload.name: workload for group in groups for workload in group.load()}


@functools.cache
def counted() -> dict[str, CountedWorkload]:
    """Return the installed workloads whose FLOPs and bytes follow from their shape."""
    return {name: each for name, each in installed().items() if isinstance(each, CountedWorkload)}


def is_installed(name: str) -> bool:
    """Return whether this is the name of an installed workload, or of a family of them."""
    return any(name in (each.name, each.family) for each in installed().values())


_adopted: dict[str, Workload] = {}


def adopt(workload: Workload) -> None:
    """Make the workload's name refer to it in this process, although it is not installed."""
    _adopted[workload.name] = workload


def find(name: str) -> Any:
    """Return the workload of this name. The caller knows its kind from the job."""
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
