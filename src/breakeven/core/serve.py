"""This module is the main program of a worker process."""

import ctypes
import gc
import os
import signal
import sys
import threading
import time
from multiprocessing.connection import Connection

PR_SET_PDEATHSIG = 1
# With the default of 700 new objects between collections, importing a framework takes a fifth longer.
GC_THRESHOLD = 200_000


def _die_with(parent: int) -> None:
    """Arrange for this process to end when its parent does."""
    if sys.platform == "linux":
        # The kernel can kill even a worker that is stuck in a library with the GIL held.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    else:
        threading.Thread(target=_watch, args=[parent], daemon=True).start()
    if os.getppid() != parent:
        os._exit(1)


def _watch(parent: int) -> None:
    """Check once per second that the parent is alive, and exit when it is not."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def main(descriptor: int, parent: int) -> None:
    """Run each function that arrives on the connection, and send its result back."""
    _die_with(parent)
    os.set_inheritable(descriptor, False)  # a child that kept it open would hide a crash from the parent
    connection = Connection(descriptor)
    gc.set_threshold(GC_THRESHOLD)
    while True:
        function, arguments = connection.recv()
        connection.send(function(*arguments))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
