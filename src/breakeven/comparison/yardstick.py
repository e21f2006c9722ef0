"""Tell how much of a row's change between two runs is the machine's, by the yardstick in the same rounds."""

import math
from collections.abc import Callable, Sequence
from statistics import median

import numpy as np

from breakeven.comparison.noise import LENT_FREEDOM, Array, Contrast, Noise
from breakeven.results import rates
from breakeven.results.row import Row, split_pairs

# A row follows this share of the yardstick's change, give or take the second share.
RESPONSE, RESPONSE_RANGE = 0.6, 0.4
# Without the machine's changes, a pass varies by about the first of these, and by no more than the second.
TYPICAL_DEVIATION, MAX_DEVIATION = 0.06, 0.15
# Data of this size or more lies in the cache that is shared with neighbours, unless it is far larger.
# The yardstick does not see how much of it they leave, which moves all of a case's rows by about this much.
MIN_SHARED_BYTES, SHARED_CACHE_DEVIATION = 2**21, 0.1


def _machine(row: Row) -> tuple[object, ...]:
    return row.cpu_name, row.cpu_cores, split_pairs(row.versions).get("python")


def changes(
    before: Sequence[Row], after: Sequence[Row], of: Callable[[list[float]], float] = median
) -> Array:
    """Return the logarithm of the yardstick's change for each pair of rows, or NaN if that is unknown."""

    def change(old: Row, new: Row) -> float:
        if not (old.yardsticks_s and new.yardsticks_s and _machine(old) == _machine(new)):
            return math.nan
        then, now = old.yardsticks, new.yardsticks
        return math.log(of(now) / of(then)) if then and now else math.nan

    return np.array(list(map(change, before, after)), float)


def _steadied(noise: Noise, is_known: Array) -> Noise:
    """Return the noise without that of the machine. A few passes say little, so a typical one is lent."""
    passes = noise.pass_variance / (noise.variance + 1e-30)
    own = np.minimum(noise.pass_variance, MAX_DEVIATION**2)
    is_alone = noise.freedom < LENT_FREEDOM
    lent = (LENT_FREEDOM * TYPICAL_DEVIATION**2 + noise.freedom * own) / (LENT_FREEDOM + noise.freedom)
    pass_variance = np.maximum(own, lent)
    steady = noise._replace(
        variance=pass_variance / np.maximum(passes, 1),
        freedom=noise.freedom + LENT_FREEDOM,
        pass_variance=pass_variance,
    )
    return steady.where(is_known & is_alone, noise)


def corrected(before: Noise, after: Noise, change: Array) -> tuple[Contrast, Array]:
    """Return the contrast without the machine's likely share, and how much larger that share could be."""
    is_known, known = np.isfinite(change), np.nan_to_num(change)
    contrast = Contrast(_steadied(before, is_known), _steadied(after, is_known))
    contrast.shift = contrast.shift - RESPONSE * known
    return contrast, RESPONSE_RANGE * np.abs(known)


def cache_deviation(rows: Sequence[Row]) -> Array:
    """Return how far neighbours' use of the cache moves each row from one run to the next."""
    is_shared = [
        bool(x.yardsticks_s) and (x.bytes or 0) >= MIN_SHARED_BYTES and not rates.is_past_cache(x)
        for x in rows
    ]
    return SHARED_CACHE_DEVIATION * np.array(is_shared, float)
