"""The simulated machine's true figures. They are slow, so that small arrays take a long virtual time."""

LAUNCH_S = 10e-6  # on the host
SHORTEST_KERNEL_S = 2e-6
FLOPS_PER_S = 1e9
TF32_SPEED_UP = 4
MEMORY_BYTES_PER_S = 2e8
PAGEABLE_BYTES_PER_S = 2e7
PINNED_BYTES_PER_S = 5e7
FRESH_BYTES_PER_S = 1e7  # the host's first touch of the pages that a download allocates
STAGING_BYTES_PER_S = 1e8  # the host's copy into cupy's own pinned buffer
SLOWNESS = (1, 2)  # of each device's kernels
CYCLES_PER_S = 2e9
START_S = 0.3
COMPILE_S = 0.1
RAMP_S = 0.06  # kernels start at half speed, and reach full speed after this long
# Kernels of at least HEAVY_S, run back to back for POWER_CAP_AFTER_S, reach the power cap and slow down.
HEAVY_S, POWER_CAP_AFTER_S, POWER_CAP_SLOWNESS, CLOCK_MHZ = 0.01, 0.25, 1.25, 1500
QUEUE_DEPTH = 1024

MEMORY_BYTES = 2**28
FREE_BYTES = 2**25  # another program holds the rest
PINNABLE_BYTES = 2**22
CACHE_BYTES = 2**14
MULTIPROCESSORS, FIRST_LEVEL_BYTES = 1, 2**12
# In the driver's order, which is not NVML's. The second one is hot.
PCI_ADDRESSES = ("0000:BB:00.0", "0000:AA:00.0")
IDLE_WATTS, BUSY_WATTS, ENERGY_TICK_S = 50, 300, 0.1
