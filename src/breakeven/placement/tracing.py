"""This module turns a user's workload into what placement takes: a model's trace or a function's name."""

from collections.abc import Sequence

from breakeven.core.cases import parse_count
from breakeven.core.dtypes import parse_dtype
from breakeven.core.errors import BadInput
from breakeven.placement.question import PlacementOptions
from breakeven.user.model import Model
from breakeven.user.trace import Trace
from breakeven.user.workload import UserWorkload


def traced(model: Model, options: PlacementOptions, dtype: str | None, batch: str | None = None) -> Trace:
    """Trace the model at the given batch size, or else at every batch size that it has inputs for."""
    if (precision := parse_dtype(dtype or "float32")).max_magnitude:
        raise BadInput(f"a model is not placed in {precision}: that would need scales which it does not have")
    options.allow_only(f"a trace: run {model}, and then place it by name", "among")
    if batch is not None and parse_count("a batch size", batch) not in model.examples:
        known = ", ".join(map(str, model.examples))
        raise BadInput(f"{model} has inputs for batches of {known}, not {batch}")
    from breakeven.user import tracer

    return tracer.trace(model, model.examples if batch is None else [int(batch)], precision)


def subject(
    definitions: Sequence[UserWorkload], options: PlacementOptions, dtype: str | None, batch: str | None
) -> Trace | str:
    """Return the trace of a model or the name of a function. Raise BadInput if several are defined."""
    first, *others = definitions
    if others:
        raise BadInput(f"name one of {', '.join(each.argument for each in definitions)}")
    return traced(first, options, dtype, batch) if isinstance(first, Model) else first.name
