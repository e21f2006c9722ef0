"""From a column's cells to its values, each checked."""

import math
import re
import warnings
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from breakeven.core.cases import PLAIN_SHAPE, format_shape, parse_scope, parse_shape
from breakeven.core.dtypes import parse_dtype
from breakeven.core.errors import BadInput, unknown
from breakeven.core.operands import format_operands, parse_operands
from breakeven.results.cells import unguard
from breakeven.results.row import COLUMNS, FORMAT, SOURCES, STATUSES, Row

_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")
# A comma here cannot be a thousands separator, whatever the file's delimiter.
_CLEARLY_DECIMAL = re.compile(r"0,[0-9]+|[0-9],[0-9]+[eE].+")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([.,'\s])[0-9]{3}(\1[0-9]{3}){0,9}")
# A positive number as Python writes it. Whole runs of these need no further look.
_OURS = r"(?:0\.0{0,20}+[1-9][0-9]*+|[1-9][0-9]{0,20}+(?:\.[0-9]++)?+)(?:e-[0-9]{2})?+"
_ALL_OURS = re.compile(rf"(?:(?:{_OURS})?+\0)*+")
_ALL_OUR_LISTS = re.compile(rf"(?:{_OURS}(?: (?!\0)|\0)|\0)*+")
MAX_REMEMBERED = 2**16


class RoundedShape(UserWarning):
    """A spreadsheet has dropped digits that say which case a row is of."""


def _decimal(cell: str, decimal_comma: bool) -> Decimal:
    plain = cell.replace(",", ".") if decimal_comma or _CLEARLY_DECIMAL.fullmatch(cell) else cell
    if not _NUMBER.fullmatch(plain):
        raise BadInput(f"{cell!r} is not a plain number")
    if (number := Decimal(plain)) < 0:
        raise BadInput(f"{cell} is negative")
    return number


def _count(cell: str, decimal_comma: bool) -> int:
    if cell.isascii() and cell.isdecimal() and len(cell) < 20:
        return int(cell)
    if re.fullmatch(r"[1-9][0-9]{0,2}[.,]000", cell):
        raise BadInput(f"{cell!r} may have a thousands separator: write the digits alone")
    if grouped := _GROUPED.fullmatch(cell):
        return int(cell.replace(grouped[1], ""))
    if (number := _decimal(cell, decimal_comma)) != number.to_integral_value():
        raise BadInput(f"{cell} is not a whole number")
    if number.adjusted() > 100:
        raise BadInput(f"{cell} is too large")
    return int(number)


def _seconds(cell: str, decimal_comma: bool) -> float:
    if not 1e-100 < (seconds := float(_decimal(cell, decimal_comma))) < 1e100:
        raise BadInput(f"{cell} is not a possible time: leave an unknown one empty")
    return seconds


def _times(cell: str, decimal_comma: bool) -> str:
    return " ".join(repr(_seconds(each, decimal_comma)) for each in cell.split())


def _real(cell: str, decimal_comma: bool) -> float:
    return math.inf if cell.lower() == "inf" else float(_decimal(cell, decimal_comma))


def _shape(cell: str, decimal_comma: bool) -> str:
    """A vector's is a number, which a spreadsheet may have rewritten."""
    if _GROUPED.fullmatch(cell):
        return str(_count(cell, decimal_comma))
    if cell.isdecimal() or not _NUMBER.fullmatch(cell.replace(",", ".")):
        return format_shape(parse_shape(cell))
    count = _count(cell, decimal_comma)
    if int(_decimal(cell, decimal_comma).as_tuple().exponent) > 0:
        said = f"the shape {cell} may have been rounded by a spreadsheet, and is read as {count}"
        warnings.warn(said, RoundedShape, stacklevel=1)
    return format_shape(parse_shape(str(count)))


def _operands(cell: str, decimal_comma: bool) -> str:
    is_one_number = " " not in cell and not cell.startswith("[")
    return _shape(cell, decimal_comma) if is_one_number else format_operands(parse_operands(cell))


def _repeat(cell: str, decimal_comma: bool) -> int:
    if not (count := _count(cell, decimal_comma)):
        raise BadInput("must be at least 1")
    return count


def _format(cell: str, decimal_comma: bool) -> int:
    if (version := _count(cell, decimal_comma)) > FORMAT:
        raise BadInput(f"{version} is newer than this breakeven reads ({FORMAT}): upgrade it")
    return version


def _one_of(what: str, valid: Sequence[str]) -> Callable[[str, bool], str]:
    def parse(cell: str, decimal_comma: bool) -> str:
        if cell.lower() not in valid:
            raise unknown(what, cell, valid)
        return cell.lower()

    return parse


_BY_TYPE: dict[type, Callable[[str, bool], Any]] = {
    str: lambda cell, _: unguard(cell),
    int: _count,
    float: _real,
}
_BY_NAME: dict[str, Callable[[str, bool], Any]] = {
    **{name: _seconds for name in COLUMNS if name.endswith("_s")},
    **dict.fromkeys(
        ["workload", "impl", "target", "requested_target"], lambda cell, _: unguard(cell).lower()
    ),
    "shape": _shape,
    "inputs": _operands,
    "dtype": lambda cell, _: parse_dtype(cell).name,
    "scope": lambda cell, _: parse_scope(cell),
    "status": _one_of("status", STATUSES),
    "source": _one_of("source", SOURCES),
    "repeat": _repeat,
    "format": _format,
    "pass_medians_s": _times,
}


class Column(dict[str, Any]):
    """Maps a cell to its value, and remembers it: most columns hold few."""

    def __init__(self, name: str, decimal_comma: bool) -> None:
        self.name, self.decimal_comma = name, decimal_comma
        self.parse = _BY_NAME.get(name) or _BY_TYPE[COLUMNS.get(name, str)]
        self.default = "" if name == "scope" else Row._field_defaults.get(name, "")

    def __missing__(self, cell: str) -> Any:
        try:
            value = self.parse(text, self.decimal_comma) if (text := cell.strip()) else self.default
        except BadInput as error:
            raise BadInput(f"{self.name}: {error}") from None
        if len(self) > MAX_REMEMBERED:
            self.clear()
        self[cell] = value
        return value

    def read(self, cells: Sequence[str]) -> Sequence[Any]:
        if cells[0] == cells[-1] and cells.count(cells[0]) == len(cells):
            return [self[cells[0]]] * len(cells)
        if self.parse in (_seconds, _real) and _ALL_OURS.fullmatch("\0".join(cells) + "\0"):
            return [float(cell) if cell else None for cell in cells]
        if self.parse is _shape and all(map(PLAIN_SHAPE.fullmatch, cells)):
            return cells
        if self.parse is _times and _ALL_OUR_LISTS.fullmatch("\0".join(cells) + "\0"):
            return cells
        return list(map(self.__getitem__, cells))
