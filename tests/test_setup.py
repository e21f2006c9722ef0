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
    planned = subprocess.check_output(
        ["make", "-n", "setup", *arguments], cwd=tmp_path, env=environment, text=True
    )
    assert f"[torch,jax,numba,{extras}" in planned
    assert ("cu126" in planned) == ("cuda12" in extras)
