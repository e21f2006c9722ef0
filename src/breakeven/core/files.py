"""Reads a user's file as text, and replaces one whole or not at all."""

import codecs
import os
from pathlib import Path

from breakeven.core.errors import BadInput

# About six million rows as breakeven writes them.
MAX_BYTES = 4 * 2**30
HEAD_BYTES = 2**16


def _read(path: Path) -> bytes:
    with path.open("rb", HEAD_BYTES) as file:
        if os.fstat(file.fileno()).st_size > MAX_BYTES:
            raise BadInput(f"{path} is larger than the limit of {MAX_BYTES // 2**30} GiB")
        head = file.peek()  # type: ignore[attr-defined]
        # No text has these, and a device such as /dev/zero would never end.
        return head if b"\0\0\0\0" in head else file.read()


def read_text(path: Path) -> str:
    try:
        data = _read(path)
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
