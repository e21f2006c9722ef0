"""Run collectives with torch.distributed, which uses NCCL between GPUs and gloo between CPUs."""

import math
from collections.abc import Sequence
from datetime import timedelta

import torch
import torch.distributed as distributed

from breakeven.backends.torch_backend import TorchBackend
from breakeven.core.arrays import Array, HostArray
from breakeven.core.dtypes import FLOAT32, DType
from breakeven.devices.group import Group, RankConfig


class TorchGroup(Group):
    """This group holds one rank per process."""

    library = distributed

    def __init__(self, config: RankConfig, adapter: type[TorchBackend]) -> None:
        super().__init__(config)
        self.adapter = adapter
        self.use(FLOAT32)
        timeout, on_gpu = timedelta(seconds=config.timeout_s), config.targets[0].is_accelerator
        if config.address:
            tcp_store = distributed.TCPStore(*config.address, timeout=timeout)
            store = distributed.PrefixStore(config.store_name, tcp_store)
        else:
            store = distributed.FileStore(config.store_name, config.ranks)
        distributed.init_process_group(
            "nccl" if on_gpu else "gloo",
            store=store,
            rank=config.first,
            world_size=config.ranks,
            timeout=timeout,
            device_id=self.backend.device if on_gpu else None,
        )

    def use(self, dtype: DType) -> None:
        (target,) = self.config.targets
        self.backend = self.adapter(target, dtype)

    def upload(self, hosts: Sequence[HostArray]) -> Array:
        return self.backend.upload(hosts[0])

    def download(self, result: Array) -> dict[int, HostArray]:
        return {self.config.first: self.backend.download(result)}

    def poisoned(self, count: int) -> Array:
        return self.backend.empty((count,)).fill_(math.nan)

    def restored(self, used: Array | None, original: Array) -> Array:
        return original.clone() if used is None else used.copy_(original)

    def wait(self, result: Array) -> None:
        """Wait for the current stream. A collective without `async_op` makes it wait for NCCL's stream."""
        self.backend.wait(result)

    def slowest(self, seconds: float) -> float:
        reading = torch.tensor([seconds], dtype=torch.float64, device=self.backend.device)
        distributed.all_reduce(reading, distributed.ReduceOp.MAX)
        return reading.item()

    def is_out_of_memory(self, error: Exception) -> bool:
        return self.backend.is_out_of_memory(error)
