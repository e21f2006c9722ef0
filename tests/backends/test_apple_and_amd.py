"""What is particular to MLX, MPS and ROCm. The contract suite holds the first two to everything else."""

import contextlib
import io

import numpy as np
import pytest
import torch
from helpers import case, choices, device, job, measure, measure_peak_memory
from remote import MLX_SET_ASIDE, SIMULATOR, Remote

import breakeven as be
from breakeven import workloads
from breakeven.backends import registry
from breakeven.core.dtypes import FLOAT32
from breakeven.core.errors import NotInstalled, Unsupported
from breakeven.devices import installed_backends
from breakeven.measure.options import parse_options
from breakeven.measure.planning import plan
from breakeven.measure.worker.state import UNIFIED_MEMORY


@pytest.fixture(scope="module")
def metal():
    if not MLX_SET_ASIDE.is_dir():
        pytest.skip("MLX's CPU build is not set aside: `make test` does that on Linux")
    with contextlib.closing(Remote(device("mlx:metal"), simulated=True)) as there:
        yield there


def launch(target, name):
    backend = registry.adapter(target)(target, FLOAT32)
    x = backend.wait(backend.upload(np.ones(2**16, np.float32)))
    return backend, x, workloads.find(name).implementation(target)(backend, case(name, 2**16))(x, None)


def is_launched_and_waited_for(target):
    backend, x, result = launch(target, "elementwise.gelu")

    def is_pending(array):
        backend.xp.export_to_dot(graph := io.StringIO(), array)
        return "shape=rectangle" in graph.getvalue()  # an operation that has not been started

    return is_pending(x + x), is_pending(result), is_pending(backend.wait(x + x))


def test_mlx_computes_every_launch_although_it_is_lazy(metal):
    assert metal(is_launched_and_waited_for) == (True, False, False)


def copy_shares_memory(target):
    _, x, result = launch(target, "elementwise.copy")
    return np.shares_memory(np.asarray(x), np.asarray(result))


def test_mlx_s_copy_moves_the_data(metal):
    assert not metal(copy_shares_memory)


def device_and_notes(target):
    import simulated_mlx

    rows = [("elementwise.add", "resident"), ("elementwise.add", "request"), ("transfer.h2d", "resident")]
    notes = [UNIFIED_MEMORY in measure(job(case(name, 7), str(target), scope)).notes for name, scope in rows]
    return simulated_mlx.requested_devices[-1] == simulated_mlx.mx.gpu, notes


def test_metal_rows_run_on_the_gpu_and_say_what_their_copies_are(metal):
    assert metal(device_and_notes) == (True, [False, True, True])


@pytest.mark.parametrize("target", ["torch:mps:0", "mlx:metal:0"])
def test_the_suite_plans_no_row_that_an_apple_gpu_cannot_have(target):
    jobs = plan(parse_options(on=target), choices(target))
    assert jobs and not [x for x in jobs if x.skip_reason or x.scope == "kernel" or "pinned" in str(x)]


def test_mps_never_runs_an_operator_on_the_cpu_in_the_gpu_s_name():
    assert installed_backends()["torch:mps"].spec.environment["PYTORCH_ENABLE_MPS_FALLBACK"] == "0"


def test_torch_s_rocm_build_is_measured_and_cupy_s_is_refused_with_the_cause(shell):
    shell.add_path(SIMULATOR)
    shell.environment["SIMULATED_GPU"] = "rocm"
    line = (
        "run gemm --shape 64x64x64 --dtype fp32,tf32,fp8 --on torch:cuda,cupy --fallback cpu --scope kernel"
    )
    done = shell.breakeven(f"{line} --passes 1 --out a.csv")
    rows = be.load(shell.folder / "a.csv").query("status == 'ok'")
    assert set(zip(rows.target, rows.dtype, strict=True)) == {
        ("torch:cuda:0", "float32"),
        ("torch:cuda:1", "float32"),
        ("torch:cuda:1", "float8_e4m3"),
    }
    assert rows.versions.str.contains("rocm=7").all() and not rows.note.any()
    assert "cupy was built for ROCm" in done.stderr and "pip install" not in done.stderr


def memory_readings(target):
    backend = registry.adapter(target)(target, FLOAT32)
    refusal = RuntimeError("[metal::malloc] Attempting to allocate 9000000000000 bytes")
    peak = measure_peak_memory(job(case("elementwise.add", 2**16), str(target)))
    return peak // 2**18, backend.is_out_of_memory(refusal), backend.is_out_of_memory(ValueError("a shape"))


def test_mlx_reads_a_call_s_memory_and_knows_when_it_runs_out(metal):
    assert metal(memory_readings) == (1, True, False)


@pytest.mark.parametrize(("is_built", "error"), [(False, NotInstalled), (True, Unsupported)])
def test_mps_tells_a_build_without_it_from_a_mac_that_cannot_use_it(monkeypatch, is_built, error):
    monkeypatch.setattr(torch.backends.mps, "is_built", lambda: is_built)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(Unsupported) as raised:
        installed_backends()["torch:mps"].devices()
    assert raised.type is error
