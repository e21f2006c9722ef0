"""Asks placement a question of `breakeven place`, and gives its answer both as JSON and as text."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from breakeven.core.errors import BadInput
from breakeven.core.locations import HOST
from breakeven.core.units import format_bytes, format_seconds
from breakeven.costmodel.index import ResultIndex
from breakeven.output import decisions, distributed, models
from breakeven.output.layout import sections, wrapped
from breakeven.placement import mix, operation, plan, sizes
from breakeven.placement.chain import Chain
from breakeven.placement.contest import Contest
from breakeven.placement.model import place_model
from breakeven.placement.question import PlacementOptions, Step
from breakeven.placement.scaling import scale
from breakeven.user.trace import Trace
from breakeven.workloads import Workload

JSON_NAMES = {"first": "from", "last": "to"}


class Answer(NamedTuple):
    document: dict[str, Any]
    text: str


def _keyed(value: Any) -> dict[str, Any]:
    return asdict(value, dict_factory=lambda pairs: {JSON_NAMES.get(key, key): each for key, each in pairs})


def _answer(
    index: ResultIndex, subject: str, options: PlacementOptions, document: dict[str, Any], text: str
) -> Answer:
    conditions = {
        f"data on {options.data_on}": options.data_on != HOST,
        f"result on {options.result_on}": options.result_on != HOST,
        "resident weights": options.resident_weights,
        "moved at every step": options.move_every_step,
        f"a stream of {options.stream} requests": options.stream > 1,
        f"error at most {options.max_error}": options.max_error is not None,
        f"by {options.rank_by}": options.rank_by != "time",
        f"within {format_seconds(options.max_latency or 0)}": options.max_latency is not None,
    }
    title = ", ".join([f"{index.machine}: {subject}", *(said for said, holds in conditions.items() if holds)])
    return Answer({"machine": index.machine} | document, sections([wrapped(title), text]))


def for_operation(index: ResultIndex, step: Step, options: PlacementOptions) -> Answer:
    contest = Contest(index, step, options)
    decision, crossovers = operation.decide(contest), sizes.crossovers_around(contest)
    document = _keyed(decision) | {"crossovers": list(map(_keyed, crossovers))}
    return _answer(index, str(step), options, document, decisions.operation(contest, decision, crossovers))


def for_sizes(
    index: ResultIndex, workload: Workload, dtype: str | None, repeat: int, options: PlacementOptions
) -> Answer:
    contests = sizes.contests(index, workload, dtype, repeat, options)
    ranges = [each for series in contests.items() for each in sizes.ranges(*series)]
    crossovers = [each for series in contests.items() for each in sizes.crossovers(*series)]
    document = {"ranges": list(map(_keyed, ranges)), "crossovers": list(map(_keyed, crossovers))}
    subject = workload.name + f", {repeat} repeats" * (repeat > 1)
    return _answer(index, subject, options, document, decisions.by_size(ranges, crossovers))


def for_mix(index: ResultIndex, steps: Sequence[tuple[Step, float]], options: PlacementOptions) -> Answer:
    placed = mix.place_mix(index, steps, options)
    subject = f"a mix of {steps[0][0].workload}" + f", {steps[0][0].repeat} repeats" * (
        steps[0][0].repeat > 1
    )
    return _answer(index, subject, options, _keyed(placed), decisions.mixed(placed))


def for_model(index: ResultIndex, trace: Trace, options: PlacementOptions) -> Answer:
    placed = place_model(index, trace, options.among)
    return _answer(
        index, f"{trace.name}, {trace.dtype}, traced", options, _keyed(placed), models.traced(placed)
    )


def for_ranks(
    index: ResultIndex,
    steps: Sequence[Step],
    gradients: int,
    counts: Sequence[int],
    options: PlacementOptions,
) -> Answer:
    scaling = scale(index, steps, gradients, counts, options)
    work = f"{len(steps)} steps" if steps[1:] else steps[0]
    subject = f"{work}, split over devices, with {format_bytes(scaling.gradient_bytes)} of gradients"
    return _answer(index, subject, options, _keyed(scaling), distributed.scaled(scaling))


def for_plan(index: ResultIndex, steps: Sequence[Step], options: PlacementOptions, name: str) -> Answer:
    try:
        chain = Chain(index, steps, options)
        placed = plan.describe(chain, chain.cheapest())
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None
    return _answer(index, name, options, _keyed(placed), decisions.planned(placed))
