"""Escape the text in a cell, so that a spreadsheet does not run it and it reads back unchanged."""

import re

# A formula that already starts with quotes gets one more, so that `unguard` restores it exactly.
_FORMULA = re.compile(r"'*\s*[=+\-@]")


def guard(text: str) -> str:
    """Put a quote before text that a spreadsheet would take for a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguard(cell: str) -> str:
    """Remove the quote that `guard` added, if there is one."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def as_cell(value: object) -> str:
    """Return the cell that reads back as this value, for a value that did not come from a CSV file."""
    text = "" if value is None else str(value).encode(errors="replace").decode()
    return guard(text) if text.startswith("'") else text
