"""A short hash that changes when the user's code does."""

import contextlib
import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterable
from typing import Any

INSTALLED = tuple(sysconfig.get_paths()[each] for each in ("stdlib", "purelib", "platlib"))


def _source(code: Any) -> object:
    """Of the whole file or notebook cell."""
    with contextlib.suppress(OSError, TypeError):
        return inspect.findsource(code)[0]
    return getattr(code, "__code__", None) and code.__code__.co_code


def _own_modules(names: dict[str, Any], found: dict[str, Any]) -> None:
    """Add those that these globals come from, and theirs in turn."""
    for value in list(names.values()):
        is_code = inspect.isfunction(value) or inspect.isclass(value)
        module = value if inspect.ismodule(value) else sys.modules.get(value.__module__) if is_code else None
        file = vars(module).get("__file__") if module else None
        is_own = module and file and not file.startswith(INSTALLED) and "-packages" not in file
        if module and is_own and module.__name__ not in found and not module.__name__.startswith("breakeven"):
            found[module.__name__] = module
            _own_modules(vars(module), found)


def fingerprint(functions: Iterable[Any], *facts: object) -> str:
    plain, modules = list(map(inspect.unwrap, functions)), dict[str, Any]()
    for each in plain:
        _own_modules(getattr(each, "__globals__", {}), modules)
    sources = sorted({repr(_source(each)) for each in [*plain, *modules.values()]})
    return hashlib.sha256(repr([sources, facts]).encode()).hexdigest()[:8]
