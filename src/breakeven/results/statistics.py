"""Statistics on pass medians. The process is the unit: samples within one are not independent."""

import functools
import math
from collections.abc import Sequence
from statistics import fmean, median

from scipy.special import stdtrit

# Of an interval's logarithm. Wider would say no more, and would overflow.
WIDEST = 200


@functools.lru_cache(maxsize=256)
def _t_quantile(freedom: float, coverage: float = 0.95) -> float:
    """For a two-sided interval."""
    return float(stdtrit(freedom, (1 + coverage) / 2))


def _variance(values: Sequence[float]) -> float:
    """The standard library's works in fractions, and is thirty times slower."""
    offsets = [value - values[0] for value in values]
    mean = fmean(offsets)
    return math.fsum((offset - mean) ** 2 for offset in offsets) / (len(values) - 1)


def interval(pass_medians: Sequence[float], coverage: float = 0.95) -> tuple[float, float] | None:
    """Student's t on the logs, stretched where an outlier would leave the median outside it."""
    if len(pass_medians) < 2:
        return None
    logs = [math.log(each) for each in pass_medians]
    reach = _t_quantile(len(logs) - 1, coverage) * math.sqrt(_variance(logs) / len(logs))
    centre, middle = fmean(logs), median(pass_medians)
    return min(math.exp(centre - min(reach, WIDEST)), middle), max(
        math.exp(centre + min(reach, WIDEST)), middle
    )


def is_faster(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether the first passes beat the second beyond the noise, by Welch's test on the logs.

    One stalled pass can blind that test, so it is also enough to win every pairing of four passes or
    more, which chance does once in 70 times at most.
    """
    if (passes := min(len(first), len(second))) < 2:
        return False
    if passes >= 4 and max(first) < min(second):
        return True
    groups = [[math.log(each) for each in group] for group in (first, second)]
    gap = fmean(groups[1]) - fmean(groups[0])
    noises = [_variance(group) / len(group) for group in groups]
    if not any(noises):
        return gap > 0
    freedom = sum(noises) ** 2 / sum(
        noise**2 / (len(group) - 1) for noise, group in zip(noises, groups, strict=True)
    )
    return gap > _t_quantile(freedom) * math.sqrt(sum(noises))
