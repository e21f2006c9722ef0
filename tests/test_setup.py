"""What `make setup` would install, given what nvidia-smi says."""

import os
import shutil
import subprocess

import pytest
from staging import CHECKOUT


@pytest.mark.parametrize(
    ("driver", "capability", "arguments", "extras"),
    [
        ("580.65.06", "9.0", [], "dev,cuda13]"),
        ("580.65.06", "7.0", [], "dev,cuda12]"),
        ("550.54.15", "8.0", [], "dev,cuda12]"),
        ("470.82.01", "8.0", [], "dev]"),
        (None, None, [], "dev]"),
        (None, None, ["TPU=1"], "dev,tpu]"),
        ("580.65.06", "9.0", ["CUDA=none"], "dev]"),
    ],
)
def test_the_builds_match_the_hardware(tmp_path, driver, capability, arguments, extras):
    planned = plan_setup(tmp_path, driver, capability, arguments).stdout
    assert f"[torch,jax,numba,mlx,{extras}" in planned and "mlx-cpu" not in planned
    assert ("cu126" in planned) == ("cuda12" in extras)


def test_blackwell_with_an_old_driver_is_refused_rather_than_given_a_torch_without_its_kernels(tmp_path):
    done = plan_setup(tmp_path, "570.86.10", "10.0", [])
    assert done.returncode and "driver 580" in done.stderr and "pip install" not in done.stdout


def test_an_old_python_is_refused_and_its_environment_is_replaced(tmp_path):
    (tmp_path / "venv/bin").mkdir(parents=True)
    old, new = tmp_path / "venv/bin/python", tmp_path / "new"
    for path, body in {
        old: "exit 1",
        old.with_name("pip"): "",
        new: '[ "$1" = -c ] || touch "$3/made"',
    }.items():
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
    script = CHECKOUT / "scripts/make-venv.sh"
    assert b"Python 3.11" in subprocess.run([script, old, tmp_path / "venv"], capture_output=True).stderr
    subprocess.run([script, new, tmp_path / "venv"], check=True)
    assert [each.name for each in (tmp_path / "venv").iterdir()] == ["made"]


def plan_setup(tmp_path, driver, capability, arguments):
    shutil.copytree(CHECKOUT / "scripts", tmp_path / "scripts")
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(CHECKOUT / name, tmp_path)
    answers = (
        f'case "$1" in *driver*) printf "{driver}\\n{driver}\\n";; *) printf "12.0\\n{capability}\\n";; esac'
    )
    (tmp_path / "nvidia-smi").write_text(
        f"#!/bin/sh\n{answers if driver else 'echo NVIDIA-SMI has failed; exit 9'}\n"
    )
    (tmp_path / "nvidia-smi").chmod(0o755)
    environment = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    command = ["make", "-n", "setup", *arguments]
    return subprocess.run(command, cwd=tmp_path, env=environment, text=True, capture_output=True)
