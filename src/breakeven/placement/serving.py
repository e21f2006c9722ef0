"""This module sizes a service: the batch size, replicas and monthly cost that meet a latency limit."""

import bisect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from breakeven.core.cases import parse_duration, parse_number
from breakeven.core.display import Displayed
from breakeven.core.errors import BadInput, shortened
from breakeven.core.units import format_seconds
from breakeven.placement.chain import Chain
from breakeven.placement.eligibility import no_target_error
from breakeven.placement.model import ModelPlacement
from breakeven.placement.operation import Decision
from breakeven.placement.plan import Plan
from breakeven.placement.question import PlacementOptions
from breakeven.placement.queueing import MAX_UTILISATION, Replica
from breakeven.results.estimate import Estimate, Timed
from breakeven.results.ranking import NO_VERDICT, Entry, Ranking
from breakeven.tracing.trace import EAGER, Trace

HOURS_PER_MONTH, SHARE_IN_TIME = 730, 0.95
MAX_RATE, MAX_REPLICAS = 1e9, 2**40


class Demand(NamedTuple):
    """Holds the requests per second, and the time within which 95% of them must be answered."""

    rate: float
    p95_s: float


@dataclass(frozen=True)
class Deployment(Timed):
    """Describes the fewest replicas of one target that meet the demand. Its time is that of one batch."""

    target: str
    batch: int
    replicas: int
    fewest_replicas: int  # at the fast end of the times' intervals
    most_replicas: int | None  # at the slow end; None if the limit is then out of reach
    utilisation: float
    p95_s: float
    monthly_cost: float | None


@dataclass(frozen=True, repr=False)
class Serving(Displayed):
    """Answers for a service. The fields are the keys of `breakeven place --rate --p95 --json`."""

    rate: float
    p95_limit_s: float
    best: str | None  # the cheapest target, or None if none has a price
    decisive: bool
    outcome: str
    worst_loss: float | None
    deployments: list[Deployment]  # the cheapest first
    left_out: dict[str, str]
    notes: list[str]


class Work(NamedTuple):
    """Describes what a service has to run."""

    times: dict[str, dict[int, Estimate]]  # of a request, by target and then by batch size
    left_out: dict[str, str]
    notes: list[str]
    is_continuous: bool = False  # requests join a batch that is running, as in a serving engine


def of_model(placed: ModelPlacement, trace: Trace) -> Work:
    work = Work({}, {}, placed.notes, bool(trace.generation and trace.generation.engine != EAGER))
    for batch in reversed(placed.batches):
        work.left_out.update(batch.left_out)
        for target in batch.candidates:
            work.times.setdefault(target, {})[batch.batch] = batch.time(target)
    return work


def of_operation(decision: Decision) -> Work:
    times = {
        each.target: {1: Estimate(each.seconds, each.low, each.high, each.basis)} for each in decision.details
    }
    return Work(times, decision.left_out, decision.notes)


def of_chain(chain: Chain, described: Plan) -> Work:
    """Describe a plan whose steps all run on one target, since a replica is one device."""
    times = {target: {1: chain.cheapest([target] * len(chain.steps)).time} for target in described.candidates}
    return Work(times, {}, described.notes)


def parse_demand(rate: object, p95: object) -> Demand | None:
    """Return the demand, or None if neither part of it is given."""
    if rate is None and p95 is None:
        return None
    if rate is None or p95 is None:
        raise BadInput("a service needs both --rate and --p95, as in --rate 20 --p95 100ms")
    if not 1 / MAX_RATE <= (per_second := parse_number(rate)) <= MAX_RATE:
        raise BadInput(f"--rate must be a number of requests per second, such as 20 or 0.5, not {rate!r}")
    if isinstance(p95, str) and p95.strip().isdecimal():
        raise BadInput(f"--p95 needs a unit, as in 100ms or 2s, and {shortened(p95)!r} has none")
    return Demand(per_second, parse_duration("--p95", p95, "100ms or 2s"))


def fewest_replicas(demand: Demand, service_s: float, batch: int, is_continuous: bool) -> int | None:
    """Return the fewest replicas that meet the demand when each gets an equal share of it at random."""

    def suffices(count: int) -> bool:
        return (
            Replica(demand.rate / count, service_s, batch, is_continuous).share_within(demand.p95_s)
            >= SHARE_IN_TIME
        )

    least = most = max(1, math.ceil(demand.rate * service_s / (batch * MAX_UTILISATION)))
    while service_s <= demand.p95_s and most < MAX_REPLICAS:
        if suffices(most):
            return bisect.bisect_left(range(most), True, lo=least, key=suffices)
        least, most = most + 1, 2 * most
    return None


def _deployment(
    target: str, times: Mapping[int, Estimate], demand: Demand, price: float | None, is_continuous: bool
) -> Deployment | None:
    """Return the target's deployment with the fewest replicas, and among those with the smallest batch."""

    def best(end: str) -> tuple[int, int] | None:
        counts = {
            x: fewest_replicas(demand, getattr(time, end), x, is_continuous) for x, time in times.items()
        }
        return min(((count, batch) for batch, count in counts.items() if count), default=None)

    if not (chosen := best("seconds")):
        return None
    (replicas, batch), fewest, most = chosen, best("low"), best("high")
    replica = Replica(demand.rate / replicas, times[batch].seconds, batch, is_continuous)
    return Deployment(
        **times[batch].fields(),
        target=target,
        batch=batch,
        replicas=replicas,
        fewest_replicas=fewest[0] if fewest else replicas,
        most_replicas=most[0] if most else None,
        utilisation=replica.utilisation,
        p95_s=replica.quantile(SHARE_IN_TIME, demand.p95_s),
        monthly_cost=replicas * price * HOURS_PER_MONTH if price else None,
    )


def _cost(deployment: Deployment) -> Estimate:
    """Return the monthly cost, with the interval that the fewest and the most replicas give."""
    assert deployment.monthly_cost
    each = deployment.monthly_cost / deployment.replicas
    low, high = each * deployment.fewest_replicas, each * (deployment.most_replicas or math.inf)
    return Estimate(deployment.monthly_cost, low, high, deployment.basis)


def serve(work: Work, demand: Demand, options: PlacementOptions) -> Serving:
    """Size a service on each target. Raise BadInput if none can meet the limit."""
    times, left_out, notes, is_continuous = work
    deployments, left_out = [], {target: why for target, why in left_out.items() if target not in times}
    for target, by_batch in times.items():
        if found := _deployment(target, by_batch, demand, options.price(target), is_continuous):
            deployments.append(found)
        else:
            fastest = format_seconds(min(each.seconds for each in by_batch.values()))
            left_out[target] = (
                f"it takes {fastest} without any queue, and the limit is {format_seconds(demand.p95_s)}"
            )
    if not deployments:
        raise no_target_error("this service", left_out)
    ranking = Ranking(
        (Entry(each.target, _cost(each), each) for each in deployments if each.monthly_cost),
        lambda first, second: (second.score.low / first.score.high, second.score.high / first.score.low),
    )
    unpriced = sorted((each for each in deployments if not each.monthly_cost), key=lambda each: each.replicas)
    batching = (
        "A request joins the running batch when there is room, and is charged the time of a full batch."
        if is_continuous
        else "A free replica takes all that wait, up to its batch size, in the time of a full batch."
    )
    own_notes = [f"Requests arrive at random, and each goes to a random replica. {batching}"]
    if unpriced:
        own_notes.append(
            f"Without a --price, these have no cost: {', '.join(each.target for each in unpriced)}."
        )
    verdict = ranking.verdict() if ranking.entries else NO_VERDICT
    return Serving(
        *demand,
        **verdict,
        deployments=ranking.subjects + unpriced,
        left_out=left_out,
        notes=[*own_notes, *notes],
    )
