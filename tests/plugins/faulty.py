"""Workloads that go wrong on purpose. Each copies its input, and misbehaves from size 2 upwards."""

import ctypes
import os
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

import psutil
from breakeven.kernels.collective import ALL_REDUCE
from breakeven.kernels.elementwise import COPY

from breakeven.core.errors import Unsupported

WORKLOADS = []


def faulty(misbehave):
    def operation(x, out):
        out[...] = x
        if x.size > 1:
            misbehave(out)
        return out

    name = f"faulty.{misbehave.__name__}"
    workload = replace(COPY, name=name, sweep=lambda limits, dtype: [(1,), (2,)], implementations={})
    workload.implement("numpy")(lambda backend, case: operation)
    WORKLOADS.append(workload)


@faulty
def crash(out):
    if out.size == 2:
        os.kill(os.getpid(), signal.SIGKILL)


@faulty
def exits(out):
    sys.exit("giving up")


@faulty
def raises(out):
    raise RuntimeError(f"cannot open {Path.home()}/secret")


@faulty
def wrong(out):
    out[-1] += 1


@faulty
def chatty(out):
    print("noise")


@faulty
def hang(out):
    """With the GIL held, as a stuck library would, until the test removes its marker."""
    marker = Path(os.environ["HANG_MARKER"])
    if marker.exists():
        marker.write_text(str(os.getpid()))
        ctypes.PyDLL(None).sleep(600)


@faulty
def steady(out):
    """The smaller the size, the longer, whatever the noise."""
    time.sleep(0.2 if out.size < 100 else 0.002)


@faulty
def affinity(out):
    raise Unsupported(f"held to {sorted(os.sched_getaffinity(0))}")


def on_rank_1(misbehave):
    """An all-reduce, after which rank 1 misbehaves from size 16 upwards."""

    def set_up(group, case):
        def operation(x, out):
            group.library.all_reduce(x)
            if group.ranks[0] == 1 and len(x) >= 16:
                misbehave(x)
            return x

        return operation

    name = f"ranks.{misbehave.__name__.removeprefix('_')}"
    sweep, implementations = lambda limits, dtype: [(16,)], {("torch", "default"): set_up}
    WORKLOADS.append(replace(ALL_REDUCE, name=name, sweep=sweep, implementations=implementations))


@on_rank_1
def _slow(x):
    time.sleep(0.05)


@on_rank_1
def _wrong(x):
    x[-1] += 1


@on_rank_1
def _killed(x):
    os.kill(os.getpid(), signal.SIGKILL)


@on_rank_1
def _hung(x):
    time.sleep(99)


@on_rank_1
def _sockets(x):
    family = [psutil.Process().parent(), *psutil.Process().parent().children()]
    assert {each.laddr.ip for one in family for each in one.net_connections()} == {"127.0.0.1"}
