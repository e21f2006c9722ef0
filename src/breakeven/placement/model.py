"""This module says where a traced model belongs, at each batch size."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from breakeven.core.dtypes import parse_dtype
from breakeven.core.targets import location_of
from breakeven.costmodel.index import DOWNLOAD, UPLOAD, ResultIndex
from breakeven.costmodel.op_costs import NoUsableRows, OpCostModel
from breakeven.placement.eligibility import no_target_error
from breakeven.results.estimate import Estimate, as_estimated, at_most, times, total
from breakeven.results.ranking import Entry, Placed, Ranking
from breakeven.results.row import grouped
from breakeven.user.trace import ForwardPass, Trace, TracedOperation


@dataclass(frozen=True)
class Charge:
    """Sums up all the calls of one torch operation."""

    operation: str
    workloads: list[str]
    mapped: bool
    count: int
    seconds: float
    share: float  # its share of the resident time


@dataclass(frozen=True)
class Batch(Placed):
    """Holds the placement of a model at one batch size."""

    batch: int
    scope: str  # the scope that decides: request, or resident if no target's transfers are known
    candidates: dict[str, float]  # fastest first
    resident: dict[str, float]
    operations: dict[str, list[Charge]]  # for each target, the costliest first
    unmapped_share: float  # the share of the operations that move data and could not be mapped
    views: int
    left_out: dict[str, str]


@dataclass(frozen=True)
class ModelPlacement:
    """Answers for a traced model. The fields are the keys of `breakeven place MODEL.py --json`."""

    model: str
    dtype: str
    batches: list[Batch]
    break_even_batch: int | None
    notes: list[str]


def _charges(
    forward: ForwardPass, costs: dict[TracedOperation, Estimate], resident: Estimate
) -> list[Charge]:
    """Group the costs of the calls by torch operation, the costliest first."""
    charges = []
    for (operation, is_mapped), calls in grouped(costs, lambda x: (x.operation, x.is_mapped)).items():
        names = list(dict.fromkeys(piece.workload for call in calls for piece in call.pieces))
        count, seconds = sum(map(forward.calls.__getitem__, calls)), sum(costs[x].seconds for x in calls)
        charges.append(Charge(operation, names, is_mapped, count, seconds, seconds / resident.seconds))
    return sorted(charges, key=lambda each: -each.seconds)


def _check_memory(op_costs: OpCostModel, forward: ForwardPass) -> None:
    """Raise NoUsableRows if the weights and the largest output do not fit in the target's memory."""
    have = op_costs.index.memory_bytes.get(op_costs.location.device)
    need = (forward.weights + max(call.allocated for call in forward.calls)) * op_costs.dtype.itemsize
    if have and need > have:
        reason = f"it needs at least {need / 2**30:.3g} GiB of memory, and has {have / 2**30:.3g} GiB"
        raise NoUsableRows(reason)


def _transfers(op_costs: OpCostModel, forward: ForwardPass) -> Iterator[Estimate]:
    """Yield the time of each upload and download of one request."""
    for direction, tensors in ((UPLOAD, forward.inputs), (DOWNLOAD, forward.outputs)):
        for each in tensors:
            size = max(1, each.elements * (each.itemsize or op_costs.dtype.itemsize))
            if not (copy := op_costs.index.transfer(direction, op_costs.location, size)):
                raise NoUsableRows("its transfers are unknown, so it has only a resident time")
            yield copy


def _place_batch(
    cost_models: Sequence[OpCostModel], forward: ForwardPass, is_recurrent: bool
) -> tuple[Batch, Ranking[None]]:
    """Return the placement at one batch size, and the ranking behind it."""
    requests, resident, operations, left_out = {}, {}, {}, {}
    as_uncertain = at_most if is_recurrent else as_estimated
    for op_costs in cost_models:
        try:
            _check_memory(op_costs, forward)
            costs = {
                call: times(n, op_costs.cost(call, forward.weights)) for call, n in forward.calls.items()
            }
            resident_time = total(*costs.values(), op_costs.final_wait())
            resident[op_costs.target] = as_uncertain(resident_time)
            operations[op_costs.target] = _charges(forward, costs, resident_time)
            requests[op_costs.target] = as_uncertain(total(resident_time, *_transfers(op_costs, forward)))
        except NoUsableRows as error:
            left_out[op_costs.target] = str(error)
    index, dtype = cost_models[0].index, cost_models[0].dtype
    if not resident:
        command = index.command(dtype=dtype.name)
        raise no_target_error(f"a batch of {forward.batch}", left_out, f". To measure: {command}")
    deciding = requests or resident
    ranking = Ranking(Entry(target, time, None) for target, time in deciding.items())
    time = ranking.best.score
    if unsettled := [x for x in resident.keys() - deciding.keys() if resident[x].seconds < time.seconds]:
        raise index.missing_transfers(map(location_of, unsettled))
    unmapped = sum(count for call, count in forward.calls.items() if not call.is_mapped)
    batch = Batch(
        batch=forward.batch,
        scope="request" if requests else "resident",
        **ranking.verdict(),
        **time.fields(),
        candidates={each.name: each.score.seconds for each in ranking.entries},
        resident={target: each.seconds for target, each in resident.items()},
        operations=operations,
        unmapped_share=unmapped / sum(forward.calls.values()),
        views=forward.views,
        left_out={target: why for target, why in left_out.items() if target not in deciding},
    )
    return batch, ranking


def _accelerator_lead(batch: Batch) -> float:
    """Return the seconds by which the best accelerator is ahead of the best CPU target."""
    on_cpu = {target for target in batch.candidates if location_of(target).device == "cpu"}
    cpu_s = next((x for target, x in batch.candidates.items() if target in on_cpu), math.inf)
    accelerator_s = next((x for target, x in batch.candidates.items() if target not in on_cpu), math.inf)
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
    charges = batch.operations[batch.best]
    count, unmapped = sum(each.count for each in charges), [each for each in charges if not each.mapped]
    views = f"{batch.views} more are views, and are charged nothing."
    if not unmapped:
        return f"At batch {batch.batch}, the trace could map all {count} operations. {views}"
    listed = ", ".join(f"{each.operation} ×{each.count}" for each in unmapped)
    return (
        f"At batch {batch.batch}, the trace could not map {batch.unmapped_share:.1%} of the {count} "
        f"operations: {listed}. Each is charged as an elementwise.add of as many bytes, which may be far too "
        f"little. {views}"
    )


def _notes(cost_models: Sequence[OpCostModel], batches: Sequence[Batch], is_recurrent: bool) -> Iterator[str]:
    placed = [each for each in cost_models if any(each.target in batch.resident for batch in batches)]
    yield _coverage_note(batches[-1])
    if is_recurrent:
        yield "Its recurrent layers are charged step by step: fused, they may be several times faster."
    if any(batch.scope == "resident" for batch in batches):
        yield "No target's transfers are known, so these are resident times: a request takes longer."
    uses = [(charged, each.target, name) for each in placed for name, charged in each.stand_ins.items()]
    for charged, members in grouped(uses, lambda use: use[0]).items():
        targets, names = (", ".join(dict.fromkeys(use[part] for use in members)) for part in (1, 2))
        yield f"On {targets}, charged for lack of rows as {charged}: {names}."
    if waiting := [each.target for each in placed if each.waits_each_time]:
        yield f"Without repeat rows, each operation on {', '.join(waiting)} is charged in full, unqueued."
    if any(each.is_accelerator for each in placed):
        yield "Python's own time is not charged. At a small batch, it can hold an accelerator back."
    if ported := [each.target for each in placed if not each.target.startswith("torch:")]:
        yield f"The times of {', '.join(ported)} are for a port that runs the same operations one by one."


def place_model(
    index: ResultIndex, trace: Trace, among: Sequence[str]
) -> tuple[ModelPlacement, dict[int, Ranking[None]]]:
    """Return the placement, and the ranking of the targets at each batch size."""
    cost_models = [OpCostModel(index, target, parse_dtype(trace.dtype)) for target in index.targets(among)]
    placed = [_place_batch(cost_models, forward, trace.is_recurrent) for forward in trace.forwards]
    batches, rankings = [batch for batch, _ in placed], {batch.batch: ranking for batch, ranking in placed}
    notes = list(_notes(cost_models, batches, trace.is_recurrent))
    return ModelPlacement(trace.name, trace.dtype, batches, _break_even(batches), notes), rankings
