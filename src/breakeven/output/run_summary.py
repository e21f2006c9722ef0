"""The text that ends a run."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from breakeven.core.units import (
    format_error,
    format_joules,
    format_rate,
    format_time,
    plural,
    three_digits,
)
from breakeven.experiments.findings import Answer, answers
from breakeven.measure.options import Options
from breakeven.output import decisions, distributed, models
from breakeven.output.layout import Lines, sections, table, wrapped
from breakeven.placement.survey import Series, Survey
from breakeven.results import rates
from breakeven.results.ranking import Ranking, Tally, group_sizes
from breakeven.results.row import Row, grouped, label
from breakeven.user.model import Model

# A run this small is shown whole.
MAX_LISTED_ROWS = 30


def _time(row: Row) -> str:
    return format_time(row.median_s, row.ci_low_s, row.ci_high_s) if row.median_s else ""


def _error(rows: Iterable[Any]) -> str:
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


def _margin(rankings: Sequence[Ranking[Any]]) -> str:
    closest, rival = min(rankings, key=lambda each: each.margin or 0), rankings[-1].closest_rival
    if not closest.margin:
        return "no rival gave a valid time"
    if closest.decisive:
        return f"{three_digits(closest.margin)}x faster than {closest.closest_rival}"
    return f"{decisions.DOUBTS[closest.outcome]}: {rival}"


def _winners(title: str, found: Iterable[tuple[Series, dict[str, Ranking[Any]]]]) -> str:
    lines: Lines = [("  Sizes", "Fastest", "Time", "Least margin", "Error")]
    for series, rankings in found:
        name = ", ".join(filter(None, [series.workload, series.kind, series.dtype, *_repeats(series.repeat)]))
        lines.append(name if series.scope == "request" else f"{name} ({series.scope})")
        for shapes in group_sizes(rankings):
            members = [rankings[shape] for shape in shapes]
            best, sizes = members[-1].best, "–".join(dict.fromkeys([shapes[0], shapes[-1]]))
            time = format_time(best.score.seconds, *best.score.interval_95())
            time += "" if best.score.basis == "measured" else f" ({best.score.basis})"
            lines.append(
                (f"  {sizes}", best.name, time, _margin(members), _error(x.best.subject for x in members))
            )
    return f"{title}\n{table(lines)}" if lines[1:] else ""


def _verdict(survey: Survey, found: Sequence[tuple[Series, dict[str, Ranking[Any]]]]) -> str:
    opposed = [(series, each) for series, rankings in found for each in rankings.values() if each.rivals]
    if not opposed:
        return "No case ran on two targets, so there is nothing to compare." if found else "No row can win."
    if any(series[3:] == (1, "request") for series, _ in opposed) and any(survey.tally()):
        said = decisions.headline(survey)
    else:
        scopes = " or ".join(dict.fromkeys(series.scope for series, _ in opposed))
        said = decisions.tally(Tally.of(each for _, each in opposed), f"{scopes} time")
    if all(each.best.score.is_one_pass for _, each in opposed):
        said += " One pass gives no interval, so only a large lead is a win: use --passes 5."
    return said


def summary(rows: Sequence[Row], path: Path | None, options: Options, elsewhere: Sequence[Row] = ()) -> str:
    """Return the winners, the findings and the faults. `elsewhere` are the rows of other nodes."""
    survey, joint = Survey(rows[0].machine, rows), [row for row in rows if row.param("ranks")]
    by_workload = grouped(rows, lambda row: row.workload)
    whole = {
        x.name: models.measured(x.name, by_workload.get(x.name, []))
        for x in options.workloads
        if isinstance(x, Model)
    }
    # Models and collectives have tables of their own, and an experiment's workloads have its finding.
    tabled = {name for name, text in whole.items() if text} | {row.workload for row in joint}
    is_experiment = options.experiments and not (options.workloads or options.is_partial)
    ranked = ({x.name for x in options.workloads} | by_workload.keys() - survey.probes) - tabled
    ranked = set() if is_experiment else ranked
    found = list(survey.between_targets(ranked))
    measured = [row for row in rows if row.median_s and row.workload not in tabled]
    others = grouped(elsewhere, lambda row: row.machine).items()
    faults = [f"On {name}, {x}" for name, own in others for x in _remarks([x for x in own if not x.can_win])]
    parts = [
        _every_row(measured) if 0 < len(measured) <= MAX_LISTED_ROWS else "",
        _winners(
            "Winners by request time, unless marked. Time is for the largest size, with its 95% interval.",
            found,
        ),
        _winners(
            "Where a target has several implementations or thread counts:", survey.within_targets(ranked)
        ),
        *whole.values(),
        distributed.collectives(joint),
        _energy(rows),
        "\n".join(map(answer, answers(rows, options.explained))),
        "\n".join(map(wrapped, [*_remarks(rows), *faults])),
        distributed.stragglers([*rows, *elsewhere]),
        f"Wrote {plural(len(rows) + len(elsewhere), 'row')} to {path}.\n"
        + wrapped(
            _verdict(survey, found) if ranked else f"For the plots: breakeven report {shlex.quote(str(path))}"
        ),
    ]
    return sections(parts)
