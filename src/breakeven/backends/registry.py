"""Find the back end of a target, and the targets that `--on` asks for."""

from dataclasses import dataclass

from breakeven.backends.base import Backend
from breakeven.core.errors import BadInput, unknown
from breakeven.core.targets import CPU, Target
from breakeven.devices import installed_backends, installed_specs
from breakeven.devices.spec import BackendSpec


def adapter(target: Target) -> type[Backend]:
    found = installed_backends()[target.backend]
    assert issubclass(found, Backend)
    return found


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
        if of_kind := [
            str(spec) for spec in installed_specs() if spec.kind == Target.parse(f":{spelling}").kind
        ]:
            raise BadInput(f"unknown target {text!r}: name the library too, as in {','.join(of_kind)}")
        raise unknown("target", text, installed_backends())

    def __str__(self) -> str:
        return ":".join(str(part) for part in (self.library, self.kind, self.index) if part is not None)

    @property
    def specs(self) -> list[BackendSpec]:
        """Return the specs of the back ends that this pattern matches."""
        return [
            each
            for each in installed_specs()
            if each.library == self.library and self.kind in (None, each.kind)
        ]

    @property
    def cpu_fallback(self) -> "TargetPattern":
        """Return the same library on the CPU, or numpy if the library has no back end there."""
        same_library = TargetPattern(self.library, CPU)
        return same_library if same_library.specs else TargetPattern("numpy", CPU)

    def matches(self, target: Target) -> bool:
        return adapter(target).spec in self.specs and self.index in (None, target.index)
