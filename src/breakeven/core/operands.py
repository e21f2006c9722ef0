"""The `inputs` column: each input's shape, a resident one in brackets, as in "16x256 [256x256]"."""

from collections.abc import Iterable
from typing import NamedTuple

from breakeven.core.cases import Shape, format_shape, parse_shape


class Operand(NamedTuple):
    shape: Shape
    is_resident: bool


def format_operands(operands: Iterable[Operand]) -> str:
    """A scalar, or an empty array, is written as one element."""
    texts = [(format_shape(x.shape) if x.shape and all(x.shape) else "1", x.is_resident) for x in operands]
    return " ".join(f"[{text}]" if is_resident else text for text, is_resident in texts)


def parse_operands(text: str) -> list[Operand]:
    return [
        Operand(parse_shape(word[1:-1] if is_resident else word), is_resident)
        for word in text.split()
        for is_resident in [word.startswith("[") and word.endswith("]")]
    ]
