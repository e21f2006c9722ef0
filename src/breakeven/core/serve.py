"""The main program of a worker process."""

import ctypes
import os
import signal
import sys
import threading
import time
from multiprocessing.connection import Connection

PR_SET_PDEATHSIG = 1


def _die_with(parent: int) -> None:
    if sys.platform == "linux":
        # The kernel does it, even to a worker that is stuck in a library with the GIL held.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    else:
        threading.Thread(target=_watch, args=[parent], daemon=True).start()
    if os.getppid() != parent:
        os._exit(1)


def _watch(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def main(descriptor: int, parent: int) -> None:
    _die_with(parent)
    os.set_inheritable(descriptor, False)  # a child that outlived a crash would hide it from the parent
    connection = Connection(descriptor)
    while True:
        function, arguments = connection.recv()
        connection.send(function(*arguments))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
