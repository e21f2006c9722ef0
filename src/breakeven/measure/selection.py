"""Pick out the user's own workloads from those that a run names, and load them."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

from breakeven import workloads
from breakeven.core.errors import BadInput
from breakeven.experiments.definitions import FAMILY
from breakeven.user import files
from breakeven.user.workload import UserWorkload
from breakeven.workloads import DECLARED
from breakeven.workloads.spec import Workload

# Loading a file may download a model, so its time limit is this many times the usual one.
LOADING_TIME_FACTOR = 10


def _items(given: Any) -> Iterator[Any]:
    """Yield each item that was given. A text is split at its commas, unless it names a file."""
    several = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for each in several:
        text = os.fspath(each) if isinstance(each, os.PathLike) else each
        if isinstance(text, str) and not os.path.isfile(text.rpartition(".py")[0] + ".py"):  # noqa: PTH113
            yield from (part.strip() for part in text.split(","))
        else:
            yield text


def _adopt(definitions: list[UserWorkload]) -> list[Workload]:
    """Register the user's workloads in this process. Raise BadInput if a name is already taken."""
    names = [each.name for each in definitions]
    for name in names:
        if name == FAMILY or workloads.is_installed(name):
            raise BadInput(f"{name} is a built-in workload: give yours another, as in name='my_{name}'")
        if names.count(name) > 1:
            raise BadInput(f"two workloads are called {name}: give one of them another name=")
    for each in definitions:
        workloads.adopt(each.packed())
    return list(map(workloads.find, names))


def split(given: Any, time_limit: float) -> tuple[list[Workload], list[Any]]:
    """Return the user's workloads, and the remaining names.

    A user's function or model may be given as an object, by its name, or by its file.
    """
    definitions: list[UserWorkload] = []
    others = []
    for each in dict.fromkeys(_items(given)):
        name = str(each).lower()
        if isinstance(each, UserWorkload):
            definitions.append(each)
        elif isinstance(each, str) and files.is_file(each):
            definitions += files.with_file(each, files.packed, LOADING_TIME_FACTOR * time_limit)
        elif name in DECLARED and not workloads.is_installed(name):
            definitions.append(DECLARED[name])
        elif callable(each):
            kind = getattr(each, "__name__", type(each).__name__)
            raise BadInput(f"{kind} is not a workload yet: make it one with @be.workload or be.model")
        else:
            others.append(each)
    return _adopt(list(dict.fromkeys(definitions))), others
