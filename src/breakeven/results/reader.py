"""Read and check the rows of a result file."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from breakeven.core.errors import BadInput
from breakeven.core.files import decode
from breakeven.results import benchmark_json, plausibility
from breakeven.results.columns import BadCell, read_column
from breakeven.results.rates import with_bandwidths
from breakeven.results.row import COLUMNS, REQUIRED, Row, identity_without
from breakeven.results.table import Table, read_table


class Sheet(NamedTuple):
    """Holds the contents of a result file: its rows, and any columns that a Row does not have."""

    rows: list[Row]
    extras: dict[str, list[str]]  # the columns that the user added


def _complete(found: dict[str, list[Any]], machine: str) -> dict[str, list[Any]]:
    """Fill in the defaults, and check what concerns several columns."""
    absent = COLUMNS.keys() - found.keys()
    values = found | {name: [Row._field_defaults.get(name, "")] * len(found["scope"]) for name in absent}
    for name in (name for name in REQUIRED if not all(values[name])):
        for position, (value, status) in enumerate(zip(values[name], values["status"], strict=True)):
            if not value and (name != "median_s" or status == "ok"):
                raise BadCell(f"{name} is empty", position)
    if (is_reversed := np.array(values["ci_low_s"], float) > np.array(values["ci_high_s"], float)).any():
        raise BadCell("ci_low_s is above ci_high_s", int(is_reversed.argmax()))
    requested = [x or y for x, y in zip(values["requested_target"], values["target"], strict=True)]
    machines = [name or machine for name in values["machine"]]
    return values | {"machine": machines, "requested_target": requested}


def parse_table(table: Table) -> Sheet:
    """Turn the cells into rows. Raise BadInput with the place and the cause of a bad one."""
    try:
        found = {name: read_column(name, x, table.decimal_comma) for name, x in table.columns.items() if name}
        values = _complete(found, table.machine)
    except BadCell as error:
        raise BadInput(f"{table.where} {table.labels[error.position]}: {error}") from None
    rows = list(map(Row._make, zip(*(values[name] for name in COLUMNS), strict=True)))
    return Sheet(rows, {name: column for name, column in found.items() if name not in COLUMNS})


def _without_outdated(sheet: Sheet) -> Sheet:
    """Drop each line that a later one of the same run replaces, as in a large run that was killed."""
    if len(set(map(identity_without(), sheet.rows))) == len(sheet.rows):
        return sheet
    last = {(row.run_id or at, row.identity): at for at, row in enumerate(sheet.rows)}
    extras = {name: [column[at] for at in last.values()] for name, column in sheet.extras.items()}
    return Sheet([sheet.rows[at] for at in last.values()], extras)


def read_sheet(path: Path) -> Sheet:
    """Read a CSV file, or the JSON that pytest-benchmark saves."""
    contents = decode(path)
    is_json = contents.raw[:100].decode(contents.encoding, "ignore").lstrip("\ufeff \t\r\n").startswith("{")
    table = benchmark_json.read_table(path, str(contents)) if is_json else read_table(path, contents)
    sheet = parse_table(table)
    return _without_outdated(sheet) if "turns_s" in table.columns else sheet


def check_external_rows(rows: list[Row]) -> list[Row]:
    """Fill in `suspect` and the bandwidths of typed or converted rows, which are those without a run ID."""
    typed = [row for row in rows if not row.run_id]
    pairs = zip(typed, plausibility.flag_suspects(typed), strict=True)
    filled = (with_bandwidths(row if row.suspect else checked) for row, checked in pairs)
    return [row if row.run_id else next(filled) for row in rows]


def read_rows(path: Path) -> list[Row]:
    return check_external_rows(read_sheet(path).rows)
