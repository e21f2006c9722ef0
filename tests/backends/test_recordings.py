"""Replay what `make record-device` recorded: the simulator must behave as the real device did."""

import base64
import contextlib
import json

import device_behaviour
import jax
import pytest
import record_device
from helpers import device
from remote import SIMULATOR, TESTS, Remote

from breakeven.backends import jax_profiler
from breakeven.core.targets import Target

COUNT, SIDE = 2**16, 256


def differences(backend, recorded):
    """Return what the simulator does otherwise than the recorded library."""
    with contextlib.closing(Remote(device(f"{backend}:1"), simulated=True)) as there:
        simulated = record_device.behaviour(there, COUNT, SIDE)["behaviour"]
    return [name for name, observed in recorded.items() if simulated[name] != observed]


def device_share(trace):
    """Return the time that the parser reads from a recorded trace, over the host's time for the same call."""
    profile = jax.profiler.ProfileData.from_serialized_xspace(base64.b64decode(trace["xplane"]))
    return jax_profiler.busy_seconds(jax_profiler.work_spans(profile)) / trace["launches"] / trace["host_s"]


@pytest.mark.parametrize("path", sorted(TESTS.glob("recordings/*.json")), ids=lambda path: path.stem)
def test_the_simulator_and_the_parser_agree_with_a_real_device(path):
    for backend, recorded in json.loads(path.read_text()).items():
        assert "behaviour" not in recorded or not differences(backend, recorded["behaviour"])
        assert "trace" not in recorded or 0.7 < device_share(recorded["trace"]) < 1.1


def test_a_recording_is_written_and_a_difference_from_it_is_found(shell):
    shell.add_path(SIMULATOR)
    options = "--on", "cupy:cuda:1", "--count", COUNT, "--side", SIDE, "--out", "out"
    done = shell.python(TESTS / "staging.py", TESTS / "record_device.py", "behaviour", *options)
    assert done.returncode == 0, done.stderr
    recording = json.loads(next(shell.folder.glob("out/*.json")).read_text())
    recorded = recording["cupy:cuda"]["behaviour"]
    assert recorded["fresh pages slow a download"] and not recorded["batched.gemm uses tf32"]
    assert differences("cupy:cuda", recorded | {"gemm uses tf32": False}) == ["gemm uses tf32"]


def test_a_recorded_trace_is_the_profiler_s_own_file():
    trace = device_behaviour.profiler_trace(Target("jax", "cpu"), SIDE)
    assert trace["xplane"] and device_share(trace) == 0  # the trace of a CPU has no device in it
