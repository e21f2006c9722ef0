"""This module gives a device without timings the parameters of devices whose data sheets are like its own."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from breakeven.core.dtypes import BFLOAT16, FLOAT16, FLOAT32
from breakeven.devices.datasheet import DataSheet

# Another maker's libraries and kernels count as this much further distance.
OTHER_VENDOR_DISTANCE = 1.0
# A lender's weight falls by a factor of e for each step of this distance.
REACH = 0.25


def _traits(sheet: DataSheet) -> dict[str, float]:
    """Return the ratios that tell a generation of chips, and how hard its power limit presses on it."""
    figures = sheet.figures
    half = next((sheet.peak(x) for x in (BFLOAT16, FLOAT16) if x in sheet.dtypes), None)
    single = sheet.peak(FLOAT32) if FLOAT32 in sheet.dtypes else None
    ratios = {
        "float32 per multiprocessor": (single, figures.get("multiprocessors")),
        "watts per multiprocessor": (figures.get("watts"), figures.get("multiprocessors")),
        "float32 per watt": (single, figures.get("watts")),
        "float32 per byte": (single, figures["memory_bytes_per_s"]),
        "16-bit per float32": (half, single),
        "16-bit per byte": (half, figures["memory_bytes_per_s"]),
    }
    return {name: math.log(above / below) for name, (above, below) in ratios.items() if above and below}


def distance(first: DataSheet, second: DataSheet) -> float:
    """Return how unlike two devices are. It is 1 if their traits typically differ by a factor of e."""
    ours, theirs = _traits(first), _traits(second)
    gaps = [ours[name] - theirs[name] for name in ours if name in theirs] or [1.0]
    return math.sqrt(np.mean(np.square(gaps))) + (
        0 if first.vendor == second.vendor else OTHER_VENDOR_DISTANCE
    )


def borrowed(sheet: DataSheet, lenders: Sequence[tuple[DataSheet, Mapping[str, float]]]) -> dict[str, float]:
    """Return the geometric mean of the lenders' parameters, in which a similar device counts for more."""
    distances = np.array([distance(sheet, other) for other, _ in lenders])
    weights, names = np.exp((distances.min() - distances) / REACH), list(lenders[0][1])
    logs = np.log([[parameters[name] for name in names] for _, parameters in lenders])
    return dict(zip(names, np.exp(weights @ logs / weights.sum()).tolist(), strict=True))
