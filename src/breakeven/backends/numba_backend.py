import numba
import numpy as np

from breakeven.backends.cpu import cpu_device
from breakeven.backends.numpy_backend import NumpyCpu
from breakeven.targets import Device


class NumbaCpu(NumpyCpu):
    """Compiled kernels on numpy's arrays."""

    @classmethod
    def devices(cls) -> list[Device]:
        versions = {"numba": numba.__version__, "numpy": np.__version__}
        return [cpu_device("numba", versions, numba.get_num_threads())]

    def threads(self) -> int:
        return numba.get_num_threads()
