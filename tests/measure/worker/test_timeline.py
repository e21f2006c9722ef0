"""`breakeven run --trace`."""

import itertools
import json
import random

import pytest
from helpers import row
from remote import SIMULATOR
from simulator import simulated_figures as figures

import breakeven as be
from breakeven.results import trace_file
from breakeven.results.trace_file import Span


def tracks(path):
    """Each track's (name, start, end) in seconds, in order, once it is seen to nest as Perfetto demands."""
    events = json.loads(path.read_text())["traceEvents"]
    names = {each["tid"]: each["args"]["name"] for each in events if each["name"] == "thread_name"}
    found = {name: [] for name in names.values()}
    for each in sorted((each for each in events if each["ph"] == "X"), key=lambda each: each["ts"]):
        if each["name"] != "request":
            found[names[each["tid"]]].append(
                (each["name"], each["ts"] / 1e6, (each["ts"] + each["dur"]) / 1e6)
            )
    for spans in found.values():
        assert all(a[1] <= a[2] <= b[1] + 1e-12 for a, b in itertools.pairwise(spans))
    return found


@pytest.mark.parametrize("on", ["cupy:cuda:0", "torch:cuda:0"])
def test_it_shows_the_simulated_device_s_true_phases_and_only_then_opens_ranges(shell, on):
    shell.add_path(SIMULATOR)
    shell.environment["SIMULATOR_RANGE_LOG"] = str(shell.folder / "ranges")
    run = f"run gemm --shape 64x64x64 --on {on} --scope request --repeat 2 --passes 1"
    done = shell.breakeven(f"{run} --out rows.csv --trace deep/trace.json")
    assert done.returncode == 0 and "deep/trace.json" in done.stderr

    found = tracks(shell.folder / "deep/trace.json")
    assert [x[0] for x in found[f"{on} host"]] == [
        "upload",
        "upload",
        "allocate",
        "launch",
        "launch",
        "download",
    ]
    busy = [(name, end - start) for name, start, end in found[f"{on} device"] if name != "gap"]
    copy_s, kernel_s = 4 * 64**2 / figures.PAGEABLE_BYTES_PER_S, 2 * 64**3 / figures.FLOPS_PER_S
    uploads = [copy_s] * 2
    if "cupy" in on:  # the device waits while the host stages the first input
        pinned_s = 4 * 64**2 / figures.PINNED_BYTES_PER_S
        uploads = [4 * 64**2 / figures.STAGING_BYTES_PER_S + pinned_s, pinned_s]
    download = "download", copy_s + 4 * 64**2 / figures.FRESH_BYTES_PER_S
    expected = [*(("upload", each) for each in uploads), *[("kernel", kernel_s)] * 2, download]
    assert busy == [(name, pytest.approx(seconds, rel=0.03)) for name, seconds in expected]
    request_s = be.load(shell.folder / "rows.csv").median_s[0]
    assert found[f"{on} device"][-1][2] == pytest.approx(request_s, rel=0.02)

    # Written as the worker exits by itself. A timed request would have added to them.
    ranges = (shell.folder / "ranges").read_text().split()
    assert set(ranges) == {"request", *(f"request/{x}" for x in ("upload", "allocate", "launch", "download"))}
    assert ranges.count("request") <= 21


def test_a_finished_run_can_be_traced_later_and_keeps_its_rows(tmp_path):
    options = {"on": "numpy", "shape": "4x64", "passes": 1, "out": tmp_path / "rows.csv"}
    be.run("readback.sum,reduction.softmax", **options)
    before = options["out"].read_bytes()
    be.run("readback.sum,reduction.softmax", resume=True, trace=tmp_path / "trace.json", **options)
    assert options["out"].read_bytes() == before
    assert {"kernel", "work", "gap"} == {
        each["name"] for each in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    } - {"process_name", "thread_name", "request", "upload", "allocate", "launch", "download", "wait"}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("notes.json", "no trace to replace"),
        ("rows.csv", "cannot both"),
        ("notes.json/x", "cannot write"),
        (".", ""),
    ],
)
def test_a_bad_destination_is_refused_before_anything_is_measured(
    command, tmp_path, monkeypatch, name, cause
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.json").write_text("{}")
    done = command("run", "launch", "--out", "rows.csv", "--trace", name)
    assert done.returncode == 2 and cause in done.stderr
    assert [each.read_text() for each in tmp_path.iterdir()] == ["{}"]


@pytest.mark.parametrize("seed", range(5))
def test_gaps_and_work_fill_the_request_exactly(tmp_path, seed):
    marks = [each * 1e-9 for each in sorted(random.Random(seed).sample(range(1, 10**6), 20))]
    spans = [Span("device", "kernel", *marks[x : x + 2]) for x in range(0, 20, 2)]
    for _ in range(2):  # an earlier trace may be replaced
        trace_file.check_destination(tmp_path / "trace.json", None)
        trace_file.write({row(): [Span("host", "launch", 0, 1e-3), *spans]}, tmp_path / "trace.json")
    device = tracks(tmp_path / "trace.json")["numpy:cpu device"]
    assert [name for name, _, _ in device] == ["gap", "kernel"] * 10 + ["gap"]
    assert sum(end - start for _, start, end in device) == pytest.approx(1e-3)
