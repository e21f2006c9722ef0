"""Tell which accelerators this machine has, without any library, so that an unused one is noticed."""

import platform
from collections.abc import Callable
from typing import NamedTuple

from breakeven.core import host

GOOGLE = "0x1ae0"
TPU_CHIPS = {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f"}  # PCI ids, from v2 to v6e
TPU_7X = "0x0076"  # each of its chips shows as two devices
NVIDIA, DISPLAY_CONTROLLER = "0x10de", "0x03"


def _pci_devices(vendor: str, attribute: str) -> list[str]:
    """Return this attribute of each of the vendor's PCI devices."""
    folders = (host.ROOT / "sys/bus/pci/devices").glob("*")
    return [host.read(each / attribute) for each in folders if host.read(each / "vendor") == vendor]


def tpu_chips() -> int:
    """Return the number of this host's TPU chips, of the generations whose layouts are known."""
    return sum(device in TPU_CHIPS for device in _pci_devices(GOOGLE, "device"))


def _has_tpu() -> bool:
    return bool(tpu_chips()) or TPU_7X in _pci_devices(GOOGLE, "device")


def _has_nvidia_gpu() -> bool:
    """Look for the driver, natively and under WSL. A GPU without a driver shows on the PCI bus."""
    if any((host.ROOT / path).exists() for path in ("dev/nvidiactl", "usr/lib/wsl/lib/libcuda.so.1")):
        return True
    return any(kind.startswith(DISPLAY_CONTROLLER) for kind in _pci_devices(NVIDIA, "class"))


def _has_amd_gpu() -> bool:
    return (host.ROOT / "dev/kfd").exists()


def _has_apple_gpu() -> bool:
    return (platform.system(), platform.machine()) == ("Darwin", "arm64")


class Hardware(NamedTuple):
    """This names a family of accelerators, and can tell whether this machine has one."""

    name: str
    is_present: Callable[[], object]


NVIDIA_GPU = Hardware("an NVIDIA GPU", _has_nvidia_gpu)
AMD_GPU = Hardware("an AMD GPU", _has_amd_gpu)
APPLE_GPU = Hardware("an Apple GPU", _has_apple_gpu)
TPU = Hardware("a TPU", _has_tpu)
