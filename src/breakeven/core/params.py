"""The values that a case, a job or a row has on its axes, as in `block=64;threads=2`."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import TypeAlias

Value: TypeAlias = bool | int | float | str


def parse_value(text: str) -> Value:
    """Return the boolean or the number that is written exactly so, or else the text, such as a commit's."""
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            if str(number := kind(text)) == text:
                return number
    return {"True": True, "False": False}.get(text, text)


class Params(Mapping[str, Value]):
    """An immutable mapping. Two are equal if they are written alike, so 1, 1.0 and True all differ."""

    def __init__(self, values: Mapping[str, Value] | None = None) -> None:
        self._values = dict(sorted((values or {}).items()))
        self._text = ";".join(f"{key}={value}" for key, value in self._values.items())

    @staticmethod
    @functools.lru_cache(maxsize=2**14)
    def parse(text: str) -> "Params":
        pairs = (pair.partition("=") for pair in text.split(";") if pair)
        return Params({key: parse_value(value) for key, _, value in pairs})

    def __getitem__(self, key: str) -> Value:
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Params) and self._text == other._text

    def __or__(self, other: Mapping[str, Value]) -> "Params":
        return Params({**self._values, **other}) if other else self

    def count(self, key: str) -> int:
        """Return the value of an axis that counts something, or 0 if there is none."""
        value = self._values.get(key)
        return value if type(value) is int and 0 < value < 10**9 else 0

    def has(self, other: "Params") -> bool:
        return other._values.items() <= self._values.items()

    def only(self, *keys: str) -> "Params":
        return self and Params({key: x for key, x in self._values.items() if key in keys})

    def without(self, *keys: str) -> "Params":
        return self and Params({key: x for key, x in self._values.items() if key not in keys})


NO_PARAMS = Params()
