"""Our all-reduce against a bare torch.distributed loop, and a fleet with a node that is slowed on purpose.

As a program, it is one rank of the bare loop.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import rounds

import breakeven as be

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from hosts import two_hosts

COUNT, RANKS, ROUNDS = 4 * 2**20, 2, 15
WARM_UP, CALLS = 5, 20
FLEET = "run gemm elementwise.triad reduction.sum --on numpy:cpu --shape 1024x1024x1024,512x512x512,16777216"
FLEETS = 5


def _bare_rank(rank, meeting):
    import torch
    import torch.distributed as distributed

    distributed.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=RANKS)
    x, times = torch.randn(COUNT), []
    for _ in range(WARM_UP + CALLS):
        start = time.perf_counter()
        distributed.all_reduce(x)
        times.append(time.perf_counter() - start)
    print(median(times[WARM_UP:]))
    distributed.destroy_process_group()


def _bare():
    settings = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        commands = [[sys.executable, __file__, str(rank), f"{folder}/store"] for rank in range(RANKS)]
        ranks = [subprocess.Popen(each, env=settings, stdout=subprocess.PIPE) for each in commands]
        return max(float(each.communicate()[0]) for each in ranks)


def _ours():
    return be.run("collective.all_reduce", on="torch:cpu", shape=COUNT, ranks=RANKS, passes=1).median_s[0]


def all_reduce():
    times = rounds.alternate(ROUNDS, ours=_ours, bare=_bare)
    ours, bare = (f"{1e3 * median(each):.2f} ms" for each in times.values())
    print(f"all-reduce of 16 MiB on {RANKS} ranks: {ours} against {bare}, {rounds.ratio(*times.values())}")


def _verdict(is_slowed):
    """Each node has a core. A slowed one shares it with a process that never rests."""
    cores = [["taskset", "-c", str(each)] for each in sorted(os.sched_getaffinity(0))[:2]]
    with tempfile.TemporaryDirectory() as folder, two_hosts() as hosts:
        # In a session of its own, as a worker is, since Linux shares a core out by session.
        hog = is_slowed and subprocess.Popen(
            [*cores[1], sys.executable, "-c", "while 1: pass"], start_new_session=True
        )
        try:
            for node, core in enumerate(cores):
                hosts.launch(node, [*FLEET.split(), "--machine", "ab"[node]], Path(folder), before=core)
            if any(hosts.statuses(600)):
                raise SystemExit(Path(folder, "0.log").read_text())
        finally:
            if hog:
                hog.kill()
        return [line for line in Path(folder, "0.log").read_text().splitlines() if "its peers" in line]


def fleet():
    for _ in range(FLEETS):
        for is_slowed in (False, True):
            print("node b slowed:" if is_slowed else "identical nodes:", *_verdict(is_slowed), flush=True)


if __name__ == "__main__":
    _bare_rank(int(sys.argv[1]), sys.argv[2])
