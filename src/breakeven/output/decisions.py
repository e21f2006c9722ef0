"""Placement's answers, as text."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from breakeven.core.units import (
    format_error,
    format_joules,
    format_money,
    format_seconds,
    format_time,
    plural,
    three_digits,
)
from breakeven.output.layout import Lines, fitted, paragraphs, sections, table, wrapped
from breakeven.placement.contest import Contest
from breakeven.placement.cost import Parts
from breakeven.placement.mix import Mix, Service
from breakeven.placement.operation import Candidate, Decision
from breakeven.placement.plan import Plan
from breakeven.placement.regret import Regret
from breakeven.placement.sizes import Crossover, Range, Sizes
from breakeven.placement.survey import Survey
from breakeven.results.estimate import Timed
from breakeven.results.ranking import TIE, UNCLEAR, WIN, Tally
from breakeven.results.row import label

RIVALS = {"cpu": "the CPU", "all": "all"}
DOUBTS = {WIN: "", TIE: "a tie", UNCLEAR: "too close to call"}
BETTER = {"time": "faster", "energy": "thriftier with energy", "cost": "cheaper"}


def _time(timed: Timed) -> str:
    return format_time(timed.seconds, timed.low, timed.high)


def _shares(parts: Parts | None) -> list[str]:
    values = vars(parts).values() if parts else [None] * 5
    return ["?" if value is None or not parts else f"{value / parts.seconds:.0%}" for value in values]


def candidates(details: Sequence[Candidate]) -> str:
    heading = "Target", "Dtype", "Time", "Basis", "Upload", "Launch", "Compute", "Download", "Other", "Error"
    lines = [
        (label(each), each.dtype, _time(each), each.basis, *_shares(each.parts), format_error(each.error))
        for each in details
    ]
    return table([heading, *lines])


def expenses(details: Sequence[Candidate]) -> str:
    lines = [
        (label(x), format_joules(x.joules) if x.joules else "", format_money(x.cost_per_million))
        for x in details
        if x.joules or x.cost_per_million
    ]
    return table([("Target", "Energy", "Cost of a million"), *lines]) if lines else ""


def _turning_point(found: Crossover) -> str:
    if not found.first:
        return "never, in the measured range"
    if not found.high:
        return f"from {found.first}, but too close to call at the largest"
    if not found.low:
        return f"from {found.first} or below"
    between = f"between {found.low} and {found.high}"
    return f"from {between}" if found.first == found.high else f"from {found.first} ({between})"


def turning_point(found: Crossover) -> str:
    return _turning_point(found) + f", on {found.basis} times" * (found.basis != "measured")


def crossings(crossovers: Iterable[Crossover]) -> str:
    lines = [
        (x.series or "all", f"{x.target} over {RIVALS[x.against]}", turning_point(x)) for x in crossovers
    ]
    return "Wins at every larger size:\n" + fitted([("Series", "Target", "Size"), *lines]) if lines else ""


def break_even(contest: Contest, count: int | None) -> str:
    if count:
        return f"An accelerator wins from {count} operation{'s' * (count > 1)} in a row."
    if contest.knows_every_count:
        return "No number of operations makes an accelerator win."
    return "The rows do not say whether more operations would make an accelerator win."


def _break_evens(contest: Contest, decision: Decision) -> Iterator[str]:
    if len({cost.profile.is_accelerator for cost in [*contest.costs, *contest.incomplete]}) > 1:
        yield break_even(contest, decision.break_even_repeat)
    if decision.runner_up and (count := decision.break_even_requests):
        yield f"From a cold start, {decision.best} is ahead from request {count}."


def _verdict(contest: Contest, decision: Decision) -> str:
    ranking, best = contest.ranking, decision.best
    time = f"{format_seconds(decision.seconds)} ({decision.basis})"
    if rival := ranking.closest_rival:
        lead = three_digits(ranking.by_name[rival].score.seconds / ranking.best.score.seconds)
        measure = "" if decision.rank_by == "time" else f" in {decision.rank_by}"
        said = {
            WIN: f"{best} wins: {time}, {lead}x {BETTER[decision.rank_by]} than {rival}.",
            TIE: f"A tie: {best} takes {time}, and {rival} is within 10% of it{measure}.",
            UNCLEAR: f"Too close to call: {best} leads with {time}, {lead}x ahead of {rival}{measure}.",
        }[decision.outcome]
    else:
        said = f"{best} takes {time}, and has no rival."
    return wrapped(said) + "\n" + wrapped(f"Why: {decision.reason}.")


def left_out(decision: Decision) -> Iterable[str]:
    return (f"{target} is left out: {why}." for target, why in decision.left_out.items())


def operation(contest: Contest, decision: Decision, crossovers: Iterable[Crossover]) -> str:
    return sections(
        [
            candidates(decision.details),
            expenses(decision.details),
            paragraphs([*left_out(decision), *decision.notes]),
            paragraphs(_break_evens(contest, decision)),
            crossings(crossovers),
            _verdict(contest, decision),
        ]
    )


def span(sizes: Range) -> str:
    return "–".join(dict.fromkeys([sizes.first, sizes.last]))


def by_size(sizes: Sizes) -> str:
    lines: Lines = [("  Sizes", "Best", "Dtype", "Time at the last", "Basis", "")]
    for series, members in itertools.groupby(sizes.ranges, lambda each: each.series):
        lines += [series] if series else []
        lines += [(f"  {span(x)}", x.best, x.dtype, _time(x), x.basis, DOUBTS[x.outcome]) for x in members]
    return sections(
        [table(lines), crossings(sizes.crossovers) or "With one target or one size, nothing flips."]
    )


def tally(counts: Tally, measure: str) -> str:
    parts = [f"{name} wins {count}" for name, count in counts.wins.most_common()]
    if counts.ties:
        parts.append("1 is a tie" if counts.ties == 1 else f"{counts.ties} are ties")
    if counts.unclear:
        parts.append(f"{counts.unclear} {'is' if counts.unclear == 1 else 'are'} too close to call")
    cases = plural(counts.wins.total() + counts.ties + counts.unclear, "case")
    return f"Of {cases}, by {measure}: {', '.join(parts)}."


def headline(survey: Survey) -> str:
    if not any(counts := survey.tally()):
        return "No case has a request time on two targets, so there is no winner to name."
    return tally(counts, "request time")


def _service(name: str, service: Service) -> tuple[str, ...]:
    mean, tail = format_time(service.mean_s, service.low, service.high), format_seconds(service.p95_s)
    return name, mean, tail, three_digits(service.requests_per_s), service.basis


def mixed(mix: Mix) -> str:
    routes: Lines = [("Shape", "Share", "Best", "Dtype", "Time", "Basis", "")]
    for each in mix.routes:
        share, doubt = f"{three_digits(100 * each.share)}%", DOUBTS[each.outcome]
        routes.append((each.shape, share, each.best, each.dtype, _time(each), each.basis, doubt))
    policies = {"routed by size": mix.routed} | {f"all on {name}": each for name, each in mix.single.items()}
    services: Lines = [("Policy", "Mean", "p95", "Requests/s", "Basis")]
    services += itertools.starmap(_service, policies.items())
    if not mix.best:
        verdict = "No one target can take every shape, so route by size."
    elif all(route.best == mix.best for route in mix.routes):
        verdict = f"Run all on {mix.best}: routing by size gains nothing."
    else:
        gain = three_digits(mix.single[mix.best].mean_s / mix.routed.mean_s)
        verdict = f"Routing by size is {gain}x faster on average than the best single target, {mix.best}"
        is_clear = any(route.decisive for route in mix.routes if route.best != mix.best)
        verdict += "." if is_clear else ", which is too close to call."
    return sections([table(routes), table(services), wrapped(verdict)])


def steps(plan: Plan) -> str:
    lines: Lines = [("Step", "Work", "Target", "Transfer", "Time", "Basis")]
    for number, step in enumerate(plan.steps, start=1):
        work = f"{step.workload} {step.shape} {step.dtype}" + f" ×{step.repeat}" * (step.repeat > 1)
        transfer = format_seconds(step.transfer_s) if step.transfer_s else ""
        lines.append((str(number), work, label(step), transfer, _time(step), step.basis))
    if plan.result_transfer_s:
        lines.append(("", "the result", "", format_seconds(plan.result_transfer_s), "", ""))
    return table(lines)


def single_targets(plan: Plan) -> str:
    lines = [
        (target, format_seconds(seconds), f"{three_digits(seconds / plan.seconds)}x")
        for target, seconds in plan.candidates.items()
    ]
    return table([("All on", "Time", "Over the best"), *lines]) if lines else ""


def planned(plan: Plan) -> str:
    targets = ", ".join(dict.fromkeys(step.target for step in plan.steps))
    verdict = f"The plan takes {_time(plan)} ({plan.basis}), transfers included, on {targets}."
    return sections([steps(plan), single_targets(plan), paragraphs(plan.notes), wrapped(verdict)])


def evidence(regret: Regret) -> str:
    """Return the tables that show why an asserted placement is not the best."""
    if isinstance(best := regret.best, Decision):
        return sections([candidates(best.details), paragraphs(left_out(best))])
    assert regret.placed
    return sections(["As placed:", steps(regret.placed), "The best:", steps(best), single_targets(best)])
