"""Judge rows by their mean time, in which rare slow calls count. A median leaves those out."""

import functools
from statistics import fmean, median

from breakeven.results import turns
from breakeven.results.row import Row

# A mean this many times the median is more than the noise of a shared machine gives.
HEAVY_TAIL = 1.25


def pass_means(row: Row) -> list[float]:
    """Return the mean of each pass, or none if the row does not have one for every pass."""
    means = [float(each) for each in row.pass_means_s.split()]
    return means if len(means) == len(row.pass_medians) else []


def with_means(row: Row, means: list[float]) -> Row:
    """Return the row with the mean of these passes. Without one for every pass, it has no mean."""
    if not means or len(means) != len(row.pass_medians):
        return row._replace(mean_s=None, pass_means_s="")
    return row._replace(mean_s=fmean(means), pass_means_s=" ".join(f"{each:.4g}" for each in means))


def tails(row: Row) -> list[float]:
    """Return each pass's mean over its median."""
    return [mean / middle for mean, middle in zip(pass_means(row), row.pass_medians, strict=False)]


def has_heavy_tail(row: Row) -> bool:
    """Return whether slow calls raise the mean in most of the passes, and so are no accident of one."""
    return median(tails(row) or [1]) > HEAVY_TAIL


@functools.lru_cache(maxsize=4096)
def by_mean(row: Row) -> Row:
    """Return the row with means in place of medians, or as it is if it has none. Its turns stay paired."""
    if not (factors := tails(row)):
        return row
    passes = turns.parse_turns(row.turns_s)
    pairs = zip(passes.items(), factors, strict=True) if len(passes) == len(factors) else ()
    scaled = turns.format_turns({key: [factor * x for x in times] for (key, times), factor in pairs})
    return row._replace(
        median_s=row.mean_s, ci_low_s=None, ci_high_s=None, pass_medians_s=row.pass_means_s, turns_s=scaled
    )
