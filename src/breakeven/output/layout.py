"""Lay out paragraphs and tables as plain text, so that no name or note is ever read as markup."""

import itertools
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import TypeAlias

Line: TypeAlias = str | Sequence[str]
Lines: TypeAlias = list[Line]

WIDTH = 100


def printable(text: str) -> str:
    """Replace each control character, and any other that cannot be printed, with a question mark."""
    return text if text.isprintable() else "".join(each if each.isprintable() else "?" for each in text)


def wrapped(text: str) -> str:
    """Wrap a paragraph to the terminal's width or `WIDTH`, and indent all its lines but the first."""
    width = min(WIDTH, shutil.get_terminal_size().columns) if sys.stdout.isatty() else WIDTH
    return textwrap.fill(
        printable(text), width, subsequent_indent="    ", break_on_hyphens=False, break_long_words=False
    )


def paragraphs(texts: Iterable[str]) -> str:
    """Wrap each text. A `breakeven run` command at its end gets an unbroken line, so it can be copied."""
    lines = []
    for text in texts:
        prose, command, arguments = text.partition(" breakeven run ")
        lines.append(wrapped(prose) + printable(command + arguments).replace(" ", "\n    ", 1))
    return "\n".join(lines)


def table(lines: Sequence[Line]) -> str:
    """Align the cells in columns. A line that is a plain string is a heading between the rows."""
    columns = zip(*(line for line in lines if not isinstance(line, str)), strict=True)
    widths = [max(map(len, column)) for column in columns]
    return "\n".join(
        printable(line if isinstance(line, str) else "  ".join(map(str.ljust, line, widths)).rstrip())
        for line in lines
    )


def fitted(lines: Sequence[Sequence[str]]) -> str:
    """Lay out a table, whose first line is its header, so that it fits the width.

    If it is too wide, its first column becomes headings. If it is still too wide, it becomes a list.
    """
    stacked: Lines = [(f"    {lines[0][1]}", *lines[0][2:])]
    for before, line in itertools.pairwise(lines):
        if line[0] != before[0]:
            stacked.append(f"  {line[0]}")
        stacked.append((f"    {line[1]}", *line[2:]))
    for layout in ([(f"  {line[0]}", *line[1:]) for line in lines], stacked):
        if max(map(len, (text := table(layout)).splitlines())) <= WIDTH:
            return text
    named = ([f"{name}: {cell}" for name, cell in zip(lines[0], line, strict=True)][1:] for line in lines[1:])
    return "\n".join(wrapped(f"  {x[0]} – {'; '.join(y)}") for x, y in zip(lines[1:], named, strict=True))


def sections(parts: Iterable[str]) -> str:
    """Join the parts that are not empty, with a blank line between them."""
    return "\n\n".join(filter(None, parts))
