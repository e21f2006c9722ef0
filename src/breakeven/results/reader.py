"""Reads and checks the rows of a result file."""

import functools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeAlias

from breakeven.cases import format_shape, parse_scope, parse_shape
from breakeven.dtypes import parse_dtype
from breakeven.errors import BadInput, unknown
from breakeven.results import plausibility
from breakeven.results.cells import unguard
from breakeven.results.row import COLUMNS, FORMAT, REQUIRED, SOURCES, STATUSES, Row
from breakeven.results.table import Table, read_table

# A row, and its cells in columns that are not ours.
Record: TypeAlias = tuple[Row, dict[str, str]]

_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")


def _decimal(cell: str, decimal_comma: bool) -> Decimal:
    plain = cell.replace(",", ".") if decimal_comma else cell
    if not _NUMBER.fullmatch(plain):
        raise BadInput(f"{cell!r} is not a plain number")
    if (number := Decimal(plain)) < 0:
        raise BadInput(f"{cell} is negative")
    return number


def _count(cell: str, decimal_comma: bool) -> int:
    if re.fullmatch(r"[1-9][0-9]{0,2}[.,][0-9]{3}", cell):
        raise BadInput(f"{cell!r} may have a thousands separator: write the digits alone")
    if (number := _decimal(cell, decimal_comma)) != number.to_integral_value():
        raise BadInput(f"{cell} is not a whole number")
    return int(number)


def _seconds(cell: str, decimal_comma: bool) -> float:
    if not 0 < (seconds := float(_decimal(cell, decimal_comma))) < math.inf:
        raise BadInput(f"{cell} is not a possible time: leave an unknown one empty")
    return seconds


def _one_of(what: str, valid: Sequence[str]) -> Callable[[str], str]:
    def parse(cell: str) -> str:
        if cell.lower() not in valid:
            raise unknown(what, cell, valid)
        return cell.lower()

    return parse


def _parser(column: str, decimal_comma: bool) -> Callable[[str], Any]:
    def repeat(cell: str) -> int:
        if not (count := _count(cell, decimal_comma)):
            raise BadInput("must be at least 1")
        return count

    def known_format(cell: str) -> int:
        if (version := _count(cell, decimal_comma)) > FORMAT:
            raise BadInput(f"{version} is newer than this breakeven reads ({FORMAT}): upgrade it")
        return version

    special: dict[str, Callable[[str], Any]] = {
        "workload": lambda cell: unguard(cell).lower(),
        "target": lambda cell: unguard(cell).lower(),
        "requested_target": lambda cell: unguard(cell).lower(),
        "shape": lambda cell: format_shape(parse_shape(cell)),
        "dtype": lambda cell: parse_dtype(cell).name,
        "scope": parse_scope,
        "status": _one_of("status", STATUSES),
        "source": _one_of("source", SOURCES),
        "repeat": repeat,
        "format": known_format,
        "pass_medians_s": lambda cell: " ".join(repr(_seconds(each, decimal_comma)) for each in cell.split()),
    }
    by_type: dict[type, Callable[[str], Any]] = {
        str: unguard,
        int: lambda cell: _count(cell, decimal_comma),
        float: lambda cell: math.inf if cell.lower() == "inf" else float(_decimal(cell, decimal_comma)),
    }
    if column in special:
        return special[column]
    if column in COLUMNS and column.endswith("_s"):
        return lambda cell: _seconds(cell, decimal_comma)
    return by_type[COLUMNS.get(column, str)]


def _values(columns: list[str], parsers: list[Callable[[str], Any]], cells: list[str]) -> dict[str, Any]:
    if (len(cells) < len(columns) and any(columns[len(cells) :])) or any(cells[len(columns) :]):
        raise BadInput(f"{len(cells)} cells under {len(columns)} headings: the line is cut or damaged")
    values = {}
    for column, parse, cell in zip(columns, parsers, cells, strict=False):
        if column and (stripped := cell.strip()):
            try:
                values[column] = parse(stripped)
            except BadInput as error:
                raise BadInput(f"{column}: {error}") from None
    for column in REQUIRED:
        if column not in values and (column != "median_s" or values.get("status", "ok") == "ok"):
            raise BadInput(f"{column} is empty")
    return values


def parse_table(table: Table) -> Iterator[Record]:
    parsers: list[Callable[[str], Any]] = [
        functools.cache(_parser(column, table.delimiter != ",")) for column in table.columns
    ]
    for place, cells in table.records:
        try:
            values = _values(table.columns, parsers, cells)
        except BadInput as error:
            raise BadInput(f"{table.where} {place}: {error}") from None
        extras = {
            column: values.pop(column, "") for column in table.columns if column and column not in COLUMNS
        }
        yield Row(**{"machine": table.name, "requested_target": values["target"]} | values), extras


def read_records(path: Path) -> Iterator[Record]:
    return parse_table(read_table(path))


def judged(rows: list[Row]) -> list[Row]:
    """With `suspect` filled in, if they were typed or converted, and so never judged by a run."""
    return rows if any(row.suspect or row.run_id for row in rows) else plausibility.flagged(rows)


def read_rows(path: Path) -> list[Row]:
    return judged([row for row, _ in read_records(path)])
