"""Trace a language model's generation from its Hugging Face config alone, without weights."""

import copy
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from breakeven.core.dtypes import FLOAT16, FLOAT32, DType, parse_dtype
from breakeven.core.errors import BadInput, one_line, unknown
from breakeven.core.files import read_settings, user_path
from breakeven.tracing.trace import EAGER, ENGINES, ForwardPass, Generation, Trace

HUB_PREFIX = "hf:"
MAX_LAYERS = 1000
ATTENTION_KEYS = ("attn_implementation", "_attn_implementation")
SHALLOW = 2  # tracing this many layers, and then one more, shows what each further layer adds


def is_config(text: str) -> bool:
    """Return whether the text names a language model: a JSON file, or hf:NAME."""
    return text.lower().endswith(".json") or text.lower().startswith(HUB_PREFIX)


def parse_engine(given: object) -> str:
    if (engine := str(given).strip().lower()) not in ENGINES:
        raise unknown("engine", str(given), ENGINES)
    return engine


def _read_settings(source: str, transformers: Any) -> dict[str, Any]:
    """Return the settings of a config. For a name on the Hugging Face Hub, only that file is downloaded."""
    if source.lower().startswith(HUB_PREFIX):
        try:
            path = Path(transformers.utils.cached_file(source[len(HUB_PREFIX) :], "config.json"))
        except Exception as error:
            raise BadInput(f"cannot get the config of {source}: {one_line(error)}") from None
    else:
        path = user_path(source)
    text = read_settings(path)
    try:
        settings = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{source} is not valid JSON: {one_line(error)}") from None
    if not (isinstance(settings, dict) and isinstance(kind := settings.get("model_type"), str)):
        raise BadInput(f"{source} has no model_type, so it is no config.json of a Hugging Face model")
    if settings.get("quantization_config"):
        raise BadInput(
            f"{source} is of a quantized model, which is not estimated: give its base model's config"
        )
    if kind not in transformers.CONFIG_MAPPING:
        version = f"transformers {transformers.__version__}"
        raise BadInput(f"the architecture {kind!r} cannot be traced, as {version} does not know it")
    return settings


def _stored_dtype(settings: dict[str, Any], engine: str) -> DType:
    """Return the dtype of the model's weights. An engine serves float32 weights in float16."""
    stored = parse_dtype(str(settings.get("dtype") or settings.get("torch_dtype") or FLOAT32))
    return FLOAT16 if engine != EAGER and stored == FLOAT32 else stored


def _config(settings: dict[str, Any], length: int, transformers: Any) -> Any:
    """Return the model's config. Raise BadInput if it does not generate text, or not `length` tokens."""
    config = transformers.AutoConfig.for_model(
        **{x: settings[x] for x in settings if x not in ATTENTION_KEYS}
    )
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise BadInput(f"the architecture {config.model_type!r} cannot be traced: it does not generate text")
    text = config.get_text_config()
    if not hasattr(text, "num_attention_heads"):
        raise BadInput(f"the architecture {config.model_type!r} cannot be traced: it has no attention")
    has_table = not getattr(text, "rope_parameters", None)  # rotary positions have none to run out of
    if has_table and length > (limit := getattr(text, "max_position_embeddings", None) or length):
        raise BadInput(
            f"the prompt and the new tokens are {length} tokens, and the model takes at most {limit}"
        )
    if not 0 < getattr(text, "num_hidden_layers", 1) <= MAX_LAYERS:
        raise BadInput(f"the model must have from 1 to {MAX_LAYERS} layers")
    return config


def _modules(config: Any, attention: str | None, transformers: Any) -> list[Any]:
    """Return the model on the meta device, or if its layers are all alike, two shallow versions of it."""
    import torch

    def build(depth: int | None = None) -> Any:
        changed = copy.deepcopy(config)
        if depth:
            changed.num_hidden_layers = depth
            if vars(changed).get("layer_types"):
                changed.layer_types = changed.layer_types[:depth]
        with torch.device("meta"):
            return transformers.AutoModelForCausalLM.from_config(changed, attn_implementation=attention)

    whole, depth = build(), getattr(config, "num_hidden_layers", 0)
    stacks = [x for x in whole.modules() if isinstance(x, torch.nn.ModuleList) and len(x) == depth]
    is_uniform = len(stacks) == 1 and len(set(map(repr, stacks[0]))) == 1
    if is_uniform and depth > 2 * SHALLOW and len(set(getattr(config, "layer_types", None) or [""])) == 1:
        return [build(SHALLOW), build(SHALLOW + 1)]
    return [whole]


def _deepened(shallow: ForwardPass, deeper: ForwardPass, more: int) -> ForwardPass:
    """Return the call of a model with `more` layers than `shallow`'s, where `deeper`'s has one more."""

    def grown(few: int, many: int) -> int:
        return few + more * (many - few)

    numbers = {
        x: grown(getattr(shallow, x), getattr(deeper, x))
        for x in ("views", "weights", "peak_bytes", "held_bytes")
    }
    return shallow._replace(
        calls={call: grown(shallow.calls.get(call, 0), count) for call, count in deeper.calls.items()},
        dispatches={
            kind: grown(shallow.dispatches[kind], count) for kind, count in deeper.dispatches.items()
        },
        **numbers,  # type: ignore[arg-type]
    )


def _generate(
    module: Any, batch: int, generation: Generation, dtype: DType, cache_type: type
) -> list[ForwardPass]:
    """Trace the call that reads the prompt, and the first and the last call that make one further token."""
    import torch

    from breakeven.torch_models.calls import weight_tensors
    from breakeven.tracing.operations import OperationRecorder
    from breakeven.tracing.tracer import fake_copy

    module, fake_mode, _ = fake_copy(module, dtype)
    is_engine = generation.engine != EAGER
    window = getattr(module.config.get_text_config(), "sliding_window", None) if is_engine else None
    recorder = OperationRecorder(fake_mode, weight_tensors(module), dtype.itemsize, is_engine, window)
    cache: dict[str, Any] = {}  # under the name that this version of transformers has for it

    def call(count: int) -> ForwardPass:
        tokens = torch.ones(1, count, dtype=torch.long).expand(batch, count)
        with torch.no_grad(), recorder:
            result = module(tokens, use_cache=True, logits_to_keep=1, **cache)
            chosen = result.logits[:, -1].argmax(-1)
        cache.update({name: each for name, each in result.items() if isinstance(each, cache_type)})
        if not cache:
            raise BadInput(
                f"the architecture {module.config.model_type!r} cannot be traced: it keeps no key-value cache"
            )
        return recorder.finish(batch, [tokens], [chosen])

    passes, later_tokens = [call(generation.prompt)], generation.new_tokens - 1
    if later_tokens:
        passes.append(call(1))
    if later_tokens > 2:
        call(later_tokens - 2)  # this only fills the cache
        passes.append(call(1))
    return passes


def trace(
    source: str, batches: Sequence[int], prompt: int, new_tokens: int, engine: str, dtype: DType | None
) -> Trace:
    """Trace the generation of `new_tokens` tokens after a prompt, at each batch size.

    Without a dtype, the config's own is used. Raise BadInput, with the cause, if it cannot be traced.
    """
    try:
        import torch  # noqa: F401
        import transformers
    except ImportError as error:
        raise BadInput(
            f'a config needs {error.name}: install it with pip install "breakeven[transformers]"'
        ) from None
    from breakeven.tracing.tracer import tracing

    settings, generation = _read_settings(source, transformers), Generation(prompt, new_tokens, engine, {})
    dtype, forwards = dtype or _stored_dtype(settings, engine), []
    with tracing(f"the architecture {settings['model_type']!r}", ""):
        config = _config(settings, prompt + new_tokens, transformers)
        # Every fused kind of attention is traced as torch's own, which transformers chooses where it can.
        is_unfused = engine == EAGER and EAGER in map(settings.get, ATTENTION_KEYS)
        modules = _modules(config, EAGER if is_unfused else None, transformers)
        for batch in batches:
            passes, *deeper = (_generate(x, batch, generation, dtype, transformers.Cache) for x in modules)
            if deeper:
                more = config.num_hidden_layers - SHALLOW
                passes = [_deepened(*pair, more) for pair in zip(passes, deeper[0], strict=True)]
            if engine != EAGER and not passes[0].attention_layers:
                raise BadInput(
                    f"the architecture {config.model_type!r} cannot be traced for {engine}, as its attention "
                    "is not the fused kind that the engine's constants are for. Try --engine eager"
                )
            forwards.append(passes[0])
            generation.steps[batch] = passes[1:]
    return Trace(source, dtype.name, forwards, generation=generation)
