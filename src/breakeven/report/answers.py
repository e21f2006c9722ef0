"""Asks placement a question of `breakeven place`, and gives its answer both as JSON and as text."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from breakeven.errors import BadInput
from breakeven.placement import mix, operation, plan, sizes
from breakeven.placement.catalogue import Catalogue
from breakeven.placement.chain import Chain
from breakeven.placement.model import place_model
from breakeven.placement.question import HOST, Step, Terms
from breakeven.placement.race import Race
from breakeven.placement.scaling import scale
from breakeven.placement.traced import Trace
from breakeven.report import decisions, models, teams
from breakeven.report.layout import sections, wrapped
from breakeven.report.units import format_bytes, format_seconds
from breakeven.workloads import Workload

JSON_NAMES = {"first": "from", "last": "to"}


class Answer(NamedTuple):
    document: dict[str, Any]
    text: str


def _keyed(value: Any) -> dict[str, Any]:
    return asdict(value, dict_factory=lambda pairs: {JSON_NAMES.get(key, key): each for key, each in pairs})


def _answer(catalogue: Catalogue, subject: str, terms: Terms, document: dict[str, Any], text: str) -> Answer:
    conditions = {
        f"data on {terms.data_on}": terms.data_on != HOST,
        f"result on {terms.result_on}": terms.result_on != HOST,
        "resident weights": terms.resident_weights,
        "moved at every step": terms.move_every_step,
        f"a stream of {terms.stream} requests": terms.stream > 1,
        f"error at most {terms.max_error}": terms.max_error is not None,
        f"by {terms.rank_by}": terms.rank_by != "time",
        f"within {format_seconds(terms.max_latency or 0)}": terms.max_latency is not None,
    }
    title = ", ".join(
        [f"{catalogue.machine}: {subject}", *(said for said, holds in conditions.items() if holds)]
    )
    return Answer({"machine": catalogue.machine} | document, sections([wrapped(title), text]))


def for_operation(catalogue: Catalogue, step: Step, terms: Terms) -> Answer:
    race = Race(catalogue, step, terms)
    decision, crossovers = operation.decide(race), sizes.crossovers_around(race)
    document = _keyed(decision) | {"crossovers": list(map(_keyed, crossovers))}
    return _answer(catalogue, str(step), terms, document, decisions.operation(race, decision, crossovers))


def for_sizes(
    catalogue: Catalogue, workload: Workload, dtype: str | None, repeat: int, terms: Terms
) -> Answer:
    races = sizes.races(catalogue, workload, dtype, repeat, terms)
    ranges = [each for series in races.items() for each in sizes.ranges(*series)]
    crossovers = [each for series in races.items() for each in sizes.crossovers(*series)]
    document = {"ranges": list(map(_keyed, ranges)), "crossovers": list(map(_keyed, crossovers))}
    subject = workload.name + f", {repeat} repeats" * (repeat > 1)
    return _answer(catalogue, subject, terms, document, decisions.by_size(ranges, crossovers))


def for_mix(catalogue: Catalogue, steps: Sequence[tuple[Step, float]], terms: Terms) -> Answer:
    placed = mix.place_mix(catalogue, steps, terms)
    subject = f"a mix of {steps[0][0].workload}" + f", {steps[0][0].repeat} repeats" * (
        steps[0][0].repeat > 1
    )
    return _answer(catalogue, subject, terms, _keyed(placed), decisions.mixed(placed))


def for_model(catalogue: Catalogue, trace: Trace, terms: Terms) -> Answer:
    placed = place_model(catalogue, trace, terms.among)
    return _answer(
        catalogue, f"{trace.name}, {trace.dtype}, traced", terms, _keyed(placed), models.traced(placed)
    )


def for_ranks(
    catalogue: Catalogue, steps: Sequence[Step], gradients: int, counts: Sequence[int], terms: Terms
) -> Answer:
    scaling = scale(catalogue, steps, gradients, counts, terms)
    work = f"{len(steps)} steps" if steps[1:] else steps[0]
    subject = f"{work}, split over devices, with {format_bytes(scaling.gradient_bytes)} of gradients"
    return _answer(catalogue, subject, terms, _keyed(scaling), teams.scaled(scaling))


def for_plan(catalogue: Catalogue, steps: Sequence[Step], terms: Terms, name: str) -> Answer:
    try:
        chain = Chain(catalogue, steps, terms)
        placed = plan.describe(chain, chain.cheapest())
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None
    return _answer(catalogue, name, terms, _keyed(placed), decisions.planned(placed))
