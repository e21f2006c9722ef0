"""A model by batch size, as text: measured whole, or placed from its trace."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from breakeven.core.units import format_error, format_seconds, format_share, format_time, three_digits
from breakeven.output.decisions import DOUBTS
from breakeven.output.layout import Lines, paragraphs, sections, table, wrapped
from breakeven.placement.model import Batch, ModelPlacement
from breakeven.results.ranking import Ranking, group_sizes, rank_rows
from breakeven.results.row import Row, grouped, label, seconds

MAX_OPERATIONS = 6
SCOPES = ("cold", "resident", "request")


def _changes(rankings: Mapping[int, Ranking[Any]]) -> str:
    """Say which entry is fastest from which batch size on."""
    groups, parts = group_sizes(rankings), []
    for batches in groups:
        last, where = (
            rankings[batches[-1]],
            f"from batch {batches[0]}" if groups[1:] else "at every batch size",
        )
        doubt = "" if last.decisive else f" ({DOUBTS[last.outcome]}: {last.closest_rival})"
        parts.append(f"{last.best.name} {where}{doubt}")
    return f"Fastest: {'; '.join(parts)}."


def _cell(row: Row | None) -> str:
    if row and row.can_win and row.median_s:
        return format_time(row.median_s, row.ci_low_s, row.ci_high_s)
    return "" if not row else "suspect" if row.suspect else row.status


def _measured_lines(batch: int, rows: Sequence[Row]) -> Iterator[tuple[str, ...]]:
    for (target, dtype), own in grouped(rows, lambda row: (label(row), row.dtype)).items():
        scopes = {row.scope: row for row in own}
        request = scopes.get("request")
        rate = three_digits(batch / seconds(request)) if request and request.can_win else ""
        error = format_error(max((row.error for row in own if row.error is not None), default=None))
        yield f"  {target}", dtype, *(_cell(scopes.get(scope)) for scope in SCOPES), rate, error


def measured(name: str, rows: Sequence[Row]) -> str:
    """Empty unless there are single requests to show."""
    if not any(row.scope == "request" and row.repeat == 1 for row in rows):
        return ""
    lines: Lines = [("  Target", "Dtype", *map(str.title, SCOPES), "Items/s", "Error")]
    rankings = {}
    for batch, members in sorted(grouped((x for x in rows if x.repeat == 1), lambda x: int(x.shape)).items()):
        lines += [f"{name}, batch {batch}", *_measured_lines(batch, members)]
        ranking = rank_rows(
            (x for x in members if x.scope == "request"), lambda x: f"{label(x)} in {x.dtype}"
        )
        if ranking.rivals:
            rankings[batch] = ranking
    return f"{table(lines)}\n{wrapped(_changes(rankings))}" if rankings else table(lines)


def _targets(batch: Batch) -> Iterator[tuple[str, ...]]:
    for target, deciding_s in batch.candidates.items():
        is_best = target == batch.best
        time = format_time(deciding_s, batch.low, batch.high) if is_best else format_seconds(deciding_s)
        both = (format_seconds(batch.resident[target]), time) if batch.scope == "request" else (time, "?")
        yield str(batch.batch) * is_best, target, *both, three_digits(batch.batch / deciding_s)


def _operations(batches: Sequence[Batch]) -> str:
    charges = [{(x.operation, x.mapped): x for x in batch.operations[batch.best]} for batch in batches]
    every = sorted(itertools.chain(*(each.items() for each in charges)), key=lambda pair: -pair[1].share)
    lines: Lines = [("  Operation", "Charged as", *(f"Batch {batch.batch}" for batch in batches))]
    for key in list(dict(every))[:MAX_OPERATIONS]:
        first = next(each[key] for each in charges if key in each)
        name = first.operation.strip("_").removesuffix("_for_cpu")
        shares = (format_share(each[key].share) if key in each else "" for each in charges)
        lines.append((f"  {name}", first.workloads[0] if first.mapped else "its bytes alone", *shares))
    return f"Where the fastest target's time goes:\n{table(lines)}"


def _verdict(placed: ModelPlacement, rankings: Mapping[int, Ranking[Any]]) -> str:
    said = _changes(rankings)
    if placed.break_even_batch and placed.break_even_batch > placed.batches[0].batch:
        said += f" An accelerator breaks even at a batch of about {placed.break_even_batch}."
    return wrapped(said + " All times are estimated.")


def traced(placed: ModelPlacement, rankings: Mapping[int, Ranking[Any]]) -> str:
    times = [line for batch in placed.batches for line in _targets(batch)]
    left_out = {target: why for batch in reversed(placed.batches) for target, why in batch.left_out.items()}
    return sections(
        [
            table([("Batch", "Target", "Resident", "Request", "Items/s"), *times]),
            _operations(placed.batches),
            paragraphs(
                [*(f"{target} is left out: {why}." for target, why in left_out.items()), *placed.notes]
            ),
            _verdict(placed, rankings),
        ]
    )
