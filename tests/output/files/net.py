import torch

import breakeven as be

net = torch.nn.Sequential(torch.nn.Linear(256, 1024), torch.nn.GELU(), torch.nn.Linear(1024, 10))
model = be.model(net, {batch: torch.randn(batch, 256) for batch in (1, 4096)}, name="net")
