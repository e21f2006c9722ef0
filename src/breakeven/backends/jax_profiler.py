"""Read the device's own time under jax from its profiler, which records when each kernel ran."""

import functools
import math
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from breakeven.core.arrays import Array
from breakeven.core.errors import Unsupported
from breakeven.devices.runtime import Call, DeviceClock

# One trace holds about this much work, in no more than this many calls.
WINDOW_S, MAX_CALLS = 20e-3, 32
# A GPU's trace has a line per stream, with its kernels. A TPU's has a line with each run of a program. Their
# other lines repeat that work under other names, or include the pauses between launches.
DEVICE_PLANE, WORK_LINE = re.compile(r"/device:(GPU|TPU):\d+"), re.compile(r"Stream #.*|XLA Modules")

Span = tuple[float, float]  # the start and the end, in nanoseconds


def work_spans(profile: Any) -> list[Span]:
    """Return the spans in which a device worked, from a `jax.profiler.ProfileData`."""
    spans = []
    for plane in (each for each in profile.planes if DEVICE_PLANE.fullmatch(each.name)):
        lines = [line for line in plane.lines if WORK_LINE.fullmatch(line.name)]
        streams = [line for line in lines if line.name.startswith("Stream")]
        spans += [(x.start_ns, x.start_ns + x.duration_ns) for line in streams or lines for x in line.events]
    return spans


def busy_seconds(spans: Iterable[Span]) -> float:
    """Return the time that at least one of the spans covers. Kernels on two streams can overlap."""
    total, covered_until = 0.0, -math.inf
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, covered_until))
        covered_until = max(covered_until, end)
    return total / 1e9


def trace(launch: Call, launches: int) -> tuple[bytes, Array]:
    """Launch this many times under the profiler. Return the profiler's file, and the last result."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            for _ in range(launches):
                result = launch()
            jax.block_until_ready(result)
        return next(Path(folder).rglob("*.xplane.pb")).read_bytes(), result


def _traced_spans(launch: Call, launches: int) -> tuple[list[Span], Array]:
    written, result = trace(launch, launches)
    return work_spans(jax.profiler.ProfileData.from_serialized_xspace(written)), result


@functools.cache
def sees(device: Any) -> bool:
    """Return whether the profiler records this device's work. On a GPU, it needs CUPTI to itself."""
    array = jax.device_put(np.ones(1024, np.float32), device)
    launch = functools.partial(jax.jit(jax.numpy.sin), array)
    jax.block_until_ready(launch())
    try:
        return bool(_traced_spans(launch, 1)[0])
    except (RuntimeError, StopIteration):
        return False


class ProfilerClock(DeviceClock):
    """This clock gives the time in which the device was busy, averaged over the calls of one trace."""

    is_costly = True

    def __init__(self, launch: Call, repeat: int, seconds: float) -> None:
        self.launch, self.repeat = launch, repeat
        self.calls = max(1, min(int(WINDOW_S / seconds), MAX_CALLS // repeat))

    def __call__(self) -> tuple[float, Array]:
        spans, result = _traced_spans(self.launch, self.calls * self.repeat)
        if len(spans) < self.calls * self.repeat:
            raise Unsupported("jax's profiler recorded less work on the device than was launched")
        return busy_seconds(spans) / self.calls, result

    def caveats(self, seconds: float) -> list[str]:
        return []
