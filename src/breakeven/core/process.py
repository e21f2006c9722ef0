"""A fresh Python process that runs the functions sent to it, and dies with its parent."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from multiprocessing import Pipe
from typing import Any, Self, TypeVar

T = TypeVar("T")

# Importing a framework from a cold network disk can take this long.
START_LIMIT_S = 300.0


class WorkerDied(Exception):
    pass


class WorkerTimedOut(WorkerDied):
    pass


class Worker:
    """Not multiprocessing's: that would run the caller's script again, or fork its threads."""

    def __init__(self, environment: dict[str, str], files: Sequence[int] = ()) -> None:
        self._connection, theirs = Pipe()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115  (closed with the worker)
        self._printed_before = 0  # by the calls that returned
        with theirs:
            self._process = subprocess.Popen(
                # -P: a torch.py or random.py in the user's folder is not ours to import.
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "breakeven.core.serve",
                    str(theirs.fileno()),
                    str(os.getpid()),
                ],
                env=os.environ | environment,
                pass_fds=[theirs.fileno(), *files],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                start_new_session=True,  # Ctrl-C is for the parent to handle
            )

    def call(self, function: Callable[..., T], *arguments: Any, limit: float = START_LIMIT_S) -> T:
        self.send(function, *arguments)
        return self.receive(limit)

    def send(self, function: Callable[..., object], *arguments: Any) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` says why
            self._connection.send((function, arguments))

    def receive(self, limit: float) -> Any:
        try:
            if not self._connection.poll(limit):
                raise WorkerTimedOut(f"no answer within the time limit of {limit:g} s")
            answer = self._connection.recv()
        except (EOFError, ConnectionError):
            raise WorkerDied(self._last_words()) from None
        self._printed_before = os.fstat(self._output.fileno()).st_size
        return answer

    def fileno(self) -> int:
        """Readable once it has answered, or died."""
        return self._connection.fileno()

    def _last_words(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        code = self._process.returncode or 0
        how = f"was killed ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
        self._output.seek(max(self._printed_before, self._output.seek(0, os.SEEK_END) - 300))
        printed = self._output.read().decode(errors="replace").strip().splitlines()
        return ": ".join([f"the worker {how}", *printed[-1:]])

    def finish(self) -> None:
        """Let it exit by itself, so that a profiler within it can write its data."""
        with contextlib.suppress(WorkerDied):
            self.call(sys.exit)

    def close(self) -> None:
        # The whole group, in case a library started a compiler.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._connection.close()
        self._output.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
