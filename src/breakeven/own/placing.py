"""From the user's workloads to what placement takes: a model's trace, or a function's name."""

from collections.abc import Sequence

from breakeven.cases import parse_count
from breakeven.errors import BadInput
from breakeven.own.definition import Definition
from breakeven.own.model import Model
from breakeven.placement.question import Terms
from breakeven.placement.traced import Trace


def traced(model: Model, terms: Terms, batch: str | None = None) -> Trace:
    terms.allow_only(f"a trace: run {model}, and then place it by name", "among")
    if batch is not None and parse_count("a batch size", batch) not in model.examples:
        known = ", ".join(map(str, model.examples))
        raise BadInput(f"{model} has inputs for batches of {known}, not {batch}")
    from breakeven.own import tracer

    return tracer.trace(model, model.examples if batch is None else [int(batch)])


def subject(definitions: Sequence[Definition], terms: Terms, batch: str | None) -> Trace | str:
    first, *others = definitions
    if others:
        raise BadInput(f"name one of {', '.join(each.argument for each in definitions)}")
    return traced(first, terms, batch) if isinstance(first, Model) else first.name
