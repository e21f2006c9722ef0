"""Facts about the host, read without importing any compute library."""

import contextlib
import functools
import math
import os
import platform
import re
import subprocess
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


def cache_bytes() -> int | None:
    """The last-level caches of the visible cores, added up."""
    caches: dict[tuple[int, str], int] = {}
    for cpu in _cpus():
        for index in (ROOT / f"sys/devices/system/cpu/cpu{cpu}/cache").glob("index*"):
            with contextlib.suppress(ValueError):
                size = int(_read(index / "size").removesuffix("K")) * 1024
                caches[int(_read(index / "level")), _read(index / "shared_cpu_list")] = size
    if not caches:
        sizes = map(_sysctl, ("hw.l3cachesize", "hw.perflevel0.l2cachesize"))
        return next((int(size) for size in sizes if size.isdecimal() and int(size)), None)
    last_level = max(level for level, _ in caches)
    return sum(size for (level, _), size in caches.items() if level == last_level)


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
