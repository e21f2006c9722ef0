"""Reads a user's file as text, and replaces one whole or not at all."""

import os
from pathlib import Path

import charset_normalizer

from breakeven.core.errors import BadInput

# About six million rows as breakeven writes them.
MAX_BYTES = 4 * 2**30
ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def decode(path: Path) -> charset_normalizer.CharsetMatch:
    """Read a file. The match has its bytes as `raw` and their `encoding`, and `str` of it is the text."""
    try:
        if path.is_char_device():  # such as /dev/zero, which would never end
            raise BadInput(f"cannot read {path}: it is a device")
        if path.stat().st_size > MAX_BYTES:
            raise BadInput(f"{path} is larger than the limit of {MAX_BYTES // 2**30} GiB")
        match = charset_normalizer.from_bytes(path.read_bytes(), cp_isolation=ENCODINGS).best()
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error
    if match is None:
        raise BadInput(f"{path} is not text in UTF-8, UTF-16 or Windows-1252: save it as plain text or CSV")
    return match


def replace(path: Path, data: bytes) -> None:
    destination = path.resolve()  # through a link, not over it
    draft = destination.with_name(f".breakeven-{os.getpid()}.tmp")
    try:
        try:
            draft.write_bytes(data)
            draft.replace(destination)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from error
