"""An accelerator that goes unused is warned of, with the real cause."""

import os
import warnings

import pytest
from helpers import device

import breakeven as be
from breakeven.backends import registry
from breakeven.core import host
from breakeven.devices import hardware, installed_backends, installed_specs
from breakeven.measure import discovery
from breakeven.measure.discovery import Inventory, Missing, UnusedAccelerator

NVIDIA = {"sys/bus/pci/devices/a/vendor": "0x10de", "sys/bus/pci/devices/a/class": "0x030200"}
TPU = {"sys/bus/pci/devices/a/vendor": "0x1ae0", "sys/bus/pci/devices/a/device": "0x0063"}
NETWORK_CARD = {"sys/bus/pci/devices/a/vendor": "0x1ae0", "sys/bus/pci/devices/a/device": "0x0042"}


def missing(name, reason="it is absent", is_installed=False):
    return Missing(installed_backends()[name].spec, reason, is_installed)


@pytest.mark.parametrize(
    ("files", "found", "absent", "expected"),
    [
        ({}, [], "cupy:cuda", None),
        (NVIDIA, [], "cupy:cuda", "has an NVIDIA GPU"),
        (NVIDIA, ["torch:cuda:0"], "cupy:cuda", None),
        ({"usr/lib/wsl/lib/libcuda.so.1": ""}, [], "torch:cuda", "has an NVIDIA GPU"),
        ({"dev/kfd": ""}, [], "torch:cuda", "has an AMD GPU"),
        ({"dev/kfd": ""}, [], "cupy:cuda", None),
        (TPU, [], "jax:tpu", "has a TPU"),
        (NETWORK_CARD, [], "jax:tpu", None),
    ],
)
def test_hardware_that_no_library_uses_is_a_loss(tmp_path, monkeypatch, files, found, absent, expected):
    monkeypatch.setattr(host, "ROOT", tmp_path)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    loss = Inventory(list(map(device, found)), []).loss(missing(absent))
    assert expected in loss if expected else loss is None


def test_a_mac_s_gpu_is_not_ignored(monkeypatch):
    monkeypatch.setattr(hardware.platform, "system", lambda: "Darwin")
    monkeypatch.setattr(hardware.platform, "machine", lambda: "arm64")
    assert "pip install mlx" in Inventory([device("numpy:cpu")], []).loss(missing("mlx:metal"))


@pytest.fixture
def held_tpu(monkeypatch):
    """A notebook already holds the TPU."""
    failure = missing("jax:tpu", "The TPU is already in use by process 7", is_installed=True)

    def discover(specs, templates):
        wanted = list(specs or installed_specs())
        found = [
            device(name) for name in ("numpy:cpu", "jax:cpu") if installed_backends()[name].spec in wanted
        ]
        return Inventory(found, [failure] if failure.backend in wanted else [])

    monkeypatch.setattr(discovery, "discover", discover)


@pytest.mark.parametrize(("on", "fallback"), [([], False), (["jax"], False), (["jax:tpu"], True)])
def test_a_library_that_fails_is_warned_of_without_advice_to_install_it(held_tpu, on, fallback):
    with pytest.warns(UnusedAccelerator, match="already in use") as caught:
        discovery.choose(list(map(registry.TargetPattern.parse, on)), fallback)
    assert "pip install" not in str(caught[0].message)


def test_python_warns_too_unless_the_user_chose_other_targets(held_tpu):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UnusedAccelerator)
        assert len(be.run("launch", on="numpy", scope="request", passes=1)) == 1
        with pytest.raises(UnusedAccelerator):
            be.run("launch")


def test_the_command_line_and_pytest_give_the_cause(shell):
    (shell.folder / "broken").mkdir()
    (shell.folder / "broken/cupy.py").write_text("raise OSError('the driver is too old')")
    shell.add_path(shell.folder / "broken")
    run = shell.breakeven("run launch --on cupy --fallback cpu --scope request --passes 1")
    options = "--breakeven-on=cupy --breakeven-fallback=cpu --breakeven-passes=1 --breakeven-scope=request"
    tests = shell.bench(f"-k launch {options}")
    for printed in (run.stderr, tests.stdout):
        assert "cannot be used: OSError: the driver is too old" in " ".join(printed.split())


def test_windows_can_read_results_and_is_told_how_to_measure(shell):
    prelude = (
        "import os, signal, sys; import breakeven.api, breakeven.cli\n"
        "assert 'resource' not in vars(sys.modules['breakeven.measure.worker.sampling'])\n"
        "del signal.SIGHUP; signal.Signals = [signal.SIGTERM]\n"
        "import breakeven.core.process as process, types; process.os = types.SimpleNamespace(name='nt')\n"
        "breakeven.cli.main()"
    )
    assert shell.python("-c", prelude, "--help").returncode == 0
    refusal = shell.python("-c", prelude, "run")
    assert refusal.returncode == 2 and "WSL" in refusal.stderr and not os.listdir(shell.folder)  # noqa: PTH208
