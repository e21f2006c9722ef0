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


def ratio_interval(first: Sequence[float], second: Sequence[float]) -> tuple[float, float]:
    """Return Welch's 95% interval for the second's time over the first's. Each needs two passes or more.

    One stalled pass can blind that test. So with four passes or more, the first is also taken to be ahead
    by the margin with which it wins every pairing, which chance alone does at most once in 70 times.
    """
    groups = [[math.log(each) for each in group] for group in (first, second)]
    gap = fmean(groups[1]) - fmean(groups[0])
    noises, reach = [_variance(group) / len(group) for group in groups], 0.0
    if any(noises):
        shares = [(noise / sum(noises)) ** 2 / (len(x) - 1) for noise, x in zip(noises, groups, strict=True)]
        reach = min(WIDEST, _t_quantile(1 / sum(shares)) * math.sqrt(sum(noises)))
    low, high = math.exp(gap - reach), math.exp(gap + reach)
    if min(len(first), len(second)) >= 4 and max(first) < min(second):
        low = max(low, min(second) / max(first))
    return low, high
