"""Format and parse the `inputs` column of a row.

The column lists the shape of each input, with a resident input in brackets, as in "16x256 [256x256]".
"""

from collections.abc import Iterable
from typing import NamedTuple

from breakeven.core.cases import Shape, format_shape, parse_shape


class Operand(NamedTuple):
    """An operand is one input. A resident one stays on the device, so that no request uploads it."""

    shape: Shape
    is_resident: bool


def format_operands(operands: Iterable[Operand]) -> str:
    """Return the text of the `inputs` column. A scalar or an empty array is written as one element."""
    texts = [(format_shape(x.shape) if x.shape and all(x.shape) else "1", x.is_resident) for x in operands]
    return " ".join(f"[{text}]" if is_resident else text for text, is_resident in texts)


def parse_operands(text: str) -> list[Operand]:
    """Return the operands that the text of the `inputs` column lists."""
    words = [(word, word.startswith("[") and word.endswith("]")) for word in text.split()]
    return [Operand(parse_shape(word[1:-1] if bracketed else word), bracketed) for word, bracketed in words]
