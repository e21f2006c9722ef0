"""jax's second CPU device stands in for an accelerator. That runs the code, and says nothing of times."""

import os
from types import SimpleNamespace

import jax
import pynvml  # noqa: F401  (brings the CUDA driver)

jax.config.update("jax_num_cpu_devices", 2)
type(jax.devices()[0]).compute_capability = "9.0"
type(jax.devices()[0]).local_hardware_id = property(lambda device: device.id)
jax.local_devices = lambda *, backend: jax.devices("cpu")

real_profile = jax.profiler.ProfileData


def _as_from_a_gpu(written):
    """Return the real profiler's trace, with the operations that the CPU ran on the stream of a GPU."""
    lines = (line for plane in real_profile.from_serialized_xspace(written).planes for line in plane.lines)
    kernels = [event for line in lines for event in line.events if "hlo_op" in dict(event.stats)]
    stream = SimpleNamespace(name="Stream #7(Compute)", events=kernels)
    return SimpleNamespace(planes=[SimpleNamespace(name="/device:GPU:1", lines=[stream])])


if not os.environ.get("SIMULATED_WITHOUT_PROFILER"):
    jax.profiler.ProfileData = SimpleNamespace(from_serialized_xspace=_as_from_a_gpu)
