"""A time, how well it is known, and the arithmetic on such times."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from breakeven.results.row import Row
from breakeven.results.statistics import interval, is_faster

# From the firmest to the weakest. A sum has the basis of its weakest term.
BASES = ("measured", "interpolated", "extrapolated", "estimated")
COVERAGE = 0.9
# A time with no interval, typed or from one pass, is not trusted to better than this.
UNKNOWN_SPREAD = 1.05
POWER_SPREAD = 1.1


@dataclass(frozen=True, slots=True)
class Estimate:
    """Seconds, with a 90% interval. `low` and `high` equal `seconds` where the rows give none."""

    seconds: float
    low: float
    high: float
    basis: str
    _passes: tuple[float, ...] = field(default=(), repr=False)


ZERO = Estimate(0.0, 0.0, 0.0, "measured")


def weakest(bases: Iterable[str]) -> str:
    return max(bases, key=BASES.index, default="measured")


def of_row(row: Row) -> Estimate:
    assert row.median_s
    seconds, passes = row.median_s, row.pass_medians
    low, high = interval(passes, COVERAGE) or (row.ci_low_s or seconds, row.ci_high_s or seconds)
    basis = "estimated" if row.source == "estimated" else "measured"
    return Estimate(seconds, min(low, seconds), max(high, seconds), basis, tuple(passes))


def total(*terms: Estimate) -> Estimate:
    """The intervals add in full, since what slows one term of a run tends to slow the others."""
    parts = [term for term in terms if term is not ZERO]
    if len(parts) < 2:
        return parts[0] if parts else ZERO
    return Estimate(
        sum([part.seconds for part in parts]),
        sum([part.low for part in parts]),
        sum([part.high for part in parts]),
        weakest({part.basis for part in parts}),
    )


def times(factor: float, term: Estimate) -> Estimate:
    if factor == 1 or term is ZERO:
        return term
    if not factor:
        return ZERO
    passes = tuple(factor * each for each in term._passes)
    return Estimate(factor * term.seconds, factor * term.low, factor * term.high, term.basis, passes)


def in_joules(watts: float, time: Estimate) -> Estimate:
    """Joules. A power is one reading, so the time's passes no longer settle a contest."""
    joules = times(watts, time)
    return Estimate(joules.seconds, joules.low / POWER_SPREAD, joules.high * POWER_SPREAD, joules.basis)


def as_estimated(term: Estimate) -> Estimate:
    """The time of something similar to what was wanted."""
    return Estimate(term.seconds, term.low, term.high, "estimated")


def at_most(term: Estimate) -> Estimate:
    """For a time of which only this upper bound is known."""
    return Estimate(term.seconds, 0.0, term.high, "estimated")


def bounds(term: Estimate) -> tuple[float, float]:
    """The interval that decisions use."""
    if term.low < term.high:
        return term.low, term.high
    return term.seconds / UNKNOWN_SPREAD, term.seconds * UNKNOWN_SPREAD


def beats(first: Estimate, second: Estimate) -> bool:
    """Whether the first is faster beyond the noise."""
    if min(len(first._passes), len(second._passes)) > 1:
        return is_faster(first._passes, second._passes)
    return bounds(first)[1] < bounds(second)[0]
