"""Text in a cell stays text: a spreadsheet does not run it, and it reads back unchanged."""

import re

# Quotes that are already there get one more, so that unguarding is exact.
_FORMULA = re.compile(r"'*\s*[=+\-@]")


def guard(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def as_cell(value: object) -> str:
    """For a value that never was in a CSV, the cell that reads back as it."""
    text = "" if value is None else str(value).encode(errors="replace").decode()
    return guard(text) if text.startswith("'") else text
