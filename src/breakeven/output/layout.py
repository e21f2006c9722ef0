"""Paragraphs and tables as plain text, so that no name or note is ever read as markup."""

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
    return text if text.isprintable() else "".join(each if each.isprintable() else "?" for each in text)


def wrapped(text: str) -> str:
    width = min(WIDTH, shutil.get_terminal_size().columns) if sys.stdout.isatty() else WIDTH
    return textwrap.fill(
        printable(text),
        width,
        subsequent_indent="    ",
        break_on_hyphens=False,
        break_long_words=False,
    )


def paragraphs(texts: Iterable[str]) -> str:
    """A command at the end of one gets a line of its own, unbroken, to be copied."""
    parts = (text.partition(" breakeven run ") for text in texts)
    return "\n".join(
        wrapped(said) + printable(run + rest).replace(" ", "\n    ", 1) for said, run, rest in parts
    )


def table(lines: Sequence[Line]) -> str:
    """Aligns the lines that are cells; a string is a heading between them."""
    widths = [
        max(map(len, column)) for column in zip(*(x for x in lines if not isinstance(x, str)), strict=True)
    ]
    return "\n".join(
        printable(line if isinstance(line, str) else "  ".join(map(str.ljust, line, widths)).rstrip())
        for line in lines
    )


def fitted(lines: Sequence[Sequence[str]]) -> str:
    """Where the table is too wide, its first column becomes headings; and failing that, a list."""
    stacked: Lines = [(f"    {lines[0][1]}", *lines[0][2:])]
    for before, line in itertools.pairwise(lines):
        stacked += [f"  {line[0]}"] * (line[0] != before[0]) + [(f"    {line[1]}", *line[2:])]
    for layout in ([(f"  {line[0]}", *line[1:]) for line in lines], stacked):
        if max(map(len, (text := table(layout)).splitlines())) <= WIDTH:
            return text
    named = ([f"{name}: {cell}" for name, cell in zip(lines[0], line, strict=True)][1:] for line in lines[1:])
    return "\n".join(wrapped(f"  {x[0]} – {'; '.join(y)}") for x, y in zip(lines[1:], named, strict=True))


def sections(parts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, parts))
