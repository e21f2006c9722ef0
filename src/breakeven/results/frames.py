"""Rows as a pandas DataFrame, and back."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from breakeven.errors import BadInput
from breakeven.results.cells import guard
from breakeven.results.reader import Record, judged, parse_table
from breakeven.results.row import COLUMNS, REQUIRED, Row
from breakeven.results.table import Table


def to_frame(records: Iterable[Record]) -> pd.DataFrame:
    lines: list[dict[str, Any]] = [vars(row) | extras for row, extras in records]

    def column(name: str) -> pd.Series:
        values = [line[name] for line in lines]
        if COLUMNS.get(name) is int:
            # Only a case far too large to run has counts beyond 64 bits.
            return pd.Series(values, dtype="Int64" if max(filter(None, values), default=0) < 2**63 else float)
        return pd.Series(values, dtype=COLUMNS.get(name, str))

    return pd.DataFrame({name: column(name) for name in (lines[0] if lines else COLUMNS)})


def _cells(column: pd.Series) -> list[str]:
    return [
        "" if absent else guard(text) if text.startswith("'") else text
        for text, absent in zip(map(str, column.tolist()), column.isna().tolist(), strict=True)
    ]


def from_frame(frame: pd.DataFrame) -> list[Row]:
    """Checked as a file's rows are, since users build and edit frames."""
    if missing := [column for column in REQUIRED if column not in frame.columns]:
        raise BadInput(f"the rows have no column {', '.join(missing)}")
    columns = [column for column in COLUMNS if column in frame.columns]
    cells = map(list, zip(*(_cells(frame[column]) for column in columns), strict=True))
    table = Table("unnamed", "row", columns, ",", zip(frame.index, cells, strict=True))
    rows = [row for row, _ in parse_table(table)]
    return rows if "suspect" in columns else judged(rows)
