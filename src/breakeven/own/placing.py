"""From the user's workloads to what placement takes: a model's trace, or a function's name."""

from collections.abc import Sequence

from breakeven.cases import parse_count
from breakeven.dtypes import parse_dtype
from breakeven.errors import BadInput
from breakeven.own.definition import Definition
from breakeven.own.model import Model
from breakeven.placement.question import Terms
from breakeven.placement.traced import Trace


def traced(model: Model, terms: Terms, dtype: str | None, batch: str | None = None) -> Trace:
    if (precision := parse_dtype(dtype or "float32")).largest:
        raise BadInput(f"a model is not placed in {precision}: that would need scales which it does not have")
    terms.allow_only(f"a trace: run {model}, and then place it by name", "among")
    if batch is not None and parse_count("a batch size", batch) not in model.examples:
        known = ", ".join(map(str, model.examples))
        raise BadInput(f"{model} has inputs for batches of {known}, not {batch}")
    from breakeven.own import tracer

    return tracer.trace(model, model.examples if batch is None else [int(batch)], precision)


def subject(
    definitions: Sequence[Definition], terms: Terms, dtype: str | None, batch: str | None
) -> Trace | str:
    first, *others = definitions
    if others:
        raise BadInput(f"name one of {', '.join(each.argument for each in definitions)}")
    return traced(first, terms, dtype, batch) if isinstance(first, Model) else first.name
