"""Read-only facts from NVIDIA's management library, where nvidia-ml-py is installed."""

import contextlib
import functools
from typing import Any

from breakeven.backends import libcuda
from breakeven.backends.powercap import Counter
from breakeven.core.errors import Unsupported

# Bits of nvmlClocksEventReasons that mean a clock held below what the work asked for.
THROTTLES = {0x04: "power cap", 0x08: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}


@functools.cache
def _library() -> Any:
    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml


def versions() -> dict[str, str]:
    if nvml := _library():
        with contextlib.suppress(nvml.NVMLError):
            return {"driver": nvml.nvmlSystemGetDriverVersion()}
    return {}


def throttling(ordinal: int) -> list[str]:
    """Why the clock of this CUDA device is held down just now; nothing where that cannot be read."""
    if not (nvml := _library()):
        return []
    try:
        # By address, since NVML's numbering ignores CUDA_VISIBLE_DEVICES.
        handle = nvml.nvmlDeviceGetHandleByPciBusId(libcuda.pci_address(ordinal))
        reasons = nvml.nvmlDeviceGetCurrentClocksEventReasons(handle)
    except (nvml.NVMLError, OSError):
        return []
    return sorted({name for bit, name in THROTTLES.items() if reasons & bit})


def energy_counter(ordinal: int) -> Counter:
    """Of the whole board. It moves every 20 to 100 ms."""
    if not (nvml := _library()):
        raise Unsupported("NVML did not start: it needs the NVIDIA driver and `pip install nvidia-ml-py`")
    try:
        handle = nvml.nvmlDeviceGetHandleByPciBusId(libcuda.pci_address(ordinal))
        nvml.nvmlDeviceGetTotalEnergyConsumption(handle)
    except (nvml.NVMLError, OSError) as error:
        raise Unsupported(
            f"NVML gives no energy for this GPU, as before Volta or in a partition: {error}"
        ) from None
    return Counter("nvml", lambda: nvml.nvmlDeviceGetTotalEnergyConsumption(handle) / 1e3, None, window_s=2.0)
