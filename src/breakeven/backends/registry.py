"""Find the back ends, from the files in this folder whose names end in `_backend.py`."""

import functools
import importlib
import pkgutil
from dataclasses import dataclass

from breakeven import backends
from breakeven.backends.base import Backend
from breakeven.backends.spec import BackendSpec
from breakeven.core.errors import BadInput, unknown
from breakeven.core.targets import CPU, Target


@functools.cache
def adapters() -> dict[str, type[Backend]]:
    """Return every class that declares a `spec`, by its name, such as `torch:cuda`."""
    names = [each.name for each in pkgutil.iter_modules(backends.__path__) if each.name.endswith("_backend")]
    modules = [importlib.import_module(f"{backends.__name__}.{name}") for name in names]
    classes = [each for module in modules for each in vars(module).values() if isinstance(each, type)]
    found = [each for each in classes if issubclass(each, Backend) and "spec" in vars(each)]
    return {str(each.spec): each for each in sorted(found, key=lambda each: each.spec.order)}


def adapter(target: Target) -> type[Backend]:
    return adapters()[target.backend]


def specs() -> list[BackendSpec]:
    return [each.spec for each in adapters().values()]


def device_kinds() -> set[str]:
    return {spec.kind for spec in specs()}


@dataclass(frozen=True)
class TargetPattern:
    """A pattern is what `--on` asks for: a library, one kind of its devices, or one device."""

    library: str
    kind: str | None = None
    index: int | None = None

    @staticmethod
    def parse(text: str) -> "TargetPattern":
        """Parse a text such as `torch` or `torch:cuda:1`. Raise BadInput unless a back end matches it."""
        spelling = text.strip().lower()
        target, colons = Target.parse(spelling), spelling.count(":")
        kind, index = target.kind if colons else None, target.index if colons > 1 else None
        pattern = TargetPattern(target.library, kind, index)
        if pattern.specs and (target.is_accelerator or pattern.index is None):
            return pattern
        if of_kind := [str(spec) for spec in specs() if spec.kind == Target.parse(f":{spelling}").kind]:
            raise BadInput(f"unknown target {text!r}: name the library too, as in {','.join(of_kind)}")
        raise unknown("target", text, adapters())

    def __str__(self) -> str:
        return ":".join(str(part) for part in (self.library, self.kind, self.index) if part is not None)

    @property
    def specs(self) -> list[BackendSpec]:
        """Return the specs of the back ends that this pattern matches."""
        return [each for each in specs() if each.library == self.library and self.kind in (None, each.kind)]

    @property
    def cpu_fallback(self) -> "TargetPattern":
        """Return the same library on the CPU, or numpy if the library has no back end there."""
        same_library = TargetPattern(self.library, CPU)
        return same_library if same_library.specs else TargetPattern("numpy", CPU)

    def matches(self, target: Target) -> bool:
        return adapter(target).spec in self.specs and self.index in (None, target.index)
