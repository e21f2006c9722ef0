"""Where should this work run? The public interface is `run` and `load`; submodules are internal."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from breakeven.api import load, run

__all__ = ["load", "run"]
__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    # Deferred, so that `--help`, workers and unrelated pytest runs do not pay for pandas.
    if name not in __all__:
        raise AttributeError(f"module 'breakeven' has no attribute {name!r}")
    from breakeven import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
