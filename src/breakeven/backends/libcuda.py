"""A few facts straight from the CUDA driver, which numbers devices as every library does."""

import ctypes
from typing import Any

L2_CACHE_SIZE = 38  # a CUdevice_attribute


def _ask(function: str, ordinal: int, *arguments: Any) -> None:
    driver, device = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    if driver.cuDeviceGet(ctypes.byref(device), ordinal) or getattr(driver, function)(*arguments, device):
        raise OSError(f"{function} failed for device {ordinal}")


def pci_address(ordinal: int) -> str:
    address = ctypes.create_string_buffer(32)
    _ask("cuDeviceGetPCIBusId", ordinal, address, len(address))
    return address.value.decode()


def memory_bytes(ordinal: int) -> int:
    size = ctypes.c_size_t()
    _ask("cuDeviceTotalMem_v2", ordinal, ctypes.byref(size))
    return size.value


def cache_bytes(ordinal: int) -> int:
    size = ctypes.c_int()
    _ask("cuDeviceGetAttribute", ordinal, ctypes.byref(size), L2_CACHE_SIZE)
    return size.value
