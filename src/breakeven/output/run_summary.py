"""Sum up one machine's rows: the winners, the findings and the faults."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from breakeven.comparison.result_sets import ResultSet
from breakeven.core.errors import printable
from breakeven.core.units import at_worst, format_joules, format_rate, format_time, plural, three_digits
from breakeven.findings import Answer, answers
from breakeven.measure.options import Options
from breakeven.output import distributed, models, settings, sustained, verdicts
from breakeven.output.blocks import Block, as_text
from breakeven.output.decisions import row_time, worst_error
from breakeven.output.layout import Lines, sections
from breakeven.placement.survey import Survey
from breakeven.results import rates
from breakeven.results.ranking import Ranking, Tally, group_sizes
from breakeven.results.row import PROBE, Row, grouped, label
from breakeven.results.series import Series
from breakeven.user.model import Model
from breakeven.workloads.axes import COLD_CACHE

Ranked: TypeAlias = tuple[Series, dict[str, Ranking[Any]]]  # a series, and its ranking at each size

# With no more series than this, each gets its own sentences. More get a table.
MAX_TOLD_SERIES = 3
WINNERS_TITLE = "Winners by request time, unless marked. Each time is at its range's largest size."
VARIANTS_TITLE = "Where a target has several implementations or thread counts:"


def _rate(row: Row) -> str:
    """Format the row's rate: FLOP/s if its work is mostly arithmetic, and otherwise bytes per second."""
    flops, moved = rates.flops_per_second(row), rates.bytes_per_second(row)
    if not moved or row.scope == "cold":
        return ""
    if flops and flops > rates.COMPUTE_BOUND * moved:
        return format_rate(flops, "FLOP")
    is_uncached = rates.is_past_cache(row) or row.axes.has(COLD_CACHE)
    return format_rate(moved, "B") + ("" if is_uncached else " (may be cached)")


def _heading(repeat: int, *parts: str) -> str:
    """Join the parts of a case's name, and add the number of repeats if there are several."""
    return ", ".join(filter(None, [*parts, f"{repeat} repeats" if repeat > 1 else ""]))


def _every_row(rows: Sequence[Row]) -> Block:
    cases = grouped(rows, lambda row: _heading(row.repeat, row.workload, row.shape, row.dtype))
    lines: Lines = [("Target", "Scope", "Time", "Rate", "Error")]
    for case, members in cases.items():
        lines.append(case)
        for row in members:
            rate = "suspect" if row.suspect else _rate(row) if row.status == "ok" else row.status
            lines.append((label(row), row.scope, row_time(row), rate, worst_error([row])))
    return Block("Every row that has a time:", lines, is_detail=True)


def _remarks(rows: Sequence[Row]) -> Iterator[str]:
    """Yield a line for each fallback, and for each distinct note or reason to suspect a row."""
    fallbacks = {row.requested_target: row.target for row in rows if row.requested_target != row.target}
    for requested, target in fallbacks.items():
        yield f"Fallback: {requested} is absent, so {target} ran in its place. These are CPU times."
    groups: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in rows:
        if row.note:
            groups["note" if row.status == "ok" else row.status, row.note].append(row)
        if row.suspect:
            groups["suspect", f"{row.suspect}, so it cannot win"].append(row)
    for (status, note), members in sorted(groups.items(), key=lambda pair: not pair[1][0].is_fault):
        others = f" and {len(members) - 1} more" if members[1:] else ""
        yield f"{status}: {note} ({members[0].description}{others})"


def _findings(answer: Answer, is_detail: bool) -> Iterator[Block]:
    """Yield an experiment's question with its finding on each device, and then their tables."""
    sentences = [f"  {device}: {finding.sentence}" for device, finding in answer.findings.items()]
    sentences = sentences or [f"  No finding: it needs {answer.experiment.needs}."]
    yield Block(answer.experiment.question, notes=sentences, is_detail=is_detail)
    for device, finding in answer.findings.items():
        if finding.table:
            yield Block(f"On {device}:" if sentences[1:] else "", finding.table, is_detail=True)


def _energy(rows: Sequence[Row]) -> Block:
    """Return the table of energy per operation, for the rows that were metered."""
    lines: Lines = [("Target", "Scope", "Energy", "Operations/J", "Idle", "Meters")]
    for case, members in grouped((x for x in rows if x.joules_per_op), lambda row: row.case).items():
        lines.append(case)
        for row in members:
            joules, idle = row.joules_per_op or 1, f"{three_digits(row.idle_watts or 0)} W"
            cells = format_joules(joules), three_digits(1 / joules), idle, row.energy_meters
            lines.append((label(row), row.scope, *cells))
    return Block("Energy of one operation, idle power included.", lines)


def _name(series: Series) -> str:
    name = _heading(series.repeat, series.workload, series.kind, series.dtype)
    return name if series.scope == "request" else f"{name} ({series.scope})"


def _winners(title: str, found: Iterable[Ranked], is_detail: bool) -> Block:
    """Return the table of winners by range of size."""
    lines: Lines = [("Sizes", "Fastest", "Time", "Smallest lead", "Error")]
    for series, rankings in sorted(found, key=lambda each: each[0].scope == "cold"):
        lines.append(_name(series))
        for shapes in group_sizes(rankings):
            members = [rankings[shape] for shape in shapes]
            best, sizes = members[-1].best, verdicts.span(shapes[0], shapes[-1])
            time = format_time(best.score.seconds, best.score.low, best.score.high)
            time += "" if best.score.basis == "measured" else f" ({best.score.basis})"
            error = worst_error(each.best.subject for each in members)
            lines.append((sizes, best.name, time, verdicts.lead(members), error))
    return Block(title, lines, is_detail=is_detail)


def _winner(ranking: Ranking[Any]) -> str:
    """Name the target that wins, or else the side that does."""
    if ranking.decisive:
        return ranking.best.name
    if ranking.beaten_side:
        return "an accelerator" if ranking.best.is_accelerator else "the CPU"
    return "no winner"


def _lead(ranking: Ranking[Any]) -> str:
    """Describe the lead of `_winner`, or say what to use where there is none."""
    if ranking.decisive:
        return verdicts.lead([ranking])
    if margin := ranking.lead_over_cpu:
        return f"{three_digits(margin)}x the CPU's speed"
    return f"use {ranking.best.name}: {at_worst(ranking.worst_loss())}"


def _overview(found: Sequence[Ranked]) -> Block:
    """Return a table with one line per series: who wins its smallest size, and who its largest."""
    by_dtype = grouped(found, lambda pair: pair[0].dtype)
    lines: Lines = [("Work", "When small", "When large", "Ahead from", "Lead when large")]
    for dtype, members in by_dtype.items():
        lines += [dtype] if len(by_dtype) > 1 else []
        for series, rankings in members:
            first, last = (rankings[[*rankings][at]] for at in (0, -1))
            work = _heading(series.repeat, series.workload, series.kind)
            lines.append((work, _winner(first), _winner(last), verdicts.leads_from(rankings), _lead(last)))
    return Block(f"The fastest target{'' if len(by_dtype) > 1 else f' in {found[0][0].dtype}'}:", lines)


def _tallies(found: Sequence[Ranked]) -> list[str]:
    """Count each target's wins, in a sentence for each scope and repeat count. Single requests come first."""
    contested = [(series, each) for series, rankings in found for each in rankings.values() if each.rivals]
    if not contested:
        return ["No case ran on two targets, so there is nothing to compare." if found else "No row can win."]
    groups, lines = grouped(contested, lambda pair: (pair[0].scope, pair[0].repeat)), []
    for scope, repeat in sorted(groups, key=lambda key: (key[0] != "request", key[0] == "cold", key[1])):
        measure = f"{scope} time" if repeat == 1 else f"{scope} time with {repeat} repeats"
        rankings = [each for _, each in groups[scope, repeat]]
        lines.append(" ".join([verdicts.tally(Tally.of(rankings), measure), *verdicts.sides(rankings)]))
    if all(each.best.score.is_one_pass for _, each in contested):
        lines[0] += " One pass gives no interval, so only a large lead is a win: use --passes 5."
    return lines


def verdict(found: Sequence[Ranked]) -> Iterator[Block]:
    """Yield the answer in sentences, and the tables of the winners."""
    warm = [each for each in found if each[0].scope != "cold"] or found
    contested = [each for each in warm if any(ranking.rivals for ranking in each[1].values())]
    is_long, sentences = len(contested) > MAX_TOLD_SERIES, _tallies(found)
    if not is_long:
        stories = [f"For {_name(x)}: {verdicts.story(verdicts.stretches(y))}" for x, y in contested]
        sentences = [*stories, *sentences]
    yield Block(sentences[0], notes=[] if is_long else sentences[1:])
    if is_long:
        placed = [each for each in contested if each[0][3:] == (1, "request")] or contested
        yield _overview(verdicts.main_series(placed, lambda x: x[0][:2], lambda x: x[0].dtype))
        yield Block(notes=sentences[1:], is_detail=True)
    yield _winners(WINNERS_TITLE, found, is_long)


def _versions(found: Sequence[Ranked]) -> list[str]:
    """Say which of a target's implementations is the fastest, if there are few such contests."""
    warm = [rankings for series, rankings in found if series.scope != "cold"]
    stories = [f"Within one target: {verdicts.story(verdicts.stretches(each))}" for each in warm]
    return stories if len({series[:3] for series, _ in found}) == 1 and len(warm) <= MAX_TOLD_SERIES else []


def _faults(rows: Sequence[Row]) -> list[str]:
    counts = Counter(row.status for row in rows if row.is_fault)
    described = " and ".join(f"{plural(count, 'row')} with the status {x}" for x, count in counts.items())
    return [f"Something went wrong: this run has {described}. The causes are below."] if counts else []


def summary(
    rows: Sequence[Row], options: Options | None = None, elsewhere: Sequence[Row] = ()
) -> list[Block]:
    """Return the blocks for a run with these options, or for stored rows. `elsewhere` are of other nodes."""
    survey, by_workload = Survey(rows[0].machine, rows), grouped(rows, lambda row: row.workload)
    named = options.workloads if options else ()
    of_models = {
        x.name: models.measured(x.name, by_workload.get(x.name, [])) for x in named if isinstance(x, Model)
    }
    collectives = [row for row in rows if row.axes.count("ranks")]
    # Models and collectives have tables of their own, and an experiment's workloads have its finding.
    tabled = {name for name, blocks in of_models.items() if blocks} | {row.workload for row in collectives}
    ranked = ({each.name for each in named} | (by_workload.keys() - survey.probes)) - tabled
    if options and options.experiments and not (options.workloads or options.is_partial):
        ranked = set()
    found = (
        answers(rows, options.selected_experiments) if options else (x for x in answers(rows) if x.findings)
    )
    remarks = list(_remarks(rows))
    for node, members in grouped(elsewhere, lambda row: row.machine).items():
        remarks += [f"On {node}, {each}" for each in _remarks([row for row in members if not row.can_win])]
    peers = distributed.slow_devices([*rows, *elsewhere])
    findings_are_details = bool(ranked) and not (options and options.experiments)
    swept = {row.workload for row in rows if row.setting}
    tuned = list(settings.blocks(survey))
    ranked -= {row.workload for row in rows if row.role == PROBE} - {each.name for each in named}
    ranked -= swept if tuned else set()
    variants = list(survey.within_targets(ranked))
    blocks = [
        Block(" ".join(peers) if elsewhere else ""),
        *tuned,
        *(verdict(list(survey.between_targets(ranked))) if ranked else ()),
        _winners(VARIANTS_TITLE, variants, len(ranked) > MAX_TOLD_SERIES),
        *(block for blocks in of_models.values() for block in blocks),
        *distributed.collectives(collectives),
        Block(notes=[*([] if elsewhere else peers), *survey.staging_advice()]),
        Block(notes=list(sustained.sentences(survey.rows)), is_detail=True),
        _energy(rows),
        *(block for each in found for block in _findings(each, findings_are_details)),
        Block(notes=remarks),
        _every_row(
            [row for row in rows if row.median_s and row.workload not in tabled and row.role != PROBE]
        ),
    ]
    first, *others = [each for each in blocks if not each.is_empty] or [Block("No row can win.")]
    return [
        first._replace(
            notes=[*first.notes, *_versions(variants), *survey.cautions(), *_faults([*rows, *elsewhere])]
        ),
        *others,
    ]


def after_run(blocks: Iterable[Block], count: int, path: Path | None, details: bool) -> str:
    """Return a run's summary as text, ending with where its `count` rows were saved."""
    ending = [
        f"Wrote {plural(count, 'row')} to {path}.",
        f"For the plots, or with --details for every table: breakeven report {shlex.quote(str(path))}",
    ]
    return sections([as_text(blocks, details, more=""), "\n".join(map(printable, ending))])


def of_machines(machines: Sequence[ResultSet]) -> Iterator[Block]:
    """Yield the summary of each machine's stored rows, with its name if there are several."""
    for each in machines:
        first, *others = summary(each.rows)
        yield first._replace(text=f"On {each.name}: {first.text}") if machines[1:] else first
        yield from others
