"""Checks that need the real cupy, NVML and NVRTC packages, but no driver. They run in a worker."""

import ctypes
import importlib
import inspect
import re
import sys
import types
from pathlib import Path
from unittest import mock


def _resolve(path):
    # cupy.cublas is Python, but importing it loads the cuBLAS library.
    import cupy_backends.cuda.libs

    with mock.patch.dict(vars(cupy_backends.cuda.libs), cublas=mock.MagicMock()):
        importlib.import_module("cupy.cublas")
    importlib.import_module("cupyx.profiler")
    importlib.import_module("cupy.cuda.nvtx")
    module, *names = path.split(".")
    found = importlib.import_module(module)
    for name in names:
        found = getattr(found, name)
    return found


def _signature(function):
    try:
        return inspect.signature(function)
    except (ValueError, TypeError):
        # Cython puts it in the docstring's first line, with C types before the names.
        parameters = re.match(r"[\w.]+\((.*)\)", function.__doc__)[1].replace("\\", "")
        untyped = re.sub(r"\b\w+ (\w+)", r"\1", parameters)
        return inspect.signature(eval(f"lambda {untyped}: None"))


def mismatches(calls):
    """Those of the logged calls that the real function would refuse."""
    found = []
    for path, positional, keywords in calls:
        try:
            function = _resolve(path)
            if positional is not None:
                _signature(function).bind(*[None] * positional, **dict.fromkeys(keywords))
        except (AttributeError, TypeError) as error:
            found.append(f"{path}: {error}")
    return found


def _in_nvidia_packages(pattern):
    return [each for path in sys.path for each in Path(path).glob(f"nvidia/*/{pattern}")]


def _load_nvrtc():
    # cupy looks for it in site-packages only.
    for pattern in ("libnvrtc-builtins.so.*", "libnvrtc.so.*"):
        for library in _in_nvidia_packages(f"lib/{pattern}")[:1]:
            ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    return importlib.import_module("cupy_backends.cuda.libs.nvrtc")


def _own_sources():
    from breakeven.kernels import cuda

    return [cuda.source(path.name) for path in Path(cuda.__file__).parent.glob("*.cu")]


def assembly():
    """Each hand-written kernel's PTX, by name."""
    nvrtc, kernels = _load_nvrtc(), {}
    for source in _own_sources():
        program = nvrtc.createProgram(source, "kernel.cu", [], [])
        nvrtc.compileProgram(program, ["--gpu-architecture=compute_75", "--std=c++17"])
        for entry in nvrtc.getPTX(program).decode().split(".entry ")[1:]:
            kernels[entry.partition("(")[0]] = entry
    return kernels


def compile_errors(architecture):
    """Compiles every piece of CUDA C++ that the product has, against cupy's own headers."""
    nvrtc = _load_nvrtc()
    import cupy

    from breakeven import workloads
    from breakeven.backends.cupy_backend import BLOCK_SOURCE
    from breakeven.core.cases import Case

    backend, sources = types.SimpleNamespace(xp=cupy), [BLOCK_SOURCE, *_own_sources()]
    for name in ("elementwise.triad", "elementwise.gelu"):
        workload = workloads.installed()[name]
        for dtype in workload.dtypes:
            kernel = workload.implementations["cupy", "default"](backend, Case(name, (1,), dtype))
            kind = {"float64": "double", "float32": "float"}.get(dtype.name, dtype.name)
            names = [each.name for each in kernel.params if each.name != "_ind"]
            loads = "".join(f"T& {each} = p_{each}[threadIdx.x]; " for each in names)
            sources.append(
                f'#include "cupy/{kind if dtype.is_narrow else "carray"}.cuh"\ntypedef {kind} T;\n'
                f'extern "C" __global__ void {kernel.name}({", ".join(f"T* p_{each}" for each in names)})'
                f"{{ {loads}{kernel.operation}; }}"
            )

    own = Path(cupy.__file__).parent / "_core/include"
    toolkit = [each.parent for each in _in_nvidia_packages("include/cuda_fp16.h")]
    includes = [own, own / "cupy/_cccl/libcudacxx", *toolkit]
    options = [
        f"--gpu-architecture={architecture}",
        "--ptxas-options=-v",
        *(f"-I{each}" for each in includes),
    ]
    errors = []
    for source in sources:
        program = nvrtc.createProgram(source, "kernel.cu", [], [])
        try:
            nvrtc.compileProgram(program, options)
        except nvrtc.NVRTCError:
            errors.append(nvrtc.getProgramLog(program))
        else:
            if re.search(r"[1-9]\d* bytes spill", log := nvrtc.getProgramLog(program)) or "spill" not in log:
                errors.append(log)
    return errors
