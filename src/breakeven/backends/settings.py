"""Keep a library's global settings to the version that changes them, as its rivals share the process."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple


class Setting(NamedTuple):
    """Reads and writes one setting."""

    read: Callable[[], Any]
    write: Callable[[Any], object]

    @classmethod
    def attributes(cls, owner: Any, names: str) -> list["Setting"]:
        def setting(name: str) -> Setting:
            return cls(lambda: getattr(owner, name), lambda value: setattr(owner, name, value))

        return list(map(setting, names.split()))


def _values(settings: Sequence[Setting]) -> dict[int, Any]:
    found = {}
    for number, each in enumerate(settings):
        # torch refuses to read an older flag that disagrees with a newer one, and its versions differ.
        with contextlib.suppress(RuntimeError, AttributeError):
            found[number] = each.read()
    return found


def _apply(settings: Sequence[Setting], wanted: dict[int, Any]) -> None:
    for number, value in wanted.items():
        if _values([settings[number]]) != {0: value}:
            settings[number].write(value)


@contextlib.contextmanager
def kept_apart(settings: Sequence[Setting], own: dict[int, Any]) -> Iterator[None]:
    """Give the block its `own` values, which it may change, and put the others back afterwards."""
    before = _values(settings)
    _apply(settings, own)
    try:
        yield
    finally:
        own.clear()
        own.update(_values(settings))
        _apply(settings, before)
