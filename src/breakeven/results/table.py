"""Finds the table in a result file, however an editor or a spreadsheet saved it."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from breakeven.errors import BadInput
from breakeven.results.row import COLUMNS, REQUIRED

DELIMITERS = ",;\t|"
MOST_TITLE_LINES = 20


@dataclass(frozen=True)
class Table:
    name: str  # of the machine, where the rows do not say
    where: str  # what goes before a record's number in a message
    columns: list[str]
    delimiter: str
    records: Iterator[tuple[object, list[str]]]  # line number, cells


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ["utf-16"] if wide else ["utf-8-sig", "cp1252"]:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text
    raise BadInput(f"{path} is not text in UTF-8, UTF-16 or Windows-1252: save it as plain text or CSV")


def _column(heading: str) -> str:
    """Our own columns in any case and spacing; the user's extra ones as they are."""
    plain = re.sub(r"[\s-]+", "_", heading.strip().lower())
    return plain if plain in COLUMNS else heading.strip()


def _records(path: Path, lines: list[str], skipped: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines[skipped:], delimiter=delimiter, strict=True, skipinitialspace=True)
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield skipped + reader.line_num, cells
    except csv.Error as error:
        raise BadInput(f"{path}, line {skipped + reader.line_num}: damaged quoting ({error})") from error


def read_table(path: Path) -> Table:
    lines = io.StringIO(read_text(path), newline="").readlines()
    if not lines:
        raise BadInput(f"{path} is empty")

    def required_found(guess: tuple[int, str]) -> int:
        number, delimiter = guess
        return len({_column(cell.strip(' "\r\n')) for cell in lines[number].split(delimiter)} & {*REQUIRED})

    guesses = [(number, each) for number in range(min(len(lines), MOST_TITLE_LINES)) for each in DELIMITERS]
    number, delimiter = max(guesses, key=required_found)
    records = _records(path, lines, number, delimiter)
    columns = [_column(heading) for heading in next(records, (0, []))[1]]
    if missing := [column for column in REQUIRED if column not in columns]:
        raise BadInput(f"{path}, line {number + 1}: the header has no column {', '.join(missing)}")
    if twice := [column for column in columns if column and columns.count(column) > 1]:
        raise BadInput(f"{path}, line {number + 1}: the header has the column {twice[0]} twice")
    return Table(path.stem, f"{path}, line", columns, delimiter, records)
