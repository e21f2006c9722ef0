"""Describes what went wrong in the user's code."""

import traceback
from pathlib import Path

from breakeven.core.errors import one_line


class UserCodeError(Exception):
    """The user's code cannot be measured honestly. The message says why, and what to change."""


def located(error: BaseException, file: str) -> str:
    """The error in one line, after the last line of that file which it came through."""
    # Code that has been sent by value knows its file only by `__file__`.
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for at, line in frames if file in (at.f_code.co_filename, at.f_globals.get("__file__"))]
    return "".join(f"{Path(file).name} line {line}: " for line in lines[-1:]) + one_line(error)
