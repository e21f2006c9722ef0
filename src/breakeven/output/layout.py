"""Lay out paragraphs and tables as plain text, so that no name or note is ever read as markup."""

import itertools
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from breakeven.core.errors import printable

Line: TypeAlias = str | Sequence[str]
Lines: TypeAlias = list[Line]

WIDTH, GAP = 100, "  "
MAX_WORD = 40  # a longer word may be broken within a table


def wrapped(text: str) -> str:
    """Wrap a paragraph to the terminal's width or `WIDTH`, and indent all its lines but the first."""
    width = min(WIDTH, shutil.get_terminal_size().columns) if sys.stdout.isatty() else WIDTH
    return textwrap.fill(
        printable(text), width, subsequent_indent="    ", break_on_hyphens=False, break_long_words=False
    )


def paragraphs(texts: Iterable[str]) -> str:
    """Wrap each text. A command at its end gets an unbroken line, so that it can be copied."""
    lines = []
    for text in texts:
        prose, *command = re.split(r" (?=breakeven (?:run|place|report) )", text, maxsplit=1)
        lines.append("\n    ".join([wrapped(prose), *map(printable, command)]))
    return "\n".join(lines)


def _widths(rows: Sequence[Sequence[str]]) -> list[int]:
    """Return the columns' widths. If they do not fit, the widest give way, but not within a word."""
    columns = list(zip(*rows, strict=True))
    widths = [max(map(len, column)) for column in columns]
    least = [min(MAX_WORD, max(len(word) for cell in x for word in cell.split(" "))) for x in columns]
    for _ in range(sum(widths) + len(GAP) * (len(widths) - 1) - WIDTH):
        if narrowable := [at for at, width in enumerate(widths) if width > least[at]]:
            widths[max(narrowable, key=lambda at: widths[at] - least[at])] -= 1
    return widths


def _row(cells: Sequence[str], widths: Sequence[int]) -> Iterator[str]:
    """Yield the lines of one row. A cell that is wider than its column goes on in the next line."""
    parts = [
        textwrap.wrap(cell, width, break_on_hyphens=False) if len(cell) > width else [cell]
        for cell, width in zip(cells, widths, strict=True)
    ]
    for pieces in itertools.zip_longest(*parts, fillvalue=""):
        yield GAP.join(map(str.ljust, pieces, widths)).rstrip()


def table(lines: Sequence[Line], is_indented: bool = False) -> str:
    """Align the cells in columns that fit the width. A plain string is a heading between the rows."""
    margin = [""] if is_indented else []
    shown = [printable(x) if isinstance(x, str) else [*margin, *map(printable, x)] for x in lines]
    widths = _widths([line for line in shown if not isinstance(line, str)])
    return "\n".join(line if isinstance(line, str) else "\n".join(_row(line, widths)) for line in shown)


def sections(parts: Iterable[str]) -> str:
    """Join the parts that are not empty, with a blank line between them."""
    return "\n\n".join(filter(None, parts))
