"""Paragraphs and tables as plain text, so that no name or note is ever read as markup."""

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


def sections(parts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, parts))
