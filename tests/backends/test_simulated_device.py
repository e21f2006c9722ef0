"""From `breakeven run` to the CSV, on devices whose true figures are known."""

import tempfile

import numpy as np
import pytest
from conftest import Shell
from helpers import HASTY, case, device, job, measure
from remote import SIMULATOR, Remote
from simulator import simulated_figures as true

import breakeven as be
from breakeven import workloads
from breakeven.backends import registry
from breakeven.core.dtypes import FLOAT32
from breakeven.measure.worker.state import WorkerState
from breakeven.workloads.operation import BoundOperation
from breakeven.workloads.store import ArrayStore

SIDE, COUNT = 64, 16384
GEMM = f"{SIDE}x{SIDE}x{SIDE}"
LIBRARIES = ["torch", "cupy"]


def run(tmp_path_factory, line):
    shell = Shell(tmp_path_factory.mktemp("simulated"))
    shell.add_path(SIMULATOR)
    shell.environment["CUPY_TF32"] = "1"  # the user's, which must not leak into float32
    done = shell.breakeven(f"run --out out.csv {line}")
    assert done.returncode == 0, done.stdout + done.stderr
    return be.load(shell.folder / "out.csv")


@pytest.fixture(scope="module", params=LIBRARIES)
def library(request):
    return request.param


@pytest.fixture(scope="module")
def rows(tmp_path_factory, library):
    names = "gemm elementwise.triad transfer launch"
    return run(
        tmp_path_factory, f"{names} --shape {GEMM},{COUNT} --on {library}:cuda --repeat 1,5 --passes 1"
    )


def true_kernel_s(row):
    if row.workload in ("transfer.h2d", "transfer.d2h"):
        return 4 * COUNT / true.PAGEABLE_BYTES_PER_S
    if row.workload.endswith("pinned"):
        return 4 * COUNT / true.PINNED_BYTES_PER_S
    on_the_first_device = {
        "gemm": 2 * SIDE**3 / true.FLOPS_PER_S / (true.TF32_SPEED_UP if row.dtype == "tf32" else 1),
        "elementwise.triad": 12 * COUNT / true.MEMORY_BYTES_PER_S,
        "transfer.d2d": 8 * COUNT / true.MEMORY_BYTES_PER_S,
        "launch": true.SHORTEST_KERNEL_S,
    }
    return on_the_first_device[row.workload] * true.SLOWNESS[int(row.target[-1])]


def true_s(row):
    kernel, launch = true_kernel_s(row), true.LAUNCH_S
    if row.scope == "kernel":
        return row.repeat * kernel
    resident = launch + kernel + (row.repeat - 1) * max(launch, kernel)
    if row.scope == "resident":
        return resident
    if row.workload == "launch":
        return (row.repeat + 2) * launch + 8 / true.PAGEABLE_BYTES_PER_S
    request = resident + 12 * (SIDE**2 if row.workload == "gemm" else COUNT) / true.PAGEABLE_BYTES_PER_S
    return request + (true.START_S + true.COMPILE_S if row.scope == "cold" else 0)


def assert_recovered(rows):
    assert len(rows) and set(rows.status) == {"ok"}, rows.note.tolist()
    names = [(row.workload, row.dtype, row.target, row.scope, row.repeat) for row in rows.itertuples()]
    expected = dict(zip(names, map(true_s, rows.itertuples()), strict=True))
    for column in ("median_s", "min_s", "p95_s"):
        assert dict(zip(names, rows[column], strict=True)) == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("scope", ["kernel", "resident", "request"])
def test_the_true_figures_are_recovered_within_2_percent(rows, scope):
    assert_recovered(rows[rows.scope == scope])


def test_only_pageable_copies_get_plain_events_and_say_so(rows):
    pageable = rows.workload.isin(["transfer.h2d", "transfer.d2h"]) & (rows.scope == "kernel")
    assert rows.note.str.contains("includes the launches").equals(pageable)


def test_both_devices_are_found_and_described(rows, library):
    names = rows.groupby("target").device_name.first().to_dict()
    assert names == {f"{library}:cuda:{index}": f"Simulated GPU {index}" for index in (0, 1)}
    assert (
        set(rows.device_memory_bytes) == {true.MEMORY_BYTES}
        and rows.versions.str.contains("driver=580").all()
    )
    assert rows.threads.isna().all() and not rows.suspect.any()


def test_throttling_is_recorded_for_the_right_device_though_nvml_counts_otherwise(rows):
    assert rows.note.str.contains("throttled by heat").tolist() == rows.target.str.endswith(":1").tolist()


def test_every_pass_is_cold_and_only_cold_has_the_start_and_the_compiling(tmp_path_factory, library):
    line = f"gemm --shape {GEMM} --on {library}:cuda:1 --scope cold,request --passes 2"
    assert_recovered(run(tmp_path_factory, line))


def test_float32_is_not_tf32_and_tf32_needs_the_hardware(tmp_path_factory, library):
    line = f"gemm --shape {GEMM} --on {library}:cuda --dtype float32,tf32 --scope kernel --passes 1"
    rows = run(tmp_path_factory, line)
    assert_recovered(rows)
    errors = rows.set_index(["dtype", "target"]).error
    assert errors["tf32"].index.tolist() == [f"{library}:cuda:1"]
    assert errors["float32"].max() < 1e-6 and errors["tf32"].min() > 1e-4


def test_memory_that_runs_out_or_cannot_be_pinned_costs_those_rows(tmp_path_factory, library):
    counts = [1024, true.PINNABLE_BYTES // 2, true.FREE_BYTES // 6, true.MEMORY_BYTES // 4]
    line = (
        f"transfer.d2d transfer.h2d_pinned --shape {','.join(map(str, counts))} --scope resident --passes 1"
    )
    rows = run(tmp_path_factory, f"{line} --on {library}:cuda:0").set_index(["workload", "shape"])
    copies, pinned = (
        rows.loc[name].loc[list(map(str, counts))] for name in ("transfer.d2d", "transfer.h2d_pinned")
    )
    assert copies.status.tolist() == ["ok", "ok", "out_of_memory", "out_of_memory"]
    assert "OutOfMemoryError" in copies.note.iloc[2] and "needs about" in copies.note.iloc[3]
    assert pinned.status.tolist() == ["ok", *["out_of_memory"] * 3]
    assert "could not pin" in pinned.note.iloc[1] and pinned.median_s.iloc[1:].isna().all()


@pytest.fixture(scope="module")
def there(library):
    remote = Remote(device(f"{library}:cuda:1"), simulated=True)
    yield remote
    remote.close()


def first_sample(target, workload, scope, queued_s=0.0, repeat=1):
    import simulated_gpu as gpu

    measure(job(case(workload, 1), str(target), scope))  # starts the device, and compiles
    gpu.Clock.now += true.RAMP_S
    gpu.DEVICES[target.index].stream.enqueue(queued_s)
    return measure(
        job(case(workload, 1 if workload == "launch" else COUNT), str(target), scope, repeat)
    ).samples[0]


@pytest.mark.parametrize("scope", ["kernel", "resident"])
def test_queued_work_is_not_billed_to_the_copy_behind_it(there, scope):
    copy_s = 4 * COUNT / true.PINNED_BYTES_PER_S
    assert there(first_sample, "transfer.d2h_pinned", scope, 0.05) == pytest.approx(copy_s, rel=0.02)


def test_more_launches_than_the_queue_holds_do_not_hang(there):
    repeat = 2 * true.QUEUE_DEPTH
    assert there(first_sample, "launch", "kernel", 0.0, repeat) <= repeat * true.LAUNCH_S * 1.02


def reserved_after_a_smaller_case(target):
    import simulated_gpu as gpu

    with tempfile.TemporaryFile() as file:
        session, store = WorkerState(), ArrayStore(file.fileno())
        for count in (2**20, 16):
            each = job(case("elementwise.add", count), str(target))
            session.release()
            assert session.first_turn(each, each.runnable.prepare(store, each.case), HASTY).status == "ok"
    return gpu.DEVICES[target.index].reserved


def test_memory_is_freed_between_cases(there):
    assert there(reserved_after_a_smaller_case) < 2**20


def is_idle_with_inputs_in_place(target):
    import simulated_gpu as gpu

    backend, add = registry.adapter(target)(target, FLOAT32), workloads.installed()["elementwise.add"]
    BoundOperation(backend, add, np.add, np.ones((2, COUNT), np.float32), (COUNT,), 1).inputs_in_place()
    return gpu.DEVICES[target.index].stream.is_idle()


def test_uploads_are_over_before_a_resident_clock_starts(there):
    assert there(is_idle_with_inputs_in_place)
