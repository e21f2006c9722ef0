import types

import numpy as np
import simulated_gpu as gpu
from simulated_calls import real


@real("cupyx.profiler.benchmark")
def benchmark(func, n_repeat, n_warmup):
    def seconds():
        start, end = gpu.Event(), gpu.Event()
        start.mark(gpu.current.stream)
        func()
        end.mark(gpu.current.stream)
        gpu.current.stream.synchronize()
        return start.milliseconds_to(end) / 1e3

    return types.SimpleNamespace(
        gpu_times=np.array([[seconds() for _ in range(n_warmup + n_repeat)][n_warmup:]])
    )
