"""Convert rows to a pandas DataFrame, and back."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from breakeven.core.errors import BadInput
from breakeven.results.cells import as_cell
from breakeven.results.reader import Sheet, check_external_rows, parse_table
from breakeven.results.row import COLUMNS, REQUIRED, Row
from breakeven.results.table import Table, as_columns


def _series(name: str, values: Sequence[Any]) -> pd.Series:
    if COLUMNS.get(name) is int:
        # Only a case far too large to run has counts beyond 64 bits.
        return pd.Series(values, dtype="Int64" if max(filter(None, values), default=0) < 2**63 else float)
    return pd.Series(values, dtype=COLUMNS.get(name, str))


def to_frame(sheet: Sheet) -> pd.DataFrame:
    standard = list(zip(*sheet.rows, strict=True)) or [()] * len(COLUMNS)
    columns = [*zip(COLUMNS, standard, strict=True), *sheet.extras.items()]
    return pd.DataFrame({name: _series(name, list(values)) for name, values in columns})


def _cells(column: pd.Series) -> list[str]:
    return list(map(as_cell, column.astype(object).where(column.notna(), None)))


def from_frame(frame: pd.DataFrame) -> list[Row]:
    """Return the frame's rows. They are checked as a file's rows are, because users build and edit frames."""
    if missing := [column for column in REQUIRED if column not in frame.columns]:
        raise BadInput(f"the rows have no column {', '.join(missing)}")
    columns = [column for column in COLUMNS if column in frame.columns]
    lines = zip(*(_cells(frame[column]) for column in columns), strict=True)
    rows = parse_table(Table("unnamed", as_columns(columns, lines), "row", frame.index)).rows
    return rows if "suspect" in columns else check_external_rows(rows)
