"""MLX's CPU device stands in for Apple's GPU. That runs the code, and says nothing of times."""

import mlx.core as mx
import simulated_figures as figures

real_set_default_device = mx.set_default_device
requested_devices = []


def set_default_device(device):
    requested_devices.append(mx.Device(device))  # this refuses what the real function would
    real_set_default_device(mx.cpu)


def device_info(d=None):
    assert mx.Device(d) == mx.gpu
    return {"max_recommended_working_set_size": figures.MEMORY_BYTES}


for module, fake in [(mx, set_default_device), (mx, device_info)]:
    assert hasattr(module, fake.__name__)
    setattr(module, fake.__name__, fake)
assert mx.metal.is_available() in (True, False)
mx.metal.is_available = lambda: True
