"""What the order of loads and of branches costs."""

import math
from collections.abc import Iterator

from breakeven.core.targets import Target
from breakeven.core.units import format_bytes, format_rate, format_seconds
from breakeven.experiments.charts import (
    BYTE_RATE,
    FOOTPRINT,
    TIME,
    Axis,
    Chart,
    Finding,
    by_name,
    lines,
    rate,
)
from breakeven.experiments.device_rows import (
    DeviceRows,
    fastest,
    largest_case,
    listed,
    moved,
    shape,
    speed,
)
from breakeven.results import caches, rates
from breakeven.results.row import Row, grouped, seconds

CONDITIONS = {"branch.uniform": "uniform", "branch.warp": "warp-aligned", "branch.random": "random"}
# The others compute both sides, whatever the conditions.
JUMPING_LIBRARIES = ("numba", "cupy")
# Of the best rate, from which latency counts as hidden.
HIDDEN = 0.8
# Of memory's latency. A cache that others share can be emptied between two visits.
LIKE_MEMORY = 0.6


def _order(row: Row) -> str:
    if row.workload == "gather.random":
        return "random"
    return f"stride {stride}" if (stride := row.param("stride")) > 1 else "contiguous"


def access(evidence: DeviceRows) -> Finding | None:
    every = evidence.of("gather.strided", "gather.random", where=lambda row: row.param("stride") < row.size)
    if not (rows := largest_case(every, lambda own: {"contiguous"} < set(map(_order, own)))):
        return None
    rows.sort(key=lambda row: (row.workload == "gather.random", row.param("stride")))
    best = fastest(rows, _order)
    plain = best["contiguous"]
    losses = (f"{name} is {speed(row, plain)}" for name, row in best.items() if row is not plain)
    return Finding(
        f"A contiguous gather from {format_bytes(moved(plain) / 2)} delivers "
        f"{format_rate(moved(plain) / seconds(plain), 'B')} of useful bytes, and against that "
        f"{listed(losses)}.",
        [
            by_name(
                f"gather {plain.shape}",
                rows,
                _order,
                best,
                BYTE_RATE._replace(label="useful bytes"),
                rate(moved),
            )
        ],
    )


def _conditions(row: Row) -> str:
    return CONDITIONS[row.workload]


def branches(evidence: DeviceRows) -> Finding | None:
    every = evidence.of(*CONDITIONS)
    jumping = [row for row in every if Target.parse(row.target).library in JUMPING_LIBRARIES]
    rows = jumping or every
    parts, charts = [], []
    for (count, steps), own in sorted(grouped(rows, shape).items()):
        best = fastest(own, _conditions)
        if {"uniform"} < set(best):
            losses = (
                f"{x} is {speed(best[x], best['uniform'])}" for x in [*CONDITIONS.values()][1:] if x in best
            )
            parts.append(f"with {steps} steps a side, {listed(losses)}")
            shown = [row for row in every if shape(row) == (count, steps)]
            charts.append(
                by_name(f"{count} elements, {steps} steps", shown, _conditions, CONDITIONS.values())
            )
    targets = listed(sorted({row.target for row in rows}) or [""])
    caveat = "" if jumping else ", where the code selects and never jumps"
    return (
        Finding(f"Against uniform conditions on {targets}{caveat}, {'; '.join(parts)}.", charts)
        if parts
        else None
    )


def _hops(row: Row) -> int:
    return shape(row)[1] * shape(row)[2]


def _hop_s(row: Row) -> float:
    return seconds(row) / _hops(row)


def _table_bytes(row: Row) -> int:
    return 4 * shape(row)[0]


def _latencies(single: dict[int, Row]) -> Iterator[str]:
    """One chain runs on one core, and has only that core's caches."""
    nearer, largest = 0, single[max(single)]
    memory_s = _hop_s(largest) if rates.is_past_cache(largest) else math.inf
    for level in caches.levels(single.values()):
        if fitting := [size for size in single if 4 * nearer <= size <= level.size / 2]:
            middle = math.log(max(nearer, 1) * level.size) / 2
            size = min((abs(math.log(size) - middle), size) for size in fitting)[1]
            hop_s = _hop_s(single[size])
            name = (
                level.name if hop_s < LIKE_MEMORY * memory_s else f"fits {level.name}, but reads like memory"
            )
            yield f"{format_seconds(hop_s)} at {format_bytes(size)} ({name})"
        nearer = level.size
    if memory_s < math.inf:
        yield f"{format_seconds(memory_s)} at {format_bytes(max(single))} (memory)"


def latency(evidence: DeviceRows) -> Finding | None:
    rows = sorted(evidence.on_host_clock("chase"), key=_hop_s, reverse=True)
    alone = [row for row in rows if shape(row)[1] == 1]
    single = dict(sorted({_table_bytes(row): row for row in alone}.items()))
    if not single or not (levels := list(_latencies(single))):
        return None
    marks = [(level.name, level.size) for level in caches.levels(rows)]
    curves = lines(alone, _table_bytes, lambda row, time: time / _hops(row))
    charts, hiding = [Chart("One chain", FOOTPRINT, TIME._replace(label="time a load"), curves, marks)], ""
    widest = [row for row in rows if _table_bytes(row) == max(single)]
    if len(best := {shape(row)[1]: row for row in widest}) > 1:
        least_s = min(map(_hop_s, best.values()))
        enough = min(chains for chains, row in best.items() if HIDDEN * _hop_s(row) <= least_s)
        rising = "more may gain more" if enough == max(best) else "more gain little"
        gain = f"{enough:,} independent chains against one are {speed(best[enough], best[1], _hops)}"
        hiding = f"; {gain}, and {rising}" if enough > 1 else "; more chains gain little"
        curves = lines(widest, lambda row: shape(row)[1], rate(_hops))
        axis = Axis("loads", lambda each: format_rate(each, ""))
        charts.append(Chart(f"A table of {format_bytes(max(single))}", Axis("chains", base=4), axis, curves))
    return Finding(f"A dependent load takes {listed(levels)}{hiding}.", charts)
