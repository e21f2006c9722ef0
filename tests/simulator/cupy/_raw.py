"""A raw kernel's own source is built by g++, and runs on CPU threads, in a process of its own.

SIMULATOR_SANITIZE gives the sanitizers to build with. Whatever one reports fails the launch.
"""

import functools
import os
import re
import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import simulated_figures as figures
import simulated_gpu as gpu
from simulated_calls import real

from cupy._arrays import ndarray

MAX_THREADS, MAX_BLOCKS = 1024, 2**31 - 1


@functools.cache
def _program(code, sanitizers):
    """An open file, so that a killed worker leaves nothing behind."""
    names = re.findall(r"__global__ void (\w+)", code)
    choices = "".join(f'if (!strcmp(words[1], "{name}")) return run(kernels::{name});\n' for name in names)
    source = f"namespace kernels {{\n{code}\n}}\nint main(int, char** words) {{\n{choices}return 2; }}"
    checks = [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-g"] if sanitizers else []
    header, strict = Path(__file__).with_name("cuda_on_cpu.h"), ["-Wall", "-Werror", "-Wno-unknown-pragmas"]
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "kernels")
        command = ["g++", "-std=c++20", "-pthread", "-include", header, *strict, *checks, "-o", program]
        subprocess.run([*command, "-xc++", "-"], input=source, text=True, check=True)
        return os.open(program, os.O_RDONLY)


@functools.lru_cache(maxsize=16)
def _run(code, name, sanitizers, given):
    descriptor = _program(code, sanitizers)
    # Without address randomisation, which on newer kernels is too wide for the thread sanitizer.
    command = [*["setarch", "-R"] * (sanitizers == "thread"), f"/proc/self/fd/{descriptor}", name]
    done = subprocess.run(command, input=given, capture_output=True, pass_fds=[descriptor], check=False)
    if done.returncode:
        said = done.stderr.decode()
        raise RuntimeError(f"{name}: {next(iter(re.findall('SUMMARY: .*', said)), said)}")
    return done.stdout


def _packed(argument):
    is_array = isinstance(argument, ndarray)
    values = argument.host if is_array else argument
    assert isinstance(values, np.ndarray | np.generic) and values.flags.c_contiguous
    return (
        struct.pack("4q", is_array, values.dtype.kind == "f", values.itemsize, values.nbytes)
        + values.tobytes()
    )


class RawKernel:
    @real("cupy.RawKernel")
    def __init__(self, code, name):
        assert f'extern "C" __global__ void {name}(' in code
        self.code, self.name = code, name

    @real("cupy.RawKernel.__call__")
    def __call__(self, grid, block, args):
        if "clock64()" in self.code:
            return self._spin(grid, block, *args)
        ((blocks,), (threads,)), arrays = (grid, block), [each for each in args if isinstance(each, ndarray)]
        assert 0 < blocks <= MAX_BLOCKS and 0 < threads <= MAX_THREADS
        assert {each.gpu for each in arrays} == {gpu.current}

        def action():
            given = struct.pack("2q", blocks, threads) + b"".join(map(_packed, args))
            written = _run(self.code, self.name, os.environ.get("SIMULATOR_SANITIZE"), given)
            for each in arrays:
                contents, written = written[: each.host.nbytes], written[each.host.nbytes :]
                each.host[...] = np.frombuffer(contents, each.dtype).reshape(each.shape)

        moved = sum(each.host.nbytes for each in arrays)
        return gpu.current.active.launch(self.name, action, moved=moved, cache="CUPY_CACHE_DIR")

    def _spin(self, grid, block, cycles):
        assert (
            f"void {self.name}(long long" in self.code and grid == block == (1,) and cycles.dtype == np.int64
        )
        gpu.current.load(self.name, "CUPY_CACHE_DIR")
        gpu.current.active.enqueue(int(cycles) / figures.CYCLES_PER_S)
