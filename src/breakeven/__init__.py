"""Where should this work run? `__all__` is the public interface; submodules are internal."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from breakeven.api import load, run
    from breakeven.assertion import assert_placement
    from breakeven.machine import Machine
    from breakeven.own.function import workload
    from breakeven.own.model import model
    from breakeven.placement.question import Step

__all__ = ["Machine", "Step", "assert_placement", "load", "model", "run", "workload"]
__version__ = "0.2.0"

_HOMES = {
    "Machine": "machine",
    "Step": "placement.question",
    "assert_placement": "assertion",
    "model": "own.model",
    "workload": "own.function",
}


def __getattr__(name: str) -> object:
    # Deferred, so that `--help`, workers and unrelated pytest runs do not pay for pandas.
    if name not in __all__:
        raise AttributeError(f"module 'breakeven' has no attribute {name!r}")
    return getattr(importlib.import_module(f"breakeven.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
