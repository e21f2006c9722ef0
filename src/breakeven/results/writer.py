"""Writes result files: whole or not at all, and never over another run's."""

import csv
import io
import itertools
import os
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from breakeven.core import files
from breakeven.core.errors import BadInput
from breakeven.results.cells import guard
from breakeven.results.row import COLUMNS, Row

DEFAULT_FOLDER = Path("results")


def _line(cells: Iterable[object]) -> bytes:
    text = io.StringIO()
    # The default line ending makes the writer quote both of its characters.
    csv.writer(text).writerow(guard(cell) if isinstance(cell, str) else cell for cell in cells)
    return text.getvalue().removesuffix("\r\n").encode(errors="replace") + b"\n"


class ResultFile:
    def __init__(self, path: Path, rows: Iterable[Row] = ()) -> None:
        self.path = path
        self._destination = path.absolute()
        self._lines: dict[tuple[object, ...], bytes] = {}
        self.save(*rows)

    def save(self, *rows: Row) -> None:
        """Add or update these rows."""
        for row in rows:
            self._lines[row.identity] = _line(row)
        files.replace(self._destination, b"".join([_line(COLUMNS), *self._lines.values()]))


def _claim(path: Path) -> bool:
    """Create the file, unless the name is taken."""
    try:
        if not path.parent.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(exist_ok=False)
    except OSError as error:
        if os.path.lexists(path):
            return False
        raise BadInput(f"cannot write {path}: {error.strerror}") from error
    return True


def _stem(machine: str) -> str:
    return re.sub(r"[^\w.-]+", "-", machine).strip(".-")[:60] or "machine"


def parse_path(text: str | os.PathLike[str] | None) -> Path | None:
    if text is not None and not os.path.basename(text):  # noqa: PTH119  (Path drops a final slash)
        raise BadInput(f"{os.fspath(text)!r} names no file: give one, such as results/box.csv")
    return None if text is None else Path(os.path.expanduser(text))  # noqa: PTH111  (Path raises on ~nobody)


def create(out: Path | None, machine: str) -> ResultFile:
    if out is None:
        stem, stamp = _stem(machine), f"{datetime.now(UTC):%Y%m%d-%H%M%S}"
        names = itertools.chain(
            [stem, f"{stem}-{stamp}"], (f"{stem}-{stamp}-{n}" for n in itertools.count(2))
        )
        return ResultFile(next(filter(_claim, (DEFAULT_FOLDER / f"{name}.csv" for name in names))))
    if not _claim(out):
        if not out.is_file():
            raise BadInput(f"cannot write {out}: it is not a regular file")
        # A run that was stopped before its first row leaves the header alone.
        if out.stat().st_size > len(_line(COLUMNS)) or out.read_bytes() not in (b"", _line(COLUMNS)):
            raise BadInput(f"{out} already exists: choose another name, or finish its run with --resume")
    return ResultFile(out)


def default_files(machine: str) -> list[Path]:
    """Those that runs without `--out` wrote, newest first."""
    pattern = re.compile(rf"{re.escape(_stem(machine))}(-\d{{8}}-\d{{6}}(-\d+)?)?")
    found = [path for path in DEFAULT_FOLDER.glob("*.csv") if pattern.fullmatch(path.stem)]
    return sorted(found, key=lambda path: path.stat().st_mtime, reverse=True)
