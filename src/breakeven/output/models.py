"""Format a model's times by batch size, whether it was measured whole or placed from its trace."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from breakeven.core.units import format_seconds, format_share, format_time, three_digits
from breakeven.output.decisions import OUTCOME_NOTES, left_out, row_time, worst_error
from breakeven.output.layout import Lines, paragraphs, sections, table, wrapped
from breakeven.placement.model import Batch, ModelPlacement
from breakeven.results.ranking import Ranking, group_sizes, rank_rows
from breakeven.results.row import Row, grouped, label, seconds

MAX_OPERATIONS = 6
SCOPES = ("cold", "resident", "request")


def _fastest_by_batch(rankings: Mapping[int, Ranking[Any]]) -> str:
    """Say which entry is fastest from which batch size on."""
    groups, parts = group_sizes(rankings), []
    for batches in groups:
        last = rankings[batches[-1]]
        where = f"from batch {batches[0]}" if len(groups) > 1 else "at every batch size"
        note = "" if last.decisive else f" ({OUTCOME_NOTES[last.outcome]}: {last.closest_rival})"
        parts.append(f"{last.best.name} {where}{note}")
    return f"Fastest: {'; '.join(parts)}."


def _cell(row: Row) -> str:
    if row.can_win and row.median_s:
        return row_time(row)
    return "suspect" if row.suspect else row.status


def _measured_lines(batch: int, rows: Sequence[Row]) -> Iterator[tuple[str, ...]]:
    for (target, dtype), members in grouped(rows, lambda row: (label(row), row.dtype)).items():
        by_scope = {row.scope: row for row in members}
        request = by_scope.get("request")
        rate = three_digits(batch / seconds(request)) if request and request.can_win else ""
        times = (_cell(by_scope[scope]) if scope in by_scope else "" for scope in SCOPES)
        yield f"  {target}", dtype, *times, rate, worst_error(members)


def measured(name: str, rows: Sequence[Row]) -> str:
    """Format a model's rows, or return an empty string if none of them times a single request."""
    if not any(row.scope == "request" and row.repeat == 1 for row in rows):
        return ""
    lines: Lines = [("  Target", "Dtype", *map(str.title, SCOPES), "Items/s", "Error")]
    rankings = {}
    for batch, members in sorted(grouped((x for x in rows if x.repeat == 1), lambda x: int(x.shape)).items()):
        lines += [f"{name}, batch {batch}", *_measured_lines(batch, members)]
        requests = (row for row in members if row.scope == "request")
        ranking = rank_rows(requests, lambda row: f"{label(row)} in {row.dtype}")
        if ranking.rivals:
            rankings[batch] = ranking
    return f"{table(lines)}\n{wrapped(_fastest_by_batch(rankings))}" if rankings else table(lines)


def _target_lines(batch: Batch) -> Iterator[tuple[str, ...]]:
    """Yield the table's line for each target at one batch size, the fastest first."""
    for target, deciding_s in batch.candidates.items():
        is_best = target == batch.best
        time = format_time(deciding_s, batch.low, batch.high) if is_best else format_seconds(deciding_s)
        both = (format_seconds(batch.resident[target]), time) if batch.scope == "request" else (time, "?")
        yield str(batch.batch) if is_best else "", target, *both, three_digits(batch.batch / deciding_s)


def _operations(batches: Sequence[Batch]) -> str:
    """Return the table of the operations that take the largest shares of the fastest target's time."""
    charges = [{(x.operation, x.mapped): x for x in batch.operations[batch.best]} for batch in batches]
    by_share = sorted(itertools.chain(*(each.items() for each in charges)), key=lambda pair: -pair[1].share)
    lines: Lines = [("  Operation", "Charged as", *(f"Batch {batch.batch}" for batch in batches))]
    for key in list(dict(by_share))[:MAX_OPERATIONS]:
        first = next(each[key] for each in charges if key in each)
        name = first.operation.strip("_").removesuffix("_for_cpu")
        shares = (format_share(each[key].share) if key in each else "" for each in charges)
        lines.append((f"  {name}", first.workloads[0] if first.mapped else "its bytes alone", *shares))
    return f"Where the fastest target's time goes:\n{table(lines)}"


def _verdict(placed: ModelPlacement, rankings: Mapping[int, Ranking[Any]]) -> str:
    verdict = _fastest_by_batch(rankings)
    if placed.break_even_batch and placed.break_even_batch > placed.batches[0].batch:
        verdict += f" An accelerator breaks even at a batch of about {placed.break_even_batch}."
    return wrapped(verdict + " All times are estimated.")


def traced(placed: ModelPlacement, rankings: Mapping[int, Ranking[Any]]) -> str:
    """Format the placement of a traced model. `rankings` has one entry per batch size."""
    times = [line for batch in placed.batches for line in _target_lines(batch)]
    reasons = {target: why for batch in reversed(placed.batches) for target, why in batch.left_out.items()}
    by_batch = table([("Batch", "Target", "Resident", "Request", "Items/s"), *times])
    notes = paragraphs([*left_out(reasons), *placed.notes])
    return sections([by_batch, _operations(placed.batches), notes, _verdict(placed, rankings)])
