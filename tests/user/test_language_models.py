"""A language model, placed from its config alone."""

import json

import pytest

import breakeven as be
from breakeven.tracing import language_model

pytest.importorskip("transformers")

LLAMA = {"model_type": "llama", "num_hidden_layers": 32, "hidden_size": 4096, "vocab_size": 128256}
LLAMA |= {"num_attention_heads": 32, "num_key_value_heads": 8, "intermediate_size": 14336, "dtype": "float16"}
WEIGHT_BYTES, CACHE_BYTES_PER_TOKEN = 2 * 8_030_261_248, 2 * 32 * 8 * 128 * 2
SMALL = LLAMA | {"num_hidden_layers": 5, "hidden_size": 256, "intermediate_size": 512, "vocab_size": 1000}


@pytest.fixture
def config(tmp_path):
    def config(settings):
        (path := tmp_path / "config.json").write_text(json.dumps(settings))
        return path

    return config


def test_a_config_gives_token_times_and_memory(command, config):
    question = ["place", config(LLAMA), "--hardware", "t4,l4,h100-sxm", "--shape", "1,64", "--engine", "vllm"]
    one, many = json.loads(command(*question, "--prompt", 1000, "--new-tokens", 100, "--json").stdout)[
        "batches"
    ]
    on_l4 = one["details"]["torch:l4"]
    assert 1 < on_l4["per_token_s"] / (WEIGHT_BYTES / 300e9) < 1.6  # a token reads every weight once
    assert one["candidates"]["torch:l4"] == pytest.approx(on_l4["first_token_s"] + 99 * on_l4["per_token_s"])
    assert on_l4["tokens_per_s"] == pytest.approx(100 / one["candidates"]["torch:l4"])
    cache_bytes = 64 * 1100 * CACHE_BYTES_PER_TOKEN
    assert 1 < many["details"]["torch:h100-sxm"]["memory_bytes"] / (WEIGHT_BYTES + cache_bytes) < 1.1
    assert list(one["left_out"]) == ["torch:t4"] and list(many["candidates"]) == ["torch:h100-sxm"]


def test_an_engine_is_faster_than_eager_code_and_a_long_context_slower(config):
    def per_token_s(**given):
        (batch,) = be.Machine(hardware="h100-sxm").place(config(LLAMA), shape=16, **given).batches
        return batch.details["torch:h100-sxm"]["per_token_s"]

    served = per_token_s(engine="tensorrt-llm")
    assert per_token_s() > 1.5 * served and per_token_s(engine="tensorrt-llm", prompt=8000) > 1.3 * served


@pytest.mark.parametrize("engine", ["eager", "vllm"])
def test_two_shallow_traces_give_that_of_the_whole_model(config, monkeypatch, engine):
    def passes():
        found = language_model.trace(str(config(SMALL)), [2], 40, 9, engine, None)
        return [*found.forwards, *found.generation.steps[2]]

    grown = passes()
    monkeypatch.setattr(language_model, "SHALLOW", 100)
    for ours, whole in zip(grown, passes(), strict=True):
        assert ours._replace(peak_bytes=0) == whole._replace(peak_bytes=0)
        assert ours.peak_bytes == pytest.approx(whole.peak_bytes, rel=0.01)


def test_a_service_is_sized_from_a_config(command, config):
    question = ["place", config(SMALL), "--hardware", "l4", "--engine", "vllm", "--shape", "1,8"]
    done = command(*question, "--rate", 500, "--p95", "2s", "--price", "l4=0.8")
    assert "The cheapest is torch:l4" in done.stdout and "with a batch size of 8" in done.stdout


@pytest.mark.parametrize(
    ("settings", "given", "message"),
    [
        ({"model_type": "homemade"}, {}, "architecture 'homemade' cannot be traced"),
        ({"model_type": "vit"}, {}, "architecture 'vit' cannot be traced: it does not generate text"),
        ({"model_type": "bloom"}, {"engine": "vllm"}, "'bloom' cannot be traced for vllm"),
        ({"hidden_size": 8}, {}, "has no model_type"),
        (SMALL | {"quantization_config": {"bits": 4}}, {}, "quantized"),
        ({"model_type": "gpt2"}, {"prompt": 2000}, "takes at most 1024"),
        (SMALL, {"engine": "vlm"}, "unknown engine 'vlm'.*vllm"),
        (SMALL, {"new_tokens": 0}, "--new-tokens"),
    ],
)
def test_bad_input_names_its_cause(config, settings, given, message):
    with pytest.raises(ValueError, match=message):
        be.Machine(hardware="l4").place(config(settings), shape=1, **given)


def test_a_sliding_window_shortens_an_engine_s_long_prompt(config):
    def first_token_s(window):
        settings = LLAMA | {"model_type": "mistral", "sliding_window": window}
        placed = be.Machine(hardware="a100-sxm").place(config(settings), shape=1, prompt=30000, engine="vllm")
        return placed.batches[0].details["torch:a100-sxm"]["first_token_s"]

    assert first_token_s(4096) < 0.8 * first_token_s(None)
