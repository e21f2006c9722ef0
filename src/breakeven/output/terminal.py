"""What `devices` and `run` print."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from breakeven.core import host
from breakeven.core.targets import Device
from breakeven.core.units import (
    format_bytes,
    format_error,
    format_joules,
    format_rate,
    format_time,
    three_digits,
)
from breakeven.experiments.design import Experiment
from breakeven.experiments.findings import Answer, answers
from breakeven.output import distributed, models
from breakeven.output.layout import Lines, sections, table, wrapped
from breakeven.results import rates, winners
from breakeven.results.row import Row, grouped, label
from breakeven.results.winners import RowContest, Series

# A run this small is shown whole.
MAX_LISTED_ROWS = 30


def machine(name: str, devices: Iterable[Device]) -> str:
    cache = host.cache_bytes()
    facts = [
        host.cpu_name(),
        f"{host.usable_cores()} cores",
        f"{format_bytes(cache)} last-level cache" if cache else "cache size unknown",
        f"{format_bytes(host.memory_bytes())} memory",
    ]
    unique = {device.target: device for device in devices}.values()
    lines = [(f"  {device.target}", ", ".join(_device_facts(device))) for device in unique]
    return wrapped(f"{name}: {', '.join(facts)}") + "\n" + table(lines)


def meters(devices: Iterable[Device]) -> str:
    lines = ["Energy, for --energy:"]
    for cause, members in grouped(devices, lambda device: device.no_energy_reason).items():
        names = dict.fromkeys(str(each.target).partition(":")[2] for each in members)
        lines.append(wrapped(f"  {', '.join(names)}: {cause or 'readable'}"))
    return "\n".join(lines)


def _device_facts(device: Device) -> Iterator[str]:
    if device.target.is_accelerator:
        yield device.name
        yield format_bytes(device.memory_bytes) if device.memory_bytes else "memory unknown"
    yield from (f"{name} {version}" for name, version in device.versions.items())
    if device.blas:
        yield device.blas
    if device.threads:
        yield f"{device.threads} thread{'s' * (device.threads > 1)}"


def _time(row: Row) -> str:
    return format_time(row.median_s, row.ci_low_s, row.ci_high_s) if row.median_s else ""


def _error(rows: Iterable[Row]) -> str:
    return format_error(max((row.error for row in rows if row.error is not None), default=None))


def _rate(row: Row) -> str:
    flops, moved = rates.flops_per_second(row), rates.bytes_per_second(row)
    if not moved or row.scope == "cold":
        return ""
    if flops and flops > rates.COMPUTE_BOUND * moved:
        return format_rate(flops, "FLOP")
    return format_rate(moved, "B") + ("" if rates.is_past_cache(row) else " (may be cached)")


def _repeats(repeat: int) -> list[str]:
    return [f"{repeat} repeats"] if repeat > 1 else []


def _every_row(rows: Sequence[Row]) -> str:
    cases: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        cases[", ".join([row.workload, row.shape, row.dtype, *_repeats(row.repeat)])].append(row)
    lines: Lines = [("  Target", "Scope", "Time", "Rate", "Error")]
    for case, members in cases.items():
        lines.append(case)
        for row in members:
            rate = "suspect" if row.suspect else _rate(row) if row.status == "ok" else row.status
            lines.append((f"  {label(row)}", row.scope, _time(row), rate, _error([row])))
    return table(lines)


def _margin(run: Sequence[RowContest]) -> str:
    largest, closest = run[-1], min(run, key=lambda contest: contest.margin)
    if largest.tied:
        return f"too close to call: {label(largest.tied[0])}"
    if len(largest.rows) == 1:
        return "no rival gave a valid time"
    return f"{three_digits(closest.margin)}x faster than {label(closest.rows[1])}"


def _winners(contests: dict[Series, list[RowContest]]) -> str:
    lines: Lines = [("  Sizes", "Fastest", "Time", "Least margin", "Error")]
    for series, by_size in contests.items():
        name = ", ".join(filter(None, [series.workload, series.kind, series.dtype, *_repeats(series.repeat)]))
        lines.append(name if series.scope == "request" else f"{name} ({series.scope})")
        for run in winners.ranges(by_size):
            best = [contest.best for contest in run]
            sizes = "–".join(dict.fromkeys([best[0].shape, best[-1].shape]))
            lines.append((f"  {sizes}", label(best[-1]), _time(best[-1]), _margin(run), _error(best)))
    title = "Winners by request time, unless marked. Time is for the largest size, with its 95% interval."
    return f"{title}\n{table(lines)}"


def _remarks(rows: Sequence[Row]) -> Iterator[str]:
    stand_ins = {row.requested_target: row.target for row in rows if row.requested_target != row.target}
    for requested, target in stand_ins.items():
        yield f"Fallback: {requested} is absent, so {target} ran in its place. These are CPU times."
    groups: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in rows:
        if row.note:
            groups["note" if row.status == "ok" else row.status, row.note].append(row)
        if row.suspect:
            groups["suspect", f"{row.suspect}, so it cannot win"].append(row)
    for (status, note), members in groups.items():
        others = f" and {len(members) - 1} more" if members[1:] else ""
        yield f"{status}: {note} ({members[0].description}{others})"


def _verdict(contests: Sequence[RowContest]) -> str:
    if not contests:
        return "No row can win."
    if all(len(contest.rows) == 1 for contest in contests):
        return "No case ran on two targets, so there is nothing to compare."
    opposed = [contest for contest in contests if len(contest.rows) > 1]
    if all(len(contest.best.pass_medians) < 2 for contest in opposed):
        return "One pass gives no interval, so every case is too close to call: use --passes 5."
    wins = Counter(label(contest.best) for contest in opposed if not contest.tied)
    tally = ", ".join(f"{name} ({count})" for name, count in wins.most_common())
    parts = [f"won by {tally}"] if wins else []
    if ties := len(opposed) - wins.total():
        parts.append(f"{ties} {'is' if ties == 1 else 'are'} too close to call")
    return f"{len(opposed)} contest{'s' * (len(opposed) > 1)}: {'; '.join(parts)}."


def answer(each: Answer) -> str:
    lines = [each.experiment.question]
    for device, finding in each.findings.items():
        lines.append(wrapped(f"  {device}: {finding.sentence}"))
        lines += [table([(f"    {x[0]}", *x[1:]) for x in finding.table])] * bool(finding.table)
    if not each.findings:
        lines.append(wrapped(f"  No finding: it needs {each.experiment.needs}."))
    return "\n".join(lines)


def _energy(rows: Sequence[Row]) -> str:
    lines: Lines = [("  Target", "Scope", "Energy", "Operations/J", "Idle", "Meters")]
    for case, members in grouped((x for x in rows if x.joules_per_op), lambda row: row.case).items():
        lines.append(case)
        for row in members:
            joules, idle = row.joules_per_op or 1, f"{three_digits(row.idle_watts or 0)} W"
            cells = format_joules(joules), three_digits(1 / joules), idle, row.energy_meters
            lines.append((f"  {label(row)}", row.scope, *cells))
    return f"Energy of one operation, idle power included.\n{table(lines)}" if lines[1:] else ""


def summary(
    rows: Sequence[Row],
    path: Path,
    experiments: Sequence[Experiment] = (),
    competing: Sequence[Row] | None = None,
    model_names: Sequence[str] = (),
    elsewhere: Sequence[Row] = (),
) -> str:
    """`competing` leaves out the rows that only serve an experiment. `elsewhere` are other nodes'."""
    whole = {name: models.measured(name, [x for x in rows if x.workload == name]) for name in model_names}
    joint = [row for row in rows if rates.ranks(row)]
    tabled = {name for name, text in whole.items() if text} | {row.workload for row in joint}
    competing = [row for row in (rows if competing is None else competing) if row.workload not in tabled]
    measured = [row for row in rows if row.median_s and row.workload not in tabled]
    contests, count = winners.contests(competing), len(rows) + len(elsewhere)
    verdict = _verdict([each for by_size in contests.values() for each in by_size])
    others = grouped(elsewhere, lambda row: row.machine).items()
    faults = [f"On {name}, {x}" for name, own in others for x in _remarks([x for x in own if not x.can_win])]
    parts = [
        _every_row(measured) if 0 < len(measured) <= MAX_LISTED_ROWS else "",
        _winners(contests) if contests else "",
        *whole.values(),
        distributed.collectives(joint),
        _energy(rows),
        "\n".join(map(answer, answers(rows, experiments))),
        "\n".join(map(wrapped, [*_remarks(rows), *faults])),
        distributed.stragglers([*rows, *elsewhere]),
        f"Wrote {count} row{'s' * (count > 1)} to {path}.\n"
        + wrapped(verdict if competing else f"For the plots: breakeven report {shlex.quote(str(path))}"),
    ]
    return sections(parts)
