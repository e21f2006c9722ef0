"""Reads and checks the rows of a result file."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from breakeven.core.errors import BadInput
from breakeven.core.files import read_text
from breakeven.results import benchmark_json, plausibility
from breakeven.results.columns import Column
from breakeven.results.rates import with_bandwidths
from breakeven.results.row import COLUMNS, REQUIRED, Row
from breakeven.results.table import Table, find_table

# Rows are read column by column, so many at a time as stay in the cache.
BATCH = 200


class Sheet(NamedTuple):
    rows: list[Row]
    extras: dict[str, list[str]]  # the columns that are not ours


def _fitted(cells: list[str], headings: list[str]) -> list[str]:
    if any(headings[len(cells) :]) or any(cells[len(headings) :]):
        raise BadInput(f"{len(cells)} cells under {len(headings)} headings: the line is cut or damaged")
    return (cells + [""] * len(headings))[: len(headings)]


def _values(table: Table, columns: list[Column], lines: Sequence[list[str]]) -> dict[str, Sequence[Any]]:
    if set(map(len, lines)) != {len(columns)}:
        lines = [_fitted(cells, table.columns) for cells in lines]
    pairs = zip(columns, zip(*lines, strict=True), strict=True)
    found = {column.name: column.read(cells) for column, cells in pairs if column.name}
    values = {name: [Row._field_defaults.get(name, "")] * len(lines) for name in COLUMNS} | found
    for name in REQUIRED:
        needed = zip(values[name], values["status"], strict=True)
        if not all(values[name]) and any(not x and (name != "median_s" or y == "ok") for x, y in needed):
            raise BadInput(f"{name} is empty")
    if any(
        low and high and low > high for low, high in zip(values["ci_low_s"], values["ci_high_s"], strict=True)
    ):
        raise BadInput("ci_low_s is above ci_high_s")
    return values | {
        "machine": [name or table.name for name in values["machine"]],
        "requested_target": [
            x or y for x, y in zip(values["requested_target"], values["target"], strict=True)
        ],
    }


def parse_table(table: Table) -> Sheet:
    columns = [Column(name, table.delimiter != ",") for name in table.columns]
    sheet = Sheet([], {name: [] for name in table.columns if name and name not in COLUMNS})
    while batch := list(itertools.islice(table.records, BATCH)):
        try:
            values = _values(table, columns, [cells for _, cells in batch])
        except BadInput:
            for place, cells in batch:
                try:
                    _values(table, columns, [cells])
                except BadInput as error:
                    raise BadInput(f"{table.where} {place}: {error}") from None
            raise
        sheet.rows.extend(map(Row._make, zip(*(values[name] for name in COLUMNS), strict=True)))
        for name, cells in sheet.extras.items():
            cells.extend(values[name])
    return sheet


def read_sheet(path: Path) -> Sheet:
    text = read_text(path)
    is_json = text[:100].lstrip().startswith("{")
    return parse_table((benchmark_json.find_table if is_json else find_table)(path, text))


def check_typed_rows(rows: list[Row]) -> list[Row]:
    """With `suspect` and the bandwidths filled in for those that were typed or converted, and met no run."""
    typed = [row for row in rows if not row.run_id]
    pairs = zip(typed, plausibility.flag_suspects(typed), strict=True)
    filled = (with_bandwidths(row if row.suspect else checked) for row, checked in pairs)
    return [row if row.run_id else next(filled) for row in rows]


def read_rows(path: Path) -> list[Row]:
    return check_typed_rows(read_sheet(path).rows)
