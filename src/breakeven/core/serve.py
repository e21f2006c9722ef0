"""The main program of a worker process."""

import ctypes
import gc
import mmap
import operator
import os
import secrets
import signal
import sys
import threading
import time
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path

PR_SET_PDEATHSIG = 1
# With the default of 700 new objects between collections, importing a framework takes a fifth longer.
GC_THRESHOLD = 200_000
# A fork moves its stack by up to so many calls, and its later mappings by up to so many pages.
MAX_DEPTH, MAX_PAGES = 32, 512
# A process that has opened one of these has started a device, which none of its forks could use.
DEVICE_FILES = ("/dev/nvidia", "/dev/dxg", "/dev/kfd", "/dev/dri", "/dev/accel", "/dev/vfio")

_connection: Connection


def attach(parent: int) -> int:
    """Arrange for this process to end when its parent does, and return its id."""
    if sys.platform == "linux":
        # The kernel can kill even a worker that is stuck in a library with the GIL held.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    else:
        threading.Thread(target=_watch, args=[parent], daemon=True).start()
    if os.getppid() != parent:
        os._exit(1)
    return os.getpid()


def _watch(parent: int) -> None:
    """Check once per second that the parent is alive, and exit when it is not."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def is_safe_to_fork() -> bool:
    """Return whether this process has started no device, and no thread that outlasts a fork.

    OpenBLAS starts threads as it is loaded, but ends them before a fork, and starts others as it needs them.
    """
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)
    has_device = any(str(x.resolve()).startswith(DEVICE_FILES) for x in Path("/proc/self/fd").iterdir())
    return not has_device and len([*Path("/proc/self/task").iterdir()]) == 1


def fork() -> None:
    """Leave an orphaned copy of this process, which serves the connection that the parent sends next."""
    descriptor, output = recv_handle(_connection), recv_handle(_connection)
    if middle := os.fork():
        os.close(descriptor)
        os.close(output)
        os.waitpid(middle, 0)
        return
    if os.fork():
        os._exit(0)
    os.setpgid(0, 0)
    _connection.close()
    os.dup2(output, sys.stdout.fileno())
    os.dup2(output, sys.stderr.fileno())
    os.close(output)
    if generator := sys.modules.get("numpy.random"):
        generator.seed()
    with mmap.mmap(-1, (1 + secrets.randbelow(MAX_PAGES)) * mmap.PAGESIZE):
        _serve(descriptor, secrets.randbelow(MAX_DEPTH))


def _serve(descriptor: int, depth: int = 0) -> None:
    """Run each function that arrives on the connection, and send its result back."""
    global _connection
    if depth:  # only a call that passes through C uses the stack
        operator.call(_serve, descriptor, depth - 1)
    os.set_inheritable(descriptor, False)  # a child that kept it open would hide a crash from the parent
    _connection = Connection(descriptor)
    while True:
        function, arguments = _connection.recv()
        _connection.send(function(*arguments))


def main(descriptor: int, parent: int) -> None:
    attach(parent)
    gc.set_threshold(GC_THRESHOLD)
    _serve(descriptor)


if __name__ == "__main__":
    from breakeven.core import serve  # the functions that arrive are this copy's

    serve.main(*map(int, sys.argv[1:]))
