"""The simulator is held to the real packages."""

import importlib.util
import json
import re
import sys
from pathlib import Path

import pytest
import real_cuda
from remote import SIMULATOR, TESTS, python_path

from breakeven.measure.process import Worker

# Where `make test` puts the packages on a machine without a GPU, out of the product's sight.
SET_ASIDE = Path(sys.prefix, "cuda-checks")


@pytest.fixture(scope="module")
def real():
    if not SET_ASIDE.is_dir() and not importlib.util.find_spec("cupy"):
        pytest.skip("the real cupy is not installed: `make test` installs it on Linux")
    with Worker({"PYTHONPATH": python_path(TESTS, SET_ASIDE)}) as worker:
        yield worker


def test_every_call_that_the_fakes_receive_fits_the_real_function(real, shell):
    log = shell.folder / "calls"
    shell.add_path(SIMULATOR)
    shell.environment["SIMULATOR_CALL_LOG"] = str(log)
    done = shell.breakeven("run --on cupy:cuda:1 --shape 4x4x4,4x4,4 --dtype float32,bfloat16 --passes 1")
    assert done.returncode == 0, done.stdout
    calls = [json.loads(line) for line in set(log.read_text().splitlines())]
    assert real.call(real_cuda.mismatches, calls) == []

    # Nothing that is faked escapes the check, but for what only the device checks call.
    source = "".join(path.read_text() for path in SIMULATOR.rglob("*.py"))
    unused = set(re.findall(r'@real\("([\w.]+)"\)', source)) - {path for path, _, _ in calls}
    assert unused == {"cupy.cuda.MemoryPool.total_bytes", "cupyx.profiler.benchmark"}
    others = [
        ("cupy.cuda.MemoryPool.total_bytes", 1, []),
        ("cupyx.profiler.benchmark", 1, ["n_repeat", "n_warmup"]),
    ]
    assert real.call(real_cuda.mismatches, others) == []


def test_a_wrong_call_is_caught(real):
    wrong = [
        ("cupy.ndarray.get", 1, ["non_blocking"]),
        ("cupy.cuda.Event", 0, ["enable_timing"]),
        ("cupy.cuda.get_elapsed_time", 1, []),
        ("cupy.add", 4, []),
        ("cupy.cuda.Event.query", None, []),
        ("pynvml.nvmlDeviceGetHandleByPciBusId", 0, []),
    ]
    assert len(real.call(real_cuda.mismatches, wrong)) == len(wrong)


def test_the_throttle_bits_are_nvml_s():
    pynvml = pytest.importorskip("pynvml")
    from breakeven.backends.nvml import THROTTLES

    names = ["SwPowerCap", "HwSlowdown", "SwThermalSlowdown", "HwThermalSlowdown", "HwPowerBrakeSlowdown"]
    assert list(THROTTLES) == [getattr(pynvml, f"nvmlClocksThrottleReason{name}") for name in names]


def test_the_fake_s_device_properties_are_torch_s():
    stubs = Path(importlib.util.find_spec("torch").origin).with_name("_C") / "__init__.pyi"
    declared = stubs.read_text().partition("class _CudaDeviceProperties:")[2].partition("\n\n")[0]
    faked = (
        (SIMULATOR / "simulated_torch.py")
        .read_text()
        .partition("SimpleNamespace(")[2]
        .partition("\n    )")[0]
    )
    assert set() < set(re.findall(r"(\w+)=", faked)) <= set(re.findall(r"(\w+):", declared))


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90", "sm_100"])
def test_the_cuda_code_compiles_without_spills(real, architecture):
    assert real.call(real_cuda.compile_errors, architecture) == []
