"""The torch operations against torch's own rules for CUDA tensors, which need no GPU."""

import types

import pytest
import torch
from helpers import awkward_shapes
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils.flop_counter import FlopCounterMode

from breakeven import workloads
from breakeven.backends.torch_backend import TorchCpu, TorchCuda
from breakeven.core.cases import Case
from breakeven.core.dtypes import FLOAT8, FLOAT32, INT8
from breakeven.core.errors import Unsupported
from breakeven.core.targets import Target

ON_DEVICE = [each for each in workloads.installed().values() if each.stays_on_device and each.in_suite]


def run(workload, shape, dtype, device):
    backend = TorchCpu(Target("torch", "cpu"), dtype)
    operation = workload.implementations["torch", "default"](backend, Case(workload.name, shape, dtype))
    shapes = [*workload.inputs(shape), workload.output(shape)]
    *inputs, out = (torch.empty(each, dtype=getattr(torch, dtype.storage), device=device) for each in shapes)
    return operation(*inputs, out)


@pytest.mark.parametrize(
    "workload", [each for each in ON_DEVICE if not each.is_copy], ids=lambda each: each.name
)
def test_shapes_and_dtypes_suit_cuda(workload):
    for dtype in [each for each in workload.dtypes if not each.max_magnitude]:
        shape = awkward_shapes(workload)[-1]
        with FakeTensorMode():
            result = run(workload, shape, dtype, "cuda")
        assert (result.device.type, result.shape) == ("cuda", workload.output(shape))
        assert result.dtype == getattr(torch, dtype.storage)


@pytest.mark.parametrize("dtype", [INT8, FLOAT8], ids=str)
def test_8_bit_gemm_suits_cuda_s_layouts_and_sizes(monkeypatch, dtype):
    def empty(*shape, storage="float32"):
        return torch.empty(shape, dtype=getattr(torch, storage), device="cuda")

    gemm, target = workloads.installed()["gemm"], Target("torch", "cuda")
    backend = types.SimpleNamespace(xp=torch, target=target, device="cuda", upload=lambda host: empty())
    with FakeTensorMode():
        arranged = gemm.implementation(target)(backend, Case("gemm", (33, 48, 80), dtype))
        a, b = empty(33, 48, storage=dtype.storage), empty(80, 48, storage=dtype.storage).t()
        # Only the form without `out` has rules that need no device.
        monkeypatch.setattr(torch, "_scaled_mm", lambda *x, out, real=torch._scaled_mm, **y: real(*x, **y))
        assert arranged.operation(a, b, empty(33, 80)).dtype == torch.float32
    assert arranged.arrange(torch.empty(33, 48), torch.empty(48, 80))[1].stride() == (1, 48)
    with pytest.raises(Unsupported, match="divisible by 16"):
        gemm.implementation(target)(backend, Case("gemm", (33, 40, 80), dtype))


def test_torch_counts_the_same_flops():
    gemm = workloads.installed()["gemm"]
    with FlopCounterMode(display=False) as counter:
        run(gemm, (7, 129, 33), FLOAT32, "cpu")
    assert counter.get_total_flops() == gemm.flops((7, 129, 33))


def test_a_build_without_cuda_says_so(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(Unsupported, match="built without CUDA"):
        TorchCuda.devices()
