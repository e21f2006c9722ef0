"""This module says where a traced model belongs, at each batch size."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from breakeven.core.display import Displayed
from breakeven.core.dtypes import parse_dtype
from breakeven.core.targets import location_of
from breakeven.core.units import format_bytes, format_seconds
from breakeven.costmodel.hardware import catalogue
from breakeven.costmodel.index import ResultIndex
from breakeven.costmodel.op_costs import NoUsableRows, OpCostModel
from breakeven.placement import estimates, model_cost
from breakeven.placement.eligibility import no_target_error
from breakeven.placement.goals import MILLION_SECONDS_IN_HOURS
from breakeven.placement.model_cost import HOST_WAIT, Charge, ModelCost
from breakeven.placement.question import PlacementOptions
from breakeven.results.estimate import Estimate, times
from breakeven.results.ranking import NO_VERDICT, Entry, Placed, Ranking
from breakeven.results.row import grouped
from breakeven.tracing.trace import EAGER, Trace

MIN_HOST_SHARE = 0.1  # an accelerator that waits for more than this share of its time gets a note
# These are the verdict and the time of a batch size that no target can take.
UNPLACED: dict[str, Any] = NO_VERDICT | dict.fromkeys(["seconds", "low", "high", "scope"])
UNPLACED["basis"] = "estimated"


@dataclass(frozen=True)
class Batch(Placed):
    """Holds the placement of a model at one batch size."""

    batch: int
    scope: str  # the scope that decides: request, or resident if no target's transfers are known
    candidates: dict[str, float]  # the best first
    intervals: dict[str, tuple[float, float]]  # of the candidates
    resident: dict[str, float]
    cost_per_million: dict[str, float]  # of items, for the targets that have a price
    details: dict[str, dict[str, Any]]
    operations: dict[str, list[Charge]]  # for each target, the costliest first
    unmapped_share: float  # the share of the operations that move data and could not be mapped
    views: int
    left_out: dict[str, str]

    def time(self, target: str) -> Estimate:
        return Estimate(self.candidates[target], *self.intervals[target], self.basis)


@dataclass(frozen=True, repr=False)
class ModelPlacement(Displayed):
    """Answers for a traced model. The fields are the keys of `breakeven place MODEL.py --json`."""

    model: str
    dtype: str
    batches: list[Batch]
    break_even_batch: int | None
    device_memory_bytes: dict[str, int | None]
    notes: list[str]


@dataclass
class _Contest:
    """Collects what each target makes of a model at one batch size."""

    costs: dict[str, ModelCost] = field(default_factory=dict)
    details: dict[str, dict[str, Any]] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)

    def enter(self, op_costs: OpCostModel, trace: Trace, position: int, constants: Mapping[str, Any]) -> None:
        """Add a target, or record why it cannot take the model."""
        index, target = op_costs.index, op_costs.target
        need = model_cost.peak_bytes(trace, position, op_costs.is_accelerator)
        have, share = index.memory_bytes.get(op_costs.location.device), model_cost.usable_share(trace)
        fits = need <= have * share if have else None
        timing = dict.fromkeys(model_cost.TOKEN_KEYS) if trace.generation else {}
        self.details[target] = timing | {"memory_bytes": need, "fits": fits}
        if have and not fits:
            usable = f", of which the engine uses {share:.0%}" if share < 1 else ""
            self.left_out[target] = (
                f"it needs {format_bytes(need)} of memory, and has {format_bytes(have)}{usable}"
            )
        elif reason := index.estimate_exclusion(target, "gemm", op_costs.dtype):
            self.left_out[target] = reason
        else:
            try:
                self.costs[target] = model_cost.model_cost(op_costs, trace, position, constants)
                self.details[target] |= self.costs[target].token_times
            except NoUsableRows as error:
                self.left_out[target] = str(error)

    def deciding_times(self, index: ResultIndex) -> tuple[str, dict[str, Estimate]]:
        """Return the scope that decides, and the times in it. Raise BadInput if missing transfers matter."""
        requests = {target: each.request for target, each in self.costs.items() if each.request}
        if not requests:
            return "resident", {target: each.resident for target, each in self.costs.items()}
        unknown, best_s = self.costs.keys() - requests.keys(), min(x.seconds for x in requests.values())
        if unsettled := [each for each in unknown if self.costs[each].resident.seconds < best_s]:
            raise index.missing_transfers(map(location_of, unsettled))
        self.left_out |= dict.fromkeys(unknown, "its transfers are unknown, so it has only a resident time")
        return "request", requests


def _place_batch(
    cost_models: Sequence[OpCostModel],
    trace: Trace,
    position: int,
    options: PlacementOptions,
    constants: Mapping[str, Any],
) -> tuple[Batch, Ranking[None]]:
    """Return the placement at one batch size, and the ranking behind it."""
    contest, forward = _Contest(), trace.forwards[position]
    for op_costs in cost_models:
        contest.enter(op_costs, trace, position, constants)
    scope, deciding = contest.deciding_times(cost_models[0].index)
    priced = {target: price for target in deciding if (price := options.price(target))}
    money = {
        x: times(price * MILLION_SECONDS_IN_HOURS / forward.batch, deciding[x]) for x, price in priced.items()
    }
    for target, time in deciding.items():
        if options.max_latency and time.seconds > options.max_latency:
            limit = format_seconds(options.max_latency)
            contest.left_out[target] = f"it takes {format_seconds(time.seconds)}, and the limit is {limit}"
        elif options.rank_by == "cost" and target not in money:
            contest.left_out[target] = "it has no price"
    scores = money if options.rank_by == "cost" else deciding
    ranking = Ranking(
        Entry(target, score, None) for target, score in scores.items() if target not in contest.left_out
    )
    ranked = {each.name: deciding[each.name] for each in ranking.entries}
    unmapped = sum(count for call, count in forward.calls.items() if not call.is_mapped)
    batch = Batch(
        batch=forward.batch,
        **ranking.verdict() | ranked[ranking.best.name].fields() | {"scope": scope} if ranked else UNPLACED,
        candidates={target: each.seconds for target, each in ranked.items()},
        intervals={target: (each.low, each.high) for target, each in ranked.items()},
        resident={target: each.resident.seconds for target, each in contest.costs.items()},
        cost_per_million={target: each.seconds for target, each in money.items()},
        details=contest.details,
        operations={target: each.charges for target, each in contest.costs.items()},
        unmapped_share=unmapped / sum(forward.calls.values()),
        views=forward.views,
        left_out=contest.left_out,
    )
    return batch, ranking


def _accelerator_lead(batch: Batch) -> float:
    """Return the seconds by which the best accelerator is ahead of the best CPU target."""
    on_cpu = {target for target in batch.candidates if location_of(target).device == "cpu"}
    cpu_s = min((x for target, x in batch.candidates.items() if target in on_cpu), default=math.inf)
    accelerator_s = min(
        (x for target, x in batch.candidates.items() if target not in on_cpu), default=math.inf
    )
    return cpu_s - accelerator_s


def _break_even(batches: Sequence[Batch]) -> int | None:
    """Return the batch size from which an accelerator always wins, or None if there is none.

    Between two traced sizes, the lead is interpolated on a straight line.
    """
    leads = [(each.batch, _accelerator_lead(each)) for each in batches]
    if all(lead == math.inf for _, lead in leads):
        return None  # there is no CPU to beat
    lost = [position for position, (_, lead) in enumerate(leads) if lead <= 0]
    if not lost or lost[-1] == len(leads) - 1:
        return None if lost else leads[0][0]
    (small, behind), (large, ahead) = leads[lost[-1] : lost[-1] + 2]
    if math.isinf(ahead - behind):
        return large
    return math.floor(small + (large - small) * -behind / (ahead - behind)) + 1


def _coverage_note(batch: Batch) -> str:
    """Return a note that says which operations the trace could not map to a workload."""
    charges = [each for each in batch.operations[batch.best] if each.count]
    count, unmapped = sum(each.count for each in charges), [each for each in charges if not each.mapped]
    views = "Views take no time."
    if not unmapped:
        return f"At batch {batch.batch}, the trace could map all {count} operations. {views}"
    listed = ", ".join(f"{each.operation} ×{each.count}" for each in unmapped)
    return (
        f"At batch {batch.batch}, the trace could not map {batch.unmapped_share:.1%} of the {count} "
        f"operations: {listed}. Each is timed as an elementwise.add of as many bytes, which may be far too "
        f"little. {views}"
    )


def _host_note(batches: Sequence[Batch]) -> Iterator[str]:
    """Yield a note on the accelerators that spend much of their time waiting for Python, if there are any."""
    waiting = {
        target: batch.batch
        for batch in batches
        for target, charges in batch.operations.items()
        if any(each.operation == HOST_WAIT and each.share > MIN_HOST_SHARE for each in charges)
    }
    if waiting:
        yield (
            f"On {', '.join(waiting)}, the host's time per operation sets the pace, up to batch "
            f"{max(waiting.values())}. A faster device would not help, but CUDA graphs or compiling would."
        )


def _engine_note(trace: Trace, constants: Mapping[str, Any]) -> Iterator[str]:
    if trace.generation:
        versions = constants["versions"][trace.generation.engine]
        yield f"The engine's constants are fitted to published times of {versions}."


def _notes(cost_models: Sequence[OpCostModel], batches: Sequence[Batch], trace: Trace) -> Iterator[str]:
    placed = [each for each in cost_models if any(each.target in batch.resident for batch in batches)]
    yield _coverage_note(batches[-1])
    if trace.is_recurrent:
        yield "Its recurrent layers are charged step by step: fused, they may be several times faster."
    if any(batch.scope == "resident" for batch in batches):
        yield "No target's transfers are known, so these are resident times: a request takes longer."
    uses = [(charged, each.target, name) for each in placed for name, charged in each.stand_ins.items()]
    for charged, members in grouped(uses, lambda use: use[0]).items():
        targets, names = (", ".join(dict.fromkeys(use[part] for use in members)) for part in (1, 2))
        yield f"On {targets}, there are no rows of {names}. The stand-in is {charged}."
    if waiting := [each.target for each in placed if each.waits_each_time]:
        yield f"Without repeat rows, each operation on {', '.join(waiting)} is charged in full, unqueued."
    if not trace.generation or trace.generation.engine == EAGER:
        yield from _host_note(batches)
    if {each.is_accelerator for each in placed} == {True, False}:
        yield "These times are of eager code. Compiled, in ONNX Runtime or in int8, a CPU may do far better."
    if unknown := [each.target for each in placed if each.location.device not in each.index.memory_bytes]:
        yield f"The memory of {', '.join(unknown)} is unknown, so the model may not fit there."
    if ported := [each.target for each in placed if not each.target.startswith("torch:")]:
        yield f"The times of {', '.join(ported)} are for a port that runs the same operations one by one."
    yield from estimates.notes(placed[0].index, placed)


def place_model(
    index: ResultIndex, trace: Trace, options: PlacementOptions, constants: Mapping[str, Any] | None = None
) -> tuple[ModelPlacement, dict[int, Ranking[None]]]:
    """Return the placement, and the ranking of the targets at each batch size that one of them can take.

    `constants` replaces the catalogue's, so that they can be judged on a device that they were not fitted to.
    """
    options.check(index)
    constants, targets = constants or catalogue.constants(), index.targets(options.among)
    cost_models = [OpCostModel(index, target, parse_dtype(trace.dtype)) for target in targets]
    every = [_place_batch(cost_models, trace, at, options, constants) for at in range(len(trace.forwards))]
    batches, rankings = (
        [batch for batch, _ in every],
        {x.batch: ranking for x, ranking in every if x.candidates},
    )
    if not (placed := [each for each in batches if each.candidates]):
        lacks_rows = index.rows and not batches[0].resident
        advice = f". To measure: {index.command(dtype=trace.dtype)}" if lacks_rows else ""
        raise no_target_error(f"a batch of {batches[0].batch}", batches[0].left_out, advice)
    memories = {target: index.memory_bytes.get(index.locations[target].device) for target in targets}
    notes = [*_notes(cost_models, placed, trace), *_engine_note(trace, constants)]
    return ModelPlacement(trace.name, trace.dtype, batches, _break_even(placed), memories, notes), rankings
