"""An elementwise kernel's C++ is really compiled, by g++, and run."""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from simulated_calls import real

from cupy._arrays import launch


@functools.cache
def _compile(inputs, output, operation, kind):
    loads = "".join(f"const T& {name} = arrays[{n}][i]; " for n, name in enumerate(inputs))
    source = f"""#include <cmath>
        using std::tanh; typedef {kind} T;
        extern "C" void run(T** arrays, long size) {{
            for (long i = 0; i < size; i++) {{ {loads}T& {output} = arrays[{len(inputs)}][i]; {operation}; }}
        }}"""
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernel.so")
        command = ["g++", "-xc++", "-shared", "-fPIC", "-Wall", "-Werror", "-o", library, "-"]
        subprocess.run(command, input=source, text=True, check=True)
        return ctypes.CDLL(library).run


class ElementwiseKernel:
    @real("cupy.ElementwiseKernel")
    def __init__(self, in_params, out_params, operation, name):
        self.inputs = tuple(parameter.split()[1] for parameter in in_params.split(","))
        self.output, self.operation, self.name = out_params.split()[1], operation, name

    def _compute(self, *hosts):
        kind, dtype = ("double", np.float64) if hosts[0].itemsize == 8 else ("float", np.float32)
        arrays = [*(host.astype(dtype) for host in hosts), np.empty(hosts[0].shape, dtype)]
        pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
        _compile(self.inputs, self.output, self.operation, kind)(pointers, ctypes.c_long(arrays[0].size))
        return arrays[-1]

    @real("cupy.ElementwiseKernel.__call__")
    def __call__(self, *args):
        *inputs, out = args
        assert len(inputs) == len(self.inputs) and {each.dtype for each in args} == {out.dtype}
        return launch(self.name, self._compute, inputs, out)
