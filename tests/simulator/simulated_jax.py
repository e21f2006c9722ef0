"""jax's second CPU device stands in for an accelerator. That runs the code, and says nothing of times."""

import jax
import pynvml  # noqa: F401  (brings the CUDA driver)

jax.config.update("jax_num_cpu_devices", 2)
type(jax.devices()[0]).compute_capability = "9.0"
type(jax.devices()[0]).local_hardware_id = property(lambda device: device.id)
jax.local_devices = lambda *, backend: jax.devices("cpu")
