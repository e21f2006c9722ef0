"""Run jax's collectives across the devices of one host, from one process."""

from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from breakeven.backends.jax_backend import JaxBackend, compiled
from breakeven.core.arrays import Array, HostArray, Operation
from breakeven.core.dtypes import FLOAT64, DType
from breakeven.devices.group import Group, RankConfig


class JaxGroup(Group):
    """This group holds every rank in one process. An array has one shard on each rank's device."""

    library, axis = jax.lax, "rank"

    def __init__(self, config: RankConfig) -> None:
        super().__init__(config)
        first = config.targets[0]
        if not first.is_accelerator:
            jax.config.update("jax_num_cpu_devices", config.ranks)
        present = jax.local_devices(backend=first.kind)
        self.devices = [present[x.index if x.is_accelerator else at] for at, x in enumerate(config.targets)]
        self.sharding = NamedSharding(Mesh(np.array(self.devices), (self.axis,)), PartitionSpec(self.axis))

    def use(self, dtype: DType) -> None:
        jax.config.update("jax_enable_x64", dtype == FLOAT64)

    def on_each(self, function: Callable[[Array], Array]) -> Operation:
        """Return an operation that runs the function on every device, on that device's shard."""
        mesh, split = self.sharding.mesh, self.sharding.spec
        sharded = jax.shard_map(function, mesh=mesh, in_specs=split, out_specs=split, check_vma=False)
        return compiled(sharded, inputs=1)

    def upload(self, hosts: Sequence[HostArray]) -> Array:
        return jax.device_put(np.concatenate(hosts), self.sharding)

    def download(self, result: Array) -> dict[int, HostArray]:
        return {self.devices.index(x.device): np.asarray(x.data) for x in result.addressable_shards}

    def poisoned(self, count: int) -> None:
        return None  # a result is always a new array

    def restored(self, used: Array | None, original: Array) -> Array:
        return original

    def wait(self, result: Array) -> None:
        jax.block_until_ready(result)

    def slowest(self, seconds: float) -> float:
        return seconds  # `wait` has already waited for every device

    def is_out_of_memory(self, error: Exception) -> bool:
        return JaxBackend.is_out_of_memory(error)
