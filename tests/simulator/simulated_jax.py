"""jax's second CPU device stands in for an accelerator. This exercises the code, and says nothing of times."""

import jax

jax.config.update("jax_num_cpu_devices", 2)
jax.local_devices = lambda *, backend: jax.devices("cpu")
