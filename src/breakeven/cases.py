"""A case is a workload, a shape and a dtype. A scope is what the clock covers."""

import re
from dataclasses import dataclass

from breakeven.dtypes import DType
from breakeven.errors import BadInput, unknown

Shape = tuple[int, ...]

SCOPES = ("kernel", "resident", "request", "cold")


@dataclass(frozen=True)
class Case:
    workload: str
    shape: Shape
    dtype: DType

    def __str__(self) -> str:
        return f"{self.workload} {format_shape(self.shape)} {self.dtype}"


def format_shape(shape: Shape) -> str:
    return "x".join(map(str, shape))


def parse_shape(text: str) -> Shape:
    sizes = [size.strip() for size in re.split("[xX×]", text)]
    # 18 digits keep every size within 64 bits.
    if not all(re.fullmatch(r"-?[0-9]{1,18}", size) for size in sizes):
        raise BadInput(f"malformed shape {text!r}: write whole numbers joined by x, such as 512x512x512")
    shape = tuple(map(int, sizes))
    if min(shape) < 1:
        raise BadInput(f"shape {text!r} has a size of {min(shape)}: every size must be at least 1")
    return shape


def parse_scope(text: str) -> str:
    scope = text.strip().lower()
    if scope not in SCOPES:
        raise unknown("scope", text, SCOPES)
    return scope
