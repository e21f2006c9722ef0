"""What a run needs before it has a plan: its temporary files, and the templates of its workers."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from breakeven.core.errors import CannotWrite
from breakeven.core.scratch import scratch_folder
from breakeven.measure import compile_caches
from breakeven.measure.templates import Templates

NO_ROOM = "cannot write temporary files ({}): set TMPDIR to a larger disk"


class Workspace(NamedTuple):
    folder: Path  # holds the compile caches
    descriptor: int  # the open file of inputs and references, which every worker inherits
    templates: Templates


@contextlib.contextmanager
def new_workspace(forks: bool = True) -> Iterator[Workspace]:
    with contextlib.ExitStack() as stack:
        try:
            folder = stack.enter_context(scratch_folder())
            compile_caches.point(folder, cold=False)  # importing cupy would put a folder in the link's place
            descriptor = stack.enter_context(tempfile.TemporaryFile()).fileno()
        except OSError as error:
            raise CannotWrite(NO_ROOM.format(error.strerror)) from None
        templates = stack.enter_context(Templates(compile_caches.environment(folder), [descriptor], forks))
        yield Workspace(folder, descriptor, templates)
