"""Sentence embeddings, for texts of 128 tokens."""

import torch
from transformers import AutoModel

import breakeven as be

encoder = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
tokens = torch.randint(encoder.config.vocab_size, (32, 128), generator=torch.Generator().manual_seed(0))

be.model(encoder, {batch: {"input_ids": tokens[:batch]} for batch in (1, 8, 32)}, name="minilm")
