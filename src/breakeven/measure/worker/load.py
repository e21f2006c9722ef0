"""Time a call after seconds of continuous load, by when a device's power limit has lowered its clock."""

from collections.abc import Callable, Iterable
from statistics import median

from breakeven.core import clock
from breakeven.devices.runtime import Sampler, Sensors
from breakeven.measure.worker.sampling import MAX_SAMPLES, Turn

LOAD_S, SAMPLING_S = 2.0, 0.5
# Reading the sensors more often than this would itself let the device rest.
READING_INTERVAL_S = 0.1


def _typical(values: Iterable[float | None]) -> float | None:
    known = [each for each in values if each]
    return median(known) if known else None


def sustained_turn(sampler: Sampler, read_sensors: Callable[[], Sensors]) -> Turn:
    """Keep the device busy, and go on without a pause to take the samples and read the sensors."""
    end = clock.now() + LOAD_S
    while clock.now() < end:
        sampler()
    samples: list[float] = []
    readings, end, read_at = [], clock.now() + SAMPLING_S, 0.0
    while not samples or clock.now() < end:
        result = None  # so that the call can reuse its memory
        seconds, result = sampler()
        samples.append(seconds)
        if clock.now() >= read_at:
            readings.append(read_sensors())
            read_at = clock.now() + READING_INTERVAL_S
    clocks, powers, reasons = zip(*readings, strict=True)
    sensors = Sensors(_typical(clocks), _typical(powers), tuple(sorted(set().union(*reasons))))
    return Turn(samples[:: -(-len(samples) // MAX_SAMPLES)], result, False, sensors)
