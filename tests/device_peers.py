"""Other tools' readings of a kernel's time. They run in a worker."""

import numpy as np
from helpers import judge

from breakeven import workloads
from breakeven.backends import registry
from breakeven.core.errors import one_line
from breakeven.workloads.operation import BoundOperation

# Each peer times this many launches at once, so that the first one's latency is as good as gone.
LAUNCHES = 10


def _do_bench(call):
    from triton.testing import do_bench

    return do_bench(call, warmup=100, rep=200, return_mode="median") / 1e3


def _torch_profiler(call):
    import torch
    from torch.profiler import ProfilerActivity, profile

    for _ in range(10):
        call()
    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        call()
        torch.cuda.synchronize()
    on_device = [event for event in trace.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    if not on_device:
        raise RuntimeError("the profiler saw no kernel; is CUPTI available?")
    return sum(event.time_range.elapsed_us() for event in on_device) / 1e6


def _cupyx_benchmark(call):
    from cupyx.profiler import benchmark

    return float(np.median(benchmark(call, n_repeat=10, n_warmup=10).gpu_times))


PEERS = {
    "torch": {"triton.testing.do_bench": _do_bench, "torch.profiler": _torch_profiler},
    "cupy": {"cupyx.profiler.benchmark": _cupyx_benchmark},
}


def readings(target, case):
    """Peer -> its seconds for one launch of our own operation on our own inputs, or why it has none."""
    workload, backend = workloads.installed()[case.workload], registry.adapter(target)(target, case.dtype)
    operation = workload.implementations[target.library, "default"](backend, case)
    work = BoundOperation(
        backend, workload, operation, judge(case).inputs, workload.output(case.shape), LAUNCHES
    )
    call = work.launches(work.inputs_in_place(), work.reusable_output())
    found = {}
    for name, read in PEERS[target.library].items():
        try:
            found[name] = read(call) / LAUNCHES
        except Exception as error:
            found[name] = one_line(error)
    return found
