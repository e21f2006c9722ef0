"""A case is a workload, a shape and a dtype. A scope is what the clock covers."""

import functools
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from breakeven.core.dtypes import DType
from breakeven.core.errors import BadInput, unknown

Shape = tuple[int, ...]

SCOPES = ("kernel", "resident", "request", "cold")
# 18 digits keep every size within 64 bits.
SHAPE = re.compile(r"\s*-?[0-9]{1,18}\s*(?:x\s*-?[0-9]{1,18}\s*)*")


@dataclass(frozen=True)
class Case:
    workload: str
    shape: Shape
    dtype: DType
    params: tuple[tuple[str, int], ...] = ()  # those that change what is computed, such as a stride

    def __str__(self) -> str:
        params = "".join(f" {key}={value}" for key, value in self.params)
        return f"{self.workload} {format_shape(self.shape)} {self.dtype}{params}"


def format_shape(shape: Shape) -> str:
    return "x".join(map(str, shape))


def is_shape(value: object) -> bool:
    return isinstance(value, tuple) and bool(value) and all(isinstance(size, Integral) for size in value)


def spelling(value: Any) -> str:
    """As on the command line, where Python also allows a tuple for a shape and numpy's own dtypes."""
    return format_shape(value) if is_shape(value) else getattr(value, "__name__", str(value))


def comma_items(given: object) -> list[str]:
    """Return the items of one value, of a comma list, or of several of either."""
    values = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return [item.strip() for value in values if value is not None for item in spelling(value).split(",")]


def parse_number(given: object) -> float:
    """Return NaN for anything that is not a number, so that it fails every check of a range."""
    try:
        return float(str(given))
    except ValueError:
        return math.nan


def parse_count(what: str, given: object) -> int:
    text = str(given)
    if not (text.isascii() and text.isdecimal() and len(text) < 10 and int(text)):
        raise BadInput(f"{what} must be a whole number from 1 to 999999999, not {text!r}")
    return int(text)


def parse_share(what: str, given: object) -> float:
    """From "10%" or 0.1. A bare 10 could mean either, and is refused."""
    text = str(given).strip()
    share = parse_number(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 0 <= share < (math.inf if text.endswith("%") else 1):
        raise BadInput(f"{what} must be a percentage such as 10%, or a fraction below 1, not {given!r}")
    return share


@functools.lru_cache(maxsize=2**12)
def parse_shape(text: str) -> Shape:
    if not SHAPE.fullmatch(plain := text.lower().replace("×", "x")):
        raise BadInput(f"malformed shape {text!r}: write whole numbers joined by x, such as 512x512x512")
    shape = tuple(map(int, plain.split("x")))
    if min(shape) < 1:
        raise BadInput(f"shape {text!r} has a size of {min(shape)}: every size must be at least 1")
    return shape


def parse_scope(text: str) -> str:
    scope = text.strip().lower()
    if scope not in SCOPES:
        raise unknown("scope", text, SCOPES)
    return scope
