"""Trace the models whose times were published. Traces are kept on disk until the tracer changes."""

import functools
import hashlib
import json
import pickle
import sys
import tempfile
from pathlib import Path

import published

import breakeven as be
from breakeven import subjects, user
from breakeven.core.dtypes import parse_dtype
from breakeven.tracing import language_model

ENGINES = {"eager": "eager", "vLLM": "vllm", "TensorRT-LLM": "tensorrt-llm"}
# These columns decide a row's trace.
TRACE_COLUMNS = [
    "model",
    "model_class",
    "batch",
    "sequence",
    "new_tokens",
    "image_size",
    "dtype",
    "mode",
    "attention",
    "config",
]


def rows():
    """Return the published times that the product can estimate: those of eager code and the engines."""
    times = published.model_times()
    is_known = times.engine.isin(list(ENGINES)) & times["mode"].isin(["forward", "train", "generate"])
    # There, convolutions ran in tf32 within a float32 model, which only matters once the host keeps up.
    is_mixed = times.note.str.contains("tf32") & (times.batch > 1)
    return times[is_known & ~is_mixed & ~times.note.str.contains("cannot have run at once")]


def _module(row):
    import timm
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    with torch.device("meta"):
        if row.library == "timm":
            sized = {"img_size": int(row.image_size)} if "224" in row.model or "384" in row.model else {}
            return timm.create_model(row.model, **sized)
        config = transformers.AutoConfig.for_model(**json.loads(row.config))
        attention = "eager" if row.attention == "eager" else None
        return getattr(transformers, row.model_class).from_config(config, attn_implementation=attention)


def _trace(row):
    import torch

    dtype = parse_dtype(row.dtype.removeprefix("autocast-"))
    if row.mode == "generate":
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "config.json")
            path.write_text(json.dumps(json.loads(row.config) | {"attn_implementation": row.attention}))
            sizes = [row.batch], int(row.sequence), int(row.new_tokens)
            return language_model.trace(str(path), *sizes, ENGINES[row.engine], dtype)
    module = _module(row)
    if row.image_size > 0:
        is_last = row.library == "timm" and json.loads(row.config)["channels_last"]
        layout = {"memory_format": torch.channels_last if is_last else torch.contiguous_format}
        module, example = module.to(**layout), torch.empty(row.batch, 3, *[int(row.image_size)] * 2, **layout)
    else:
        example = torch.ones(row.batch, int(row.sequence), dtype=torch.long)
    return subjects.trace(
        be.model(module, {row.batch: example}, train=row.mode == "train"), [row.batch], dtype
    )


@functools.cache
def _folder():
    sources = b"".join(path.read_bytes() for path in sorted(Path(user.__file__).parent.glob("*.py")))
    folder = Path(sys.prefix, "traces", hashlib.sha256(sources).hexdigest()[:12])
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def trace(row):
    """Return the trace of one published row. The two serving engines share theirs."""
    key = repr([getattr(row, each) for each in TRACE_COLUMNS] + [row.engine == "eager"])
    path = _folder() / hashlib.sha256(key.encode()).hexdigest()[:16]
    if not path.exists():
        path.write_bytes(pickle.dumps(_trace(row)))
    found = pickle.loads(path.read_bytes())
    generation = found.generation and found.generation._replace(engine=ENGINES[row.engine])
    return found._replace(generation=generation)
