"""Reads large files side by side. The heavy imports come after the processes start, and so overlap too."""

import gc
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from breakeven.comparison.result_sets import ResultSet

# A smaller file is read before a process has started.
LARGE_BYTES = 2**22


def _read(file: str, machine: str | None) -> "ResultSet":
    from breakeven.comparison import result_sets

    return result_sets.of_file(file, machine).summarised()


def _is_large(file: str) -> bool:
    try:
        return Path(file).stat().st_size > LARGE_BYTES
    except OSError:
        return False


def one_a_file(files: Sequence[str], machine: str | None) -> "list[ResultSet]":
    """`machine` chooses within the files that hold several."""
    if not any(map(_is_large, files[1:])):
        return [_read(file, machine) for file in files]
    with ProcessPoolExecutor(1, get_context("spawn"), initializer=gc.disable) as helper:
        # The first large one stays here, so that both processes have work.
        apart = [number for number, file in enumerate(files) if _is_large(file)][1::2]
        started = {number: helper.submit(_read, files[number], machine) for number in apart}
        found = {number: _read(file, machine) for number, file in enumerate(files) if number not in started}
        return [found.get(number) or started[number].result() for number in range(len(files))]
