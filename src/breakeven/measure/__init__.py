"""This package turns options into measured rows. `run` is the only way to start a run."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from breakeven.measure.entry import run as run


def __getattr__(name: str) -> object:
    # Every worker imports this package too, and must not have to load the engine and its statistics.
    if name != "run":
        raise AttributeError(name)
    from breakeven.measure.entry import run

    return run
