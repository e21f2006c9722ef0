"""The faults that are expected, and so are reported without a traceback."""

import difflib
import re
from collections.abc import Iterable


class BadInput(ValueError):
    """The user must change something. The message is one line that names the cause."""


class Unsupported(Exception):
    """This target cannot do this, and trying again would not help."""


class RankLost(Exception):
    """A rank or a link is gone, which ends the run. The message says which."""


def unknown(what: str, name: str, valid: Iterable[str]) -> BadInput:
    """The error for a misspelt name, with the nearest valid one."""
    names = list(valid)

    def likeness(candidate: str) -> float:
        spellings = (candidate, candidate.rpartition(".")[2])
        return max(difflib.SequenceMatcher(None, name.lower(), each).ratio() for each in spellings)

    nearest = max(names, key=likeness)
    return BadInput(f"unknown {what} {name!r}: did you mean {nearest!r}? Valid: {', '.join(names)}")


def one_line(error: BaseException) -> str:
    uncoloured = re.sub("\x1b\\[[0-9;]*m", "", f"{type(error).__name__}: {error}")
    return " ".join(uncoloured.split()).removesuffix(":")[:300]


def describe(error: Exception) -> str:
    """Return the message of an expected error as it is, and any other error with its type."""
    return str(error) if isinstance(error, Unsupported) else one_line(error)
