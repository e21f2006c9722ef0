"""Turn a user's workload or a config into what placement takes: a trace or a function's name."""

from collections.abc import Iterable, Sequence
from typing import Any

from breakeven.core.cases import comma_items, parse_count
from breakeven.core.dtypes import FLOAT32, DType, parse_dtype
from breakeven.core.errors import BadInput
from breakeven.placement.question import PlacementOptions
from breakeven.tracing import language_model
from breakeven.tracing.trace import EAGER, Trace
from breakeven.user.model import Model
from breakeven.user.workload import UserWorkload

TRACE_OPTIONS = ("among", "prices", "rank_by", "max_latency")
DEFAULT_PROMPT, DEFAULT_NEW_TOKENS = 512, 128
DEFAULT_BATCHES, SERVICE_BATCHES = (1, 16), (1, 4, 16, 64)
MAX_TOKENS, MAX_BATCH, MAX_BATCHES = 2**22, 2**16, 16


def _precision(dtype: str) -> DType:
    if (precision := parse_dtype(dtype)).max_magnitude:
        raise BadInput(f"a model is not placed in {precision}: that would need scales which it does not have")
    return precision


def _check_options(options: PlacementOptions, situation: str) -> None:
    options.allow_only(situation, *TRACE_OPTIONS)
    if options.rank_by == "energy":
        raise BadInput(f"--rank-by energy does not go with {situation}")


def _batch_sizes(given: object) -> list[int]:
    return sorted({parse_count("a batch size", each) for each in comma_items(given)})


def traced(model: Model, options: PlacementOptions, dtype: str | None, batches: object = None) -> Trace:
    """Trace the model at the given batch sizes, or else at every batch size that it has inputs for."""
    precision, wanted = _precision(dtype or "float32"), _batch_sizes(batches)
    _check_options(options, f"a trace: run {model}, and then place it by name")
    if lacking := [each for each in wanted if each not in model.examples]:
        raise BadInput(
            f"{model} has inputs for batches of {', '.join(map(str, model.examples))}, not {lacking[0]}"
        )
    return trace(model, wanted or model.examples, precision)


def trace(model: Model, batches: Iterable[int], dtype: DType = FLOAT32) -> Trace:
    from breakeven.tracing import tracer

    with tracer.tracing(model.name, model.file):
        examples = {batch: model.example((batch,)) for batch in batches}
        resident = {batch: model.resident((batch,)) for batch in examples}
    module, training = model.module.contents, (model.is_trained, model.optimizer)
    return tracer.trace(tracer.Model(model.name, model.file, module, examples, resident, *training), dtype)


def of_config(
    source: str, options: PlacementOptions, dtype: str | None, batches: object, **generation: Any
) -> Trace:
    """Trace a language model from its config. The keywords are `prompt`, `new_tokens` and `engine`."""
    given = {name: value for name, value in generation.items() if value is not None}
    _check_options(options, "a language model's config")
    sizes = _batch_sizes(batches) or DEFAULT_BATCHES
    prompt = parse_count("--prompt", given.get("prompt", DEFAULT_PROMPT))
    new_tokens = parse_count("--new-tokens", given.get("new_tokens", DEFAULT_NEW_TOKENS))
    if prompt + new_tokens > MAX_TOKENS or sizes[-1] > MAX_BATCH or len(sizes) > MAX_BATCHES:
        raise BadInput(
            f"the limits are {MAX_TOKENS} tokens, a batch of {MAX_BATCH}, and {MAX_BATCHES} batch sizes"
        )
    engine = language_model.parse_engine(given.get("engine", EAGER))
    return language_model.trace(
        source, sizes, prompt, new_tokens, engine, _precision(dtype) if dtype else None
    )


def subject(
    definitions: Sequence[UserWorkload], options: PlacementOptions, dtype: str | None, batches: object
) -> Trace | str:
    """Return the trace of a model or the name of a function. Raise BadInput if several are defined."""
    first, *others = definitions
    if others:
        raise BadInput(f"name one of {', '.join(each.argument for each in definitions)}")
    return traced(first, options, dtype, batches) if isinstance(first, Model) else first.name
