"""Finds the table in a result file, however an editor or a spreadsheet saved it."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from breakeven.core.errors import BadInput
from breakeven.results.row import COLUMNS, REQUIRED

DELIMITERS = ",;\t|"
MAX_TITLE_LINES = 20
BLOCK = 2**20


@dataclass(frozen=True)
class Table:
    name: str  # of the machine, where the rows do not say
    where: str  # what goes before a record's number in a message
    columns: list[str]
    delimiter: str
    records: Iterator[tuple[object, list[str]]]  # line number, cells


def _lines(text: str) -> Iterator[str]:
    """Block by block, since StringIO takes four bytes a character."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + BLOCK) + 1 or len(text)
        yield from io.StringIO(text[start:end], newline="")
        start = end


def _column(heading: str) -> str:
    """Our own columns in any case and spacing; the user's extra ones as they are."""
    plain = re.sub(r"[\s-]+", "_", heading.strip().lower())
    return plain if plain in COLUMNS else heading.strip()


def _split(path: Path, text: str, skipped: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    lines, number = itertools.islice(_lines(text), skipped, None), skipped
    for line in lines:
        if '"' not in line:  # nearly all, and three times faster
            number += 1
            yield number, line.rstrip("\r\n").split(delimiter)
            continue
        # It takes further lines only while a quote is open.
        reader = csv.reader(
            itertools.chain([line], lines), delimiter=delimiter, strict=True, skipinitialspace=True
        )
        try:
            cells = next(reader)
        except csv.Error as error:
            raise BadInput(f"{path}, line {number + 1}: damaged quoting, or a cut line ({error})") from error
        number += reader.line_num
        yield number, cells


def _body(records: Iterator[tuple[int, list[str]]], header: list[str]) -> Iterator[tuple[int, list[str]]]:
    """Without blank lines, or the header where joined files repeat it."""
    tail = header[1:]  # the first cell may hold the second file's byte-order mark
    for record in records:
        cells = record[1]
        if (cells[0].strip() or "".join(cells).strip()) and (cells[-1] != header[-1] or cells[1:] != tail):
            yield record


def find_table(path: Path, text: str) -> Table:
    if not (first := list(itertools.islice(_lines(text), MAX_TITLE_LINES))):
        raise BadInput(f"{path} is empty")

    def required_found(guess: tuple[int, str]) -> int:
        number, delimiter = guess
        return len({_column(cell.strip(' "\r\n')) for cell in first[number].split(delimiter)} & {*REQUIRED})

    number, delimiter = max(itertools.product(range(len(first)), DELIMITERS), key=required_found)
    records = _split(path, text, number, delimiter)
    header = next(records)[1]
    columns = list(map(_column, header))
    if missing := [column for column in REQUIRED if column not in columns]:
        raise BadInput(f"{path}, line {number + 1}: the header has no column {', '.join(missing)}")
    if twice := [column for column in columns if column and columns.count(column) > 1]:
        raise BadInput(f"{path}, line {number + 1}: the header has the column {twice[0]} twice")
    return Table(path.stem, f"{path}, line", columns, delimiter, _body(records, header))
