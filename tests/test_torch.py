"""The torch operations against torch's own rules for CUDA tensors, which need no GPU."""

import pytest
import torch
from helpers import awkward_shapes
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils.flop_counter import FlopCounterMode

from breakeven import workloads
from breakeven.backends.torch_backend import TorchCpu, TorchCuda
from breakeven.cases import Case
from breakeven.dtypes import FLOAT32
from breakeven.errors import Unsupported
from breakeven.targets import Target

ON_DEVICE = [each for each in workloads.installed().values() if each.source == each.destination]


def run(workload, shape, dtype, device):
    backend = TorchCpu(Target("torch", "cpu"), dtype)
    operation = workload.implementations["torch", "default"](backend, Case(workload.name, shape, dtype))
    shapes = [*workload.inputs(shape), workload.output(shape)]
    return operation(*(torch.empty(each, dtype=backend.torch_dtype, device=device) for each in shapes))


@pytest.mark.parametrize(
    "workload", [each for each in ON_DEVICE if not each.is_copy], ids=lambda each: each.name
)
def test_shapes_and_dtypes_suit_cuda(workload):
    for dtype in workload.dtypes:
        shape = awkward_shapes(workload)[-1]
        with FakeTensorMode():
            result = run(workload, shape, dtype, "cuda")
        assert (result.device.type, result.shape) == ("cuda", workload.output(shape))
        assert result.dtype == getattr(torch, dtype.storage)


def test_torch_counts_the_same_flops():
    gemm = workloads.installed()["gemm"]
    with FlopCounterMode(display=False) as counter:
        run(gemm, (7, 129, 33), FLOAT32, "cpu")
    assert counter.get_total_flops() == gemm.flops((7, 129, 33))


def test_a_build_without_cuda_says_so(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(Unsupported, match="built without CUDA"):
        TorchCuda.devices()
