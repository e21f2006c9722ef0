import numpy as np
import simulated_gpu as gpu
from simulated_calls import real


@real("cupyx.empty_pinned")
def empty_pinned(shape, dtype):
    array = np.empty(shape, dtype)
    gpu.pin(array, array.ctypes.data, array.nbytes)
    return array
