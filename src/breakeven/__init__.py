"""Where should this work run? `__all__` is the public interface; submodules are internal."""

import importlib
from typing import TYPE_CHECKING

from breakeven.core.version import __version__ as __version__

if TYPE_CHECKING:
    from breakeven.answering import Machine, compare, report, summary
    from breakeven.api import load, run
    from breakeven.assertion import assert_placement
    from breakeven.placement.question import Step
    from breakeven.quick_race import race
    from breakeven.user.function import workload
    from breakeven.user.model import model

__all__ = [
    "Machine",
    "Step",
    "assert_placement",
    "compare",
    "load",
    "model",
    "race",
    "report",
    "run",
    "summary",
    "workload",
]

_MODULES = {
    **dict.fromkeys(["Machine", "compare", "report", "summary"], "answering"),
    "Step": "placement.question",
    "assert_placement": "assertion",
    "race": "quick_race",
    "model": "user.model",
    "workload": "user.function",
}


def __getattr__(name: str) -> object:
    # Imports are deferred, so that `--help`, workers and unrelated pytest runs do not have to load pandas.
    if name not in __all__:
        raise AttributeError(f"module 'breakeven' has no attribute {name!r}")
    return getattr(importlib.import_module(f"breakeven.{_MODULES.get(name, 'api')}"), name)


def load_ipython_extension(shell: object) -> None:
    """Add the `%%race` magic. IPython calls this for `%load_ext breakeven`."""
    importlib.import_module("breakeven.quick_race").load_ipython_extension(shell)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
