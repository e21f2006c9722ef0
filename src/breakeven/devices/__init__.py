"""What a back end is, and which ones are installed. Finding that out imports none of their libraries."""

import functools
import importlib
import pkgutil
from collections.abc import Iterator
from importlib.metadata import entry_points
from types import ModuleType

from breakeven.devices.runtime import Runtime
from breakeven.devices.spec import BackendSpec


def _modules(named: ModuleType) -> Iterator[ModuleType]:
    """Yield an entry point's module and, if it is a package, its modules whose names end in `_backend`."""
    yield named
    for each in pkgutil.iter_modules(getattr(named, "__path__", [])):
        if each.name.endswith("_backend"):
            yield importlib.import_module(f"{named.__name__}.{each.name}")


@functools.cache
def installed_backends() -> dict[str, type[Runtime]]:
    """Return every installed class that declares a `spec`, by its name, such as `torch:cuda`."""
    modules = [each for entry in entry_points(group="breakeven.backends") for each in _modules(entry.load())]
    classes = [each for module in modules for each in vars(module).values() if isinstance(each, type)]
    found = [each for each in classes if issubclass(each, Runtime) and "spec" in vars(each)]
    return {str(each.spec): each for each in sorted(found, key=lambda each: each.spec.order)}


def installed_specs() -> list[BackendSpec]:
    return [each.spec for each in installed_backends().values()]


def installed_kinds() -> set[str]:
    return {spec.kind for spec in installed_specs()}
