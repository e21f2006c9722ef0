"""Decide which setting of a swept version is the best. The schedule and every answer ask here."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import median

from breakeven.core.params import Params
from breakeven.results.estimate import Estimate, log_ratios_by_round, of_row
from breakeven.results.row import DROPPED, Key, Row, grouped, identity_without
from breakeven.workloads.axes import PINNED
from breakeven.workloads.settings import of_sweep

# Transfers and launches cost every setting the same, and their noise would hide the differences.
SCOPES_BY_SHARPNESS = ("kernel", "resident", "request")


def sweep_of(row: Row) -> tuple[object, ...]:
    """Return a key that the rows of one version share at one case, in all its settings and scopes."""
    return identity_without("params", "scope", "repeat")(row), of_sweep(row.axes)


def deciding_rows(rows: Iterable[Row]) -> list[Row]:
    """Return one row for each setting of a sweep, from the sharpest way in which most of them were run."""
    ways = grouped((x for x in rows if x.scope != "cold"), lambda x: (x.scope, x.repeat, x.axes.has(PINNED)))
    best = min(ways, key=lambda x: (-len(ways[x]), SCOPES_BY_SHARPNESS.index(x[0]), x[1:]), default=None)
    return ways[best] if best else []


def slowness(times: Mapping[Key, Estimate]) -> dict[Key, float]:
    """Return each time over the best one, from the rounds that they shared if there are any."""
    pivot = min(times.values(), key=lambda each: each.seconds)
    logs = {
        key: median(log_ratios_by_round(pivot, each) or [math.log(each.seconds / pivot.seconds)])
        for key, each in times.items()
    }
    least = min(logs.values())
    return {key: math.exp(each - least) for key, each in logs.items()}


def best_setting(rows: Sequence[Row]) -> Params | None:
    """Return the best setting among valid rows of one sweep. A dropped one wins only if no other is left."""
    dropped = {row.setting for row in rows if row.role == DROPPED}
    found = deciding_rows([row for row in rows if row.setting not in dropped]) or deciding_rows(rows)
    ratios = slowness({row.setting: of_row(row) for row in found}) if found else {}
    return min(ratios, key=ratios.__getitem__, default=None)


def with_best_settings(rows: Sequence[Row]) -> list[Row]:
    """Return these valid rows without the settings that lost their sweeps. Only one has a `cold` row."""
    sweeps = grouped((row for row in rows if row.setting), sweep_of)
    best = {key: best_setting(members) for key, members in sweeps.items()}
    return [x for x in rows if not x.setting or x.scope == "cold" or x.setting == best[sweep_of(x)]]
