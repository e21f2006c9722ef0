import numpy as np
from simulated_calls import real

from cupy._arrays import launch


@real("cupy.cublas.dot")
def dot(x, y, out):
    if x.dtype.char not in "fd":
        raise TypeError("invalid dtype")
    return launch("dot", np.dot, [x, y], out)
