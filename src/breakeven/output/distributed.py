"""Several devices at once, as text: collectives, links and a fleet's stragglers."""

from collections.abc import Iterator, Mapping, Sequence

from breakeven.comparison import slow_nodes
from breakeven.comparison.slow_nodes import Device, Standing
from breakeven.core.units import (
    format_bytes,
    format_error,
    format_money,
    format_rate,
    format_seconds,
    format_time,
    three_digits,
)
from breakeven.costmodel.links import Link, links
from breakeven.output.layout import Lines, paragraphs, sections, table
from breakeven.placement.scaling import Point, Scaling, ScalingCurve
from breakeven.results.row import Row, grouped, split_pairs


def link(found: Link) -> str:
    latency = f"{format_seconds(found.latency_s)} a hop" if found.latency_s else "an unknown latency"
    rate = format_rate(found.bytes_per_s, "B") if found.bytes_per_s else "an unknown bandwidth"
    where = "between nodes" if found.between == "nodes" else "within a node"
    return f"The link of {found.target} {where} fits {latency} and {rate}."


def _heading(row: Row) -> str:
    params = split_pairs(row.params)
    nodes = f"{params.get('nodes')} node{'s' * (params.get('nodes') != '1')}"
    return (
        f"{row.workload}, {row.dtype}, {params.get('ranks')} ranks on {nodes}"
        + f", {row.repeat} repeats" * (row.repeat > 1)
    )


def _line(row: Row) -> tuple[str, ...]:
    params = split_pairs(row.params)
    pair = f" {params['rank']}→{params['peer']}" if "peer" in params else ""
    rates = [format_rate(x, "B") if x else "" for x in (row.algbw, row.busbw)]
    time = (
        format_time(row.median_s or 0, row.ci_low_s, row.ci_high_s)
        if row.can_win
        else row.status.replace("ok", "suspect")
    )
    return f"  {row.target}{pair}", format_bytes(row.size_bytes), time, *rates, format_error(row.error)


def collectives(rows: Sequence[Row]) -> str:
    lines: Lines = [("  Target", "Size", "Slowest rank", "Algorithm", "Bus", "Error")]
    for heading, members in grouped((row for row in rows if row.median_s), _heading).items():
        lines += [heading, *map(_line, members)]
    return "\n".join(filter(None, [table(lines) if lines[1:] else "", paragraphs(map(link, links(rows)))]))


def _sentences(found: Sequence[Standing], unfinished: Mapping[Device, int]) -> Iterator[str]:
    for (machine, target), count in unfinished.items():
        yield f"Without a valid time where its peers have one: {machine}, {target}: {count} of its rows."
    slow = grouped((x for x in found if x.slower), lambda x: (x.machine, x.target, x.device_name))
    for (machine, target, name), families in slow.items():
        ratios = ", ".join(f"{three_digits(each.ratio)}x in {each.family}" for each in families)
        yield f"Slower than its peers: {machine}, {target}{f' ({name})' * bool(name)}: {ratios}."
    if found and all(each.slower is None for each in found):
        yield "One pass gives no interval, so no node or device is named as slower: use --passes 5."
    elif found and not (slow or unfinished):
        yield "No node or device is slower, beyond the noise, than its peers of the same model."


def stragglers(rows: Sequence[Row]) -> str:
    return paragraphs(_sentences(slow_nodes.standings(rows), slow_nodes.unfinished(rows)))


def _rung(point: Point) -> tuple[str, ...]:
    time = format_time(point.seconds, point.low, point.high)
    parts = format_seconds(point.compute_s), format_seconds(point.all_reduce_s) * (point.ranks > 1)
    gain = f"{three_digits(point.speedup)}x"
    return f"  {point.ranks}", time, *parts, gain, format_money(point.cost_per_million), point.basis


def _worth(ladder: ScalingCurve) -> str:
    best = next(point for point in ladder.points if point.ranks == ladder.pays_until)
    if best.ranks == 1 and ladder.points[1:]:
        counts = " to ".join(dict.fromkeys(str(ladder.points[at].ranks) for at in (1, -1)))
        return f"On {ladder.target}, {counts} devices do not pay ({ladder.points[1].basis} at the fewest)."
    end = "as far as was asked" if best is ladder.points[-1] else "and no further"
    gain = f"{three_digits(best.speedup)}x faster than one ({best.basis})"
    return f"On {ladder.target}, more devices pay up to {best.ranks}, {end}: {gain}."


def scaled(scaling: Scaling) -> str:
    is_priced = any(ladder.points[0].cost_per_million for ladder in scaling.ladders)
    lines: Lines = [
        ("  Devices", "Step", "Compute", "All-reduce", "Speed-up", "Cost of a million" * is_priced, "Basis")
    ]
    for ladder in scaling.ladders:
        lines += [ladder.target, *map(_rung, ladder.points)]
    fits = (link(each) for ladder in scaling.ladders for each in ladder.links)
    left_out = (f"{target} is left out: {why}" for target, why in scaling.left_out.items())
    remarks, verdicts = (
        paragraphs([*fits, *left_out, *scaling.notes]),
        paragraphs(map(_worth, scaling.ladders)),
    )
    return sections([table(lines), remarks, verdicts])
