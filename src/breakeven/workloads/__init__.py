"""The kinds of workload, and the workloads that are installed."""

import functools
from collections.abc import Iterable
from importlib.metadata import entry_points
from typing import Any

from breakeven.core.cases import Case, Shape, format_shape, parse_shape, spelling
from breakeven.core.errors import BadInput, unknown
from breakeven.core.params import NO_PARAMS, Params
from breakeven.workloads.array import ArrayWorkload, Part
from breakeven.workloads.operation import Arranged, SingleThreaded
from breakeven.workloads.spec import ANY_LIBRARY, CountedWorkload, Memory, SweepLimits, Workload

# These are what a file in kernels/ needs to declare a workload.
__all__ = ["ANY_LIBRARY", "Arranged", "ArrayWorkload", "Memory", "Part", "SingleThreaded", "SweepLimits"]

DECLARED: dict[str, Any] = {}  # the workloads that the user's code has declared in this process, by name
_adopted: dict[tuple[str, Params], Workload] = {}  # by name and revision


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


def adopt(workload: Workload) -> None:
    """Make the workload's name refer to it in this process, although it is not installed."""
    _adopted[workload.name, workload.revision] = workload


def find(name: str, params: Params = NO_PARAMS) -> Any:
    """Return the workload of this name, at the revision in `params`. The caller knows its kind."""
    return installed().get(name) or _adopted[name, params.only("revision")]


def of(case: Case) -> Any:
    return find(case.workload, case.params)


def select(names: Iterable[str], others: Iterable[str] = ()) -> list[Workload]:
    """Return the installed workloads that these workload or family names stand for.

    An unknown name raises BadInput. Its message also suggests `others`, which are further names that the
    caller accepts.
    """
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
    """Return the one installed workload of this name. Raise BadInput if the name stands for several."""
    members = select([str(name).strip()], others)
    if len(members) > 1:
        raise BadInput(f"{name} is a family: name one of {', '.join(each.name for each in members)}")
    return members[0]


def parse_shape_of(workload: Workload, given: Any) -> Shape:
    """Parse a shape, and raise BadInput unless the workload takes it."""
    shape = parse_shape(spelling(given))
    if workload.takes(shape):
        return shape
    raise BadInput(f"{workload.name} takes a shape of the form {workload.form}, not {format_shape(shape)}")
