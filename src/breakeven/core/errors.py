"""This module defines the errors that are expected, and so are reported without a traceback."""

import difflib
import errno
import re
import traceback
from collections.abc import Iterable
from pathlib import Path

MAX_MESSAGE = 4000  # characters
DISK_IS_FULL = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)
# These causes of a failure lie outside the code that was measured, and may pass.
NO_START, KILLED, FULL_DISK = "no_start", "killed", "full_disk"
# The row's setting has another answer than the one that is the reference, and either may be wrong.
DISPUTED = "disputed"
CAUSES = NO_START, KILLED, FULL_DISK, DISPUTED


class BadInput(ValueError):
    """The user must change something. The message is one line that names the cause."""

    def __init__(self, message: str) -> None:
        super().__init__(abridged(message))


class Unsupported(Exception):
    """The target cannot do what was asked of it, and trying again would not help."""


class NotInstalled(Unsupported):
    """The library, or its build for this kind of device, is not installed."""


class OutOfTime(Exception):
    """The run has spent its time budget."""


class RunEnded(Exception):
    """A run cannot go on. It keeps the rows that it has, and can be resumed."""


class RankLost(RunEnded):
    """A rank or a link between ranks was lost. The message says which one."""


class CannotWrite(BadInput):
    """A file could not be written, as when its disk is full."""


def abridged(message: str) -> str:
    """Return a message without the bulk of any enormous value that it quotes."""
    text = re.sub(r"\S{300,}", lambda word: f"{word[0][:40]}…{word[0][-10:]}", message)
    return text if len(text) <= MAX_MESSAGE else f"{text[: MAX_MESSAGE // 2]}…{text[-MAX_MESSAGE // 4 :]}"


def printable(text: str) -> str:
    """Replace each control character, and any other that cannot be printed, with a question mark."""
    return text if text.isprintable() else "".join(each if each.isprintable() else "?" for each in text)


def shortened(text: str, most: int = 60) -> str:
    """Return a user's text, cut to a length that suits a message."""
    return text if len(text) <= most else f"{text[: most - 1]}…"


def unknown(what: str, name: str, valid: Iterable[str]) -> BadInput:
    """Return the error to raise for an unknown name. Its message suggests the most similar valid name."""
    names, name = list(valid), shortened(name)

    def similarity(candidate: str) -> float:
        spellings = (candidate, candidate.rpartition(".")[2])
        return max(difflib.SequenceMatcher(None, name.lower(), each).ratio() for each in spellings)

    nearest = max(names, key=similarity)
    return BadInput(f"unknown {what} {name!r}: did you mean {nearest!r}? Valid: {', '.join(names)}")


def one_line(error: BaseException) -> str:
    """Return the error's type and message as one line of at most 300 characters, without colour codes."""
    uncoloured = re.sub("\x1b\\[[0-9;]*m", "", f"{type(error).__name__}: {error}")
    return " ".join(uncoloured.split()).removesuffix(":")[:300]


def cause_of(error: BaseException) -> str:
    return FULL_DISK if isinstance(error, OSError) and error.errno in DISK_IS_FULL else ""


def describe(error: BaseException) -> str:
    """Return the message alone for Unsupported, and the type and the message for any other error."""
    return str(error) if isinstance(error, Unsupported) else one_line(error)


class UserCodeError(Exception):
    """The user's code cannot be measured honestly. The message says why, and what to change."""


def describe_with_line(error: BaseException, file: str) -> str:
    """Describe the error in one line, starting with the last line of `file` that it passed through."""
    # Code that was pickled by value knows its file only by `__file__`.
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for x, line in frames if file in (x.f_code.co_filename, x.f_globals.get("__file__"))]
    return f"{Path(file).name} line {lines[-1]}: {describe(error)}" if lines else describe(error)
