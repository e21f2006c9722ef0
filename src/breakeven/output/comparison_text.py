"""A comparison for people: blocks of a sentence and a table, for the terminal, Markdown or the page."""

import heapq
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from breakeven.comparison.gate import Gate
from breakeven.comparison.machines import CaseRanking
from breakeven.comparison.pairs import VERDICTS, Comparison, Pair
from breakeven.core.units import format_joules, format_money, format_seconds, three_digits
from breakeven.output.decisions import DOUBTS, tally
from breakeven.output.layout import fitted, printable, sections, wrapped
from breakeven.results.ranking import Tally
from breakeven.results.row import Row, label

T = TypeVar("T")

# A quick suite is listed whole, and still fits a pull request's comment.
MAX_LISTED = 400
MEANS_OF = {"rows": "shared", "best": "best against best"}


class Block(NamedTuple):
    text: str
    lines: Sequence[Sequence[str]] = ()  # the heading first
    is_detail: bool = False


def _listed(
    text: str, heading: Sequence[str], items: Sequence[T], cells: Callable[[T], Sequence[str]], total: int = 0
) -> Block:
    shown, total = items[:MAX_LISTED], total or len(items)
    cut = f" ({len(shown)} of {total}; --json has all)" * (len(shown) < total)
    return Block(f"{text}{cut}:", [heading, *map(cells, shown)], is_detail=len(shown) > 20)


def _who(row: Row) -> str:
    return label(row) + f" for {row.requested_target}" * (row.requested_target != row.target)


def _ratio(ratio: float, low: float | None, high: float | None) -> str:
    """Above one, in either direction, with the interval turned the same way."""
    is_slower = ratio >= 1
    factor, *bounds = (each if is_slower else 1 / each for each in (ratio, low, high) if each)
    interval = f" ({'–'.join(map(three_digits, sorted(bounds)))})" if bounds else ""
    return f"{three_digits(factor)}x {'slower' if is_slower else 'faster'}{interval}"


def _outcome(pair: Pair) -> tuple[str, str]:
    if not pair.ratio:
        return f"{pair.before.status} → {pair.after.status}", ""
    suspect = ", suspect" * bool(pair.before.suspect or pair.after.suspect)
    return _ratio(pair.ratio, pair.low, pair.high), pair.verdict + suspect


def _notability(pair: Pair) -> tuple[int, float]:
    if not pair.ratio:
        return -1 if pair.before.status != pair.after.status else len(VERDICTS), 0
    return VERDICTS.index(pair.verdict), -abs(math.log(pair.ratio))


def _row_line(pair: Pair) -> tuple[str, ...]:
    who = " → ".join(dict.fromkeys([_who(pair.before), _who(pair.after)]))
    return pair.after.case, who, pair.after.scope, *_outcome(pair)


def _differences(comparison: Comparison) -> Block:
    if comparison.differences:
        heading = "", comparison.baseline.name, comparison.other.name
        return Block("How they differ:", [heading, *comparison.differences])
    if "system" in comparison.baseline.facts:
        return Block("The machines, their software and their settings are the same, as far as is recorded.")
    return Block("The files record little of their machines, and differ in none of it.")


def _pairs(text: str, pairs: Sequence[Pair]) -> Block:
    if len(pairs) > MAX_LISTED:
        text, shown = f"{text}, the most changed first", heapq.nsmallest(MAX_LISTED, pairs, _notability)
    else:
        shown = sorted(pairs, key=lambda pair: pair.after.order)
    return _listed(text, ("Case", "Target", "Scope", "Ratio (95%)", "Verdict"), shown, _row_line, len(pairs))


def _conclusions(comparison: Comparison) -> Iterator[Block]:
    if families := comparison.families():
        lines = [(each.family, f"{each.rows} {MEANS_OF[each.of]}", _ratio(*each[3:])) for each in families]
        yield Block("Geometric means:", [("Family", "Over", "Ratio (95%)"), *lines])

    def at(row: Row) -> str:
        return f"{row.target}, {format_seconds(row.median_s or 0)}"

    if flips := comparison.flips:
        heading = "Case", comparison.baseline.name, comparison.other.name
        yield _listed("Placements that flip", heading, flips, lambda x: (x.after.case, *map(at, x)))
    else:
        yield Block("No placement clearly flips.")
    if comparison.close_flips:
        yield Block(f"Changes of winner that are too close to call: {comparison.close_flips}.")


def _tally(comparison: Comparison) -> Block:
    pairs = comparison.rows
    counts = Counter(pair.verdict for pair in pairs.all)
    said = ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS if counts[verdict])
    text = f"{comparison.other.name} against {comparison.baseline.name}: {said or 'no row is shared'}"
    text += f"; {len(comparison.unmatched)} unmatched." if comparison.unmatched else "."
    if bare := int((pairs.is_timed & ~pairs.has_interval).sum()):
        text += f" {bare} with no interval {'is' if bare == 1 else 'are'} judged by the threshold alone."
    for side in (comparison.baseline, comparison.other):
        if "estimated" in side.facts.get("source", ""):
            text += f" {side.name} has estimated times, not measured ones."
    return Block(text)


def _percent(share: float | None) -> str:
    return f"{100 * (share or 0):.0f}%" if (share or 0) >= 0.1 else f"{100 * (share or 0):.2g}%"


def _gate(gate: Gate) -> Iterator[Block]:
    if gate.failures:
        yield _listed(
            "Failures",
            ("What", "Why"),
            gate.failures,
            lambda x: (x.what, _ratio(x.ratio, None, None) if x.ratio else x.reason),
        )._replace(is_detail=False)
    text = f"The gate at {100 * gate.threshold:g}% {'passes' if gate.passed else 'fails'}"
    text += f", allowing for {gate.compared} rows." if gate.compared > 1 else "."
    if gate.compared:
        least, typical, most = map(
            _percent, (gate.smallest_visible, gate.typical_visible, gate.largest_visible)
        )
        text += f" The smallest slowdown that it could have seen is {least}"
        spread = f" in the steadiest case, {typical} in a typical one and {most} in the noisiest"
        text += spread * (least != most) + "."
    yield Block(text)


def overview(comparison: Comparison) -> list[Block]:
    """Without the rows."""
    requests = [pair for pair in comparison.best.all if pair.after.scope == "request"]
    best = [_pairs("Best against best", requests)] if requests else []
    return [_differences(comparison), *best, *_conclusions(comparison), _tally(comparison)]


def blocks(comparison: Comparison, gate: Gate | None) -> Iterator[Block]:
    names = f"{comparison.other.name} against {comparison.baseline.name}"
    yield Block(f"{names}. Ratios say how much slower or faster {comparison.other.name} is.")
    yield _differences(comparison)
    if shared := [pair for pair in comparison.rows.all if pair.is_same_row]:
        yield _pairs("Shared rows", shared)
    if comparison.unmatched:
        yield _listed(
            "Unmatched rows",
            ("Case", "Target", "Scope", "Status", "Only in"),
            sorted(comparison.unmatched, key=lambda x: x[1].order),
            lambda x: (x[1].case, _who(x[1]), x[1].scope, x[1].status, x[0].name),
        )
    if comparison.best.all:
        yield _pairs("Best against best", comparison.best.all)
    yield from _conclusions(comparison)
    yield _tally(comparison)
    yield from _gate(gate) if gate else ()


def _ranked_lines(each: CaseRanking) -> Iterator[tuple[str, ...]]:
    for place, offer in enumerate(each.ranking.subjects):
        verdict = "" if place else DOUBTS[each.ranking.outcome] or "best"
        amounts = format_joules(offer.joules) if offer.joules else "", format_money(offer.cost_per_million)
        time = format_seconds(offer.row.median_s or 0)
        yield each.case.case, offer.side.name, label(offer.row), time, *amounts, verdict
    yield from ((each.case.case, name, "", "", "", "", why) for name, why in each.left_out.items())


def ranked(rankings: Sequence[CaseRanking], measure: str) -> Iterator[Block]:
    heading = "Case", "Machine", "Target", "Request", "Energy", "Cost of a million", "Verdict"
    lines = [line for each in rankings for line in _ranked_lines(each)]
    yield _listed(f"Each machine's best, by {measure}", heading, lines, tuple)
    text = tally(Tally.of(each.ranking for each in rankings), measure)
    meters = sorted({x.row.energy_meters for each in rankings for x in each.ranking.subjects if x.joules})
    yield Block(text + f" The energies are from different meters: {', '.join(meters)}." * bool(meters[1:]))


def as_text(parts: Iterable[Block]) -> str:
    return sections("\n".join([wrapped(x.text), *([fitted(x.lines)] if x.lines else [])]) for x in parts)


def _literal(text: str) -> str:
    """Markdown's punctuation is escaped; a mention, a link or an emoji is broken by an empty comment."""
    escaped = re.sub(r"[\\`*_\[\]<>|~$&#]|^[-+=]", r"\\\g<0>", printable(text))
    escaped = re.sub(r"^(\d+)([.)]) ", r"\1\\\2 ", escaped)
    return re.sub(r"@|:(?=//)|(?<!\w):(?=\w)|(?<=www)\.", r"\g<0><!---->", escaped)


def as_markdown(parts: Iterable[Block]) -> str:
    def one(block: Block) -> str:
        if not block.lines:
            return _literal(block.text)
        heading, *body = (f"| {' | '.join(map(_literal, line))} |" for line in block.lines)
        grid = "\n".join([heading, "|---" * len(block.lines[0]) + "|", *body])
        folded = f"<details><summary>{len(body)} lines</summary>\n\n{grid}\n\n</details>"
        return f"{_literal(block.text)}\n\n{folded if block.is_detail else grid}"

    return sections(map(one, parts))
