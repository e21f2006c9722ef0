"""Read a few facts directly from the CUDA driver, which numbers devices in the same way as every library."""

import ctypes
from typing import Any

L2_CACHE_SIZE = 38  # a CUdevice_attribute


def _call_driver(function: str, ordinal: int, *arguments: Any) -> None:
    """Call a driver function with the device as its last argument. Raise OSError if it fails."""
    driver, device = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    if driver.cuDeviceGet(ctypes.byref(device), ordinal) or getattr(driver, function)(*arguments, device):
        raise OSError(f"{function} failed for device {ordinal}")


def pci_address(ordinal: int) -> str:
    address = ctypes.create_string_buffer(32)
    _call_driver("cuDeviceGetPCIBusId", ordinal, address, len(address))
    return address.value.decode()


def memory_bytes(ordinal: int) -> int:
    size = ctypes.c_size_t()
    _call_driver("cuDeviceTotalMem_v2", ordinal, ctypes.byref(size))
    return size.value


def cache_bytes(ordinal: int) -> int:
    """Return the size of the GPU's L2 cache."""
    size = ctypes.c_int()
    _call_driver("cuDeviceGetAttribute", ordinal, ctypes.byref(size), L2_CACHE_SIZE)
    return size.value
