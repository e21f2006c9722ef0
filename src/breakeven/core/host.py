"""Facts about the host, read without importing any compute library."""

import contextlib
import functools
import itertools
import math
import os
import platform
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import psutil

ROOT = Path("/")

THREAD_SETTINGS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "PJRT_NPROC",
)
# Only these variables ever reach a result file.
SPEED_SETTINGS = (
    *THREAD_SETTINGS,
    "ATEN_CPU_CAPABILITY",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_VISIBLE_DEVICES",
    "CUPY_ACCELERATORS",
    "JAX_DISABLE_JIT",
    "MKL_ENABLE_INSTRUCTIONS",
    "NPY_DISABLE_CPU_FEATURES",
    "NUMBA_CPU_NAME",
    "NUMBA_THREADING_LAYER",
    "NVIDIA_TF32_OVERRIDE",
    "OMP_PLACES",
    "OMP_PROC_BIND",
    "OMP_WAIT_POLICY",
    "ONEDNN_MAX_CPU_ISA",
    "OPENBLAS_CORETYPE",
    "OPENBLAS_L2_SIZE",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
    "XLA_FLAGS",
)
# Without one of these, a library's GEMM in that dtype can be a hundred times slower than in float32.
MULTIPLYING_FLAGS = {
    "bfloat16": {"avx512_bf16", "amx_bf16", "bf16"},
    "float16": {"avx512_fp16", "amx_fp16"},
    "int8": {"avx512_vnni", "amx_int8"},
}


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _sysctl(key: str) -> str:
    if platform.system() != "Darwin":
        return ""
    return subprocess.run(["sysctl", "-n", key], capture_output=True, text=True, check=False).stdout.strip()


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's control groups and their ancestors, in both layouts. Any of them may set a limit."""
    for line in _read(ROOT / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            relative = Path(group.lstrip("/"))
            yield from (ROOT / "sys/fs/cgroup" / controllers / each for each in (relative, *relative.parents))


def _cpus() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def name() -> str:
    return platform.node().partition(".")[0] or "machine"


def system() -> str:
    return f"{platform.system()} {platform.release()} {platform.machine()}"


@functools.cache
def cpu_name() -> str:
    model = re.search(r"^model name\s*: (.+)$", _read(ROOT / "proc/cpuinfo"), re.MULTILINE)
    return model[1] if model else _sysctl("machdep.cpu.brand_string") or platform.machine()


def visible_cores() -> int:
    return len(_cpus())


def usable_cores() -> int:
    """The visible cores, or a container's CPU quota where that is less."""
    cores = visible_cores()
    for group in _cgroups("cpu"):
        version_1 = [_read(group / "cpu.cfs_quota_us"), _read(group / "cpu.cfs_period_us")]
        quota, period = _read(group / "cpu.max").split() or version_1
        if quota.isdecimal():
            cores = min(cores, max(1, math.floor(int(quota) / int(period))))
    return cores


def physical_cores() -> list[list[int]]:
    """The visible CPUs, grouped by the core that they share. Empty where the system does not say."""
    cores: dict[str, list[int]] = defaultdict(list)
    for cpu in sorted(_cpus()):
        cores[_read(ROOT / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")].append(cpu)
    return [] if "" in cores else list(cores.values())


def cpus_for(threads: int, cores: int) -> list[int]:
    """A CPU for each thread, spread over exactly this many physical cores. Empty if there is no such set."""
    chosen = physical_cores()[:cores]
    cpus = [cpu for rank in itertools.zip_longest(*chosen) for cpu in rank if cpu is not None]
    return cpus[:threads] if len(chosen) == cores <= threads <= len(cpus) else []


def caches() -> dict[int, list[int]]:
    """Level -> the size of each data cache that the visible cores use."""
    found: dict[int, dict[str, int]] = defaultdict(dict)
    for cpu in _cpus():
        for index in (ROOT / f"sys/devices/system/cpu/cpu{cpu}/cache").glob("index*"):
            with contextlib.suppress(ValueError):
                size = int(_read(index / "size").removesuffix("K")) * 1024
                if _read(index / "type") != "Instruction":
                    found[int(_read(index / "level"))][_read(index / "shared_cpu_list")] = size
    return {level: list(found[level].values()) for level in sorted(found)}


def cache_bytes() -> int | None:
    """The last-level caches of the visible cores, added up."""
    if levels := caches():
        return sum(levels[max(levels)])
    sizes = map(_sysctl, ("hw.l3cachesize", "hw.perflevel0.l2cachesize"))
    return next((int(size) for size in sizes if size.isdecimal() and int(size)), None)


def native_dtypes() -> frozenset[str]:
    flags = set(_read(ROOT / "proc/cpuinfo").split())
    return frozenset(name for name, needed in MULTIPLYING_FLAGS.items() if flags & needed)


def assumed_cache_bytes() -> int:
    """Where the system does not say, as in some virtual machines, that of a large desktop CPU."""
    return cache_bytes() or 64 * 2**20


def memory_bytes() -> int:
    """The machine's memory, or a container's limit where that is less."""
    files = [group / file for group in _cgroups("memory") for file in ("memory.max", "memory.limit_in_bytes")]
    return min(
        [psutil.virtual_memory().total, *(int(text) for text in map(_read, files) if text.isdecimal())]
    )


def available_bytes() -> int:
    return min(memory_bytes(), psutil.virtual_memory().available)


def settings() -> dict[str, str]:
    return {key: os.environ[key] for key in sorted(SPEED_SETTINGS) if os.environ.get(key)}
