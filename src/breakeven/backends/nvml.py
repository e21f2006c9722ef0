"""Read facts from NVIDIA's management library (NVML), if nvidia-ml-py is installed, and change no setting."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from breakeven.backends import libcuda
from breakeven.backends.powercap import Counter
from breakeven.core.errors import Unsupported
from breakeven.devices.runtime import Sensors

# These bits of nvmlClocksEventReasons mean that the clock is held below the speed that the work needs.
THROTTLES = {0x04: "power cap", 0x08: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}


@functools.cache
def _library() -> Any:
    """Return the initialised pynvml module, or None if it is missing or cannot start."""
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
    """Return the version of the NVIDIA driver, or an empty dict if it cannot be read."""
    if nvml := _library():
        with contextlib.suppress(nvml.NVMLError):
            return {"driver": nvml.nvmlSystemGetDriverVersion()}
    return {}


def sensors(ordinal: int) -> Sensors:
    """Return this CUDA device's clock speed, power and throttling, as far as each can be read."""
    if not (nvml := _library()):
        return Sensors()

    def read(query: Callable[..., int], *arguments: int) -> int:
        try:
            # The device is found by its address, because NVML's numbering ignores CUDA_VISIBLE_DEVICES.
            return query(nvml.nvmlDeviceGetHandleByPciBusId(libcuda.pci_address(ordinal)), *arguments)
        except (nvml.NVMLError, OSError):
            return 0

    reasons = read(nvml.nvmlDeviceGetCurrentClocksEventReasons)
    return Sensors(
        read(nvml.nvmlDeviceGetClockInfo, nvml.NVML_CLOCK_SM) or None,
        read(nvml.nvmlDeviceGetPowerUsage) / 1e3 or None,
        tuple(sorted({name for bit, name in THROTTLES.items() if reasons & bit})),
    )


def energy_counter(ordinal: int) -> Counter:
    """Return the energy counter of the whole board, which is updated every 20 to 100 ms.

    Raise Unsupported if it cannot be read.
    """
    if not (nvml := _library()):
        raise Unsupported("NVML did not start: it needs the NVIDIA driver and `pip install nvidia-ml-py`")
    try:
        handle = nvml.nvmlDeviceGetHandleByPciBusId(libcuda.pci_address(ordinal))
        nvml.nvmlDeviceGetTotalEnergyConsumption(handle)
    except (nvml.NVMLError, OSError) as error:
        reason = f"NVML gives no energy for this GPU, as before Volta or in a partition: {error}"
        raise Unsupported(reason) from None
    return Counter("nvml", lambda: nvml.nvmlDeviceGetTotalEnergyConsumption(handle) / 1e3, None, window_s=2.0)
