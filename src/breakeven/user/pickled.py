"""Carries the user's code and data to a worker, which unpacks only what it runs."""

import contextlib
import functools
import inspect
import pickle
import sys
from dataclasses import dataclass
from typing import Any

from breakeven.core.errors import BadInput, one_line


@dataclass(frozen=True, eq=False)
class Pickled:
    value: Any = None
    pickled: bytes | None = None
    folders: tuple[str, ...] = ()  # where the modules that it names may be

    def packed(self, what: str) -> "Pickled":
        """A function's own module goes by value, as importing that would run the user's script again."""
        if self.pickled is not None:
            return self
        import cloudpickle

        home = sys.modules.get(self.value.__module__) if inspect.isfunction(self.value) else None
        with contextlib.ExitStack() as undo:
            if home and home.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(home)
                undo.callback(cloudpickle.unregister_pickle_by_value, home)
            try:
                return Pickled(pickled=cloudpickle.dumps(self.value), folders=tuple(sys.path))
            except Exception as error:
                raise BadInput(
                    f"{what} uses something that cannot be sent to another process: {one_line(error)}"
                ) from None

    @functools.cached_property
    def contents(self) -> Any:
        if self.pickled is None:
            return self.value
        # At the end, so that a torch.py in the user's folder hides nothing.
        sys.path += [folder for folder in self.folders if folder not in sys.path]
        return pickle.loads(self.pickled)
