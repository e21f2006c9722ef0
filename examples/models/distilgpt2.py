"""Text generation: reading a prompt of 128 tokens, and then one further token."""

import torch
from transformers import AutoModelForCausalLM, DynamicCache

import breakeven as be

BATCHES, PROMPT = (1, 8, 32), 128


class Decode(torch.nn.Module):
    """Takes the cache as plain tensors. A cache object would grow with every timed call."""

    def __init__(self, language_model):
        super().__init__()
        self.language_model = language_model

    def forward(self, token, past):
        cache = DynamicCache()
        for number, (keys, values) in enumerate(past):
            # The layer takes them as they are; `update` would first copy them.
            cache.update(keys[:, :, :0], values[:, :, :0], number)
            cache.layers[number].keys, cache.layers[number].values = keys, values
        return self.language_model(token, cache=cache).logits


gpt = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
tokens = torch.randint(gpt.config.vocab_size, (32, PROMPT + 1), generator=torch.Generator().manual_seed(0))
with torch.no_grad():
    layers = gpt(tokens[:, :PROMPT], logits_to_keep=1).cache.layers


def step(batch):
    past = [(layer.keys[:batch].clone(), layer.values[:batch].clone()) for layer in layers]
    return tokens[:batch, PROMPT:], past


prompts = {batch: {"input_ids": tokens[:batch, :PROMPT], "logits_to_keep": 1} for batch in BATCHES}
be.model(gpt, prompts, name="distilgpt2-prefill")
be.model(Decode(gpt), {batch: step(batch) for batch in BATCHES}, resident="past", name="distilgpt2-decode")
