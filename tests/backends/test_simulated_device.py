"""From `breakeven run` to the CSV, on devices whose true figures are known."""

import contextlib
import sys
import tempfile
from unittest import mock

import numpy as np
import pytest
from conftest import Shell
from helpers import HASTY, case, case_data, device, job, measure, own_job
from remote import SIMULATOR, Remote
from simulator import simulated_figures as true

import breakeven as be
from breakeven import workloads
from breakeven.backends import registry
from breakeven.core.arrays import SparseLayout
from breakeven.core.dtypes import FLOAT32, TF32
from breakeven.measure.worker.state import NO_TF32, WorkerState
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


def download_s(size):
    return size / true.FRESH_BYTES_PER_S + size / true.PAGEABLE_BYTES_PER_S


def transfers_s(row, size):
    """Return what two inputs and an output of this size add to a request."""
    if "pinned" in row.params:
        return 3 * size / true.PINNED_BYTES_PER_S
    if "cupy" in row.target:  # the host stages the second input while the first is on its way
        return size / true.STAGING_BYTES_PER_S + 2 * size / true.PINNED_BYTES_PER_S + download_s(size)
    return 2 * size / true.PAGEABLE_BYTES_PER_S + download_s(size)


def true_kernel_s(row):
    if row.workload == "transfer.d2h":
        return download_s(4 * COUNT)
    if row.workload == "transfer.h2d":
        return 4 * COUNT / (true.PINNED_BYTES_PER_S if "cupy" in row.target else true.PAGEABLE_BYTES_PER_S)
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
        is_staged = row.workload == "transfer.h2d" and "cupy" in row.target
        return resident + (4 * COUNT / true.STAGING_BYTES_PER_S if is_staged else 0)
    if row.workload == "launch":
        return (row.repeat + 2) * launch + (0 if "pinned" in row.params else download_s(4) + kernel)
    request = resident + transfers_s(row, 4 * (SIDE**2 if row.workload == "gemm" else COUNT))
    return request + (true.START_S + true.COMPILE_S if row.scope == "cold" else 0)


def assert_recovered(rows):
    assert len(rows) and set(rows.status) == {"ok"}, rows.note.tolist()
    names = [
        (row.workload, row.dtype, row.target, row.scope, row.repeat, row.params) for row in rows.itertuples()
    ]
    expected = dict(zip(names, map(true_s, rows.itertuples()), strict=True))
    for column in ("median_s", "min_s", "p95_s"):
        assert dict(zip(names, rows[column], strict=True)) == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("scope", ["kernel", "resident", "request"])
def test_the_true_figures_are_recovered_within_2_percent(rows, scope):
    assert_recovered(rows[rows.scope == scope])


def test_each_request_is_measured_plainly_and_through_pinned_buffers(rows):
    requests = rows[rows.scope == "request"]
    assert requests.params.value_counts().to_dict() == {"": 12, "staging=pinned": 12}
    assert not rows[rows.scope != "request"].params.any()


@pytest.mark.parametrize("params", ["", "staging=pinned"])
def test_placement_charges_the_transfers_that_the_request_paid(rows, library, params):
    measured = rows[(rows.scope != "request") | (rows.params == params)]
    step = be.Step("elementwise.triad", COUNT)
    (candidate,) = be.Machine(measured).place(step, on=f"{library}:cuda:0").details
    download = 4 * COUNT / true.PINNED_BYTES_PER_S if params else download_s(4 * COUNT)
    assert candidate.params == params and candidate.parts.other < 0.01 * candidate.seconds
    assert candidate.parts.download == pytest.approx(download, rel=0.07)


def test_under_sustained_load_the_power_cap_shows_in_the_time_and_the_sensors(tmp_path_factory, library):
    line = f"gemm --shape 200x200x200 --on {library}:cuda:0 --scope resident --passes 2"
    rows = run(tmp_path_factory, f"{line} --param load=burst,sustained").set_index("params")
    burst, sustained = rows.loc[""], rows.loc["load=sustained"]
    assert burst.median_s == pytest.approx(2 * 200**3 / true.FLOPS_PER_S, rel=0.01) and not burst.note
    assert sustained.median_s / burst.median_s == pytest.approx(true.POWER_CAP_SLOWNESS, rel=0.01)
    assert (sustained.clock_mhz, sustained.power_watts) == (1200, true.BUSY_WATTS)
    assert sustained.note == "throttled by power cap"


def test_only_pageable_copies_get_plain_events_and_say_so(rows):
    is_staged = (rows.workload == "transfer.h2d") & rows.target.str.contains("cupy")
    pageable = rows.workload.isin(["transfer.h2d", "transfer.d2h"]) & ~is_staged & (rows.scope == "kernel")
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
    passes = 2 if library == "cupy" else 1  # only cupy keeps a compile cache on disk
    line = f"gemm --shape {GEMM} --on {library}:cuda:1 --scope cold,request --passes {passes}"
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


def status_and_notes(target, name, shape, dtype):
    found = measure(job(case(name, shape, dtype), str(target)))
    return found.status, [note for note in found.notes if note != "throttled by heat"]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_16_bit_product_is_summed_in_32_bits(there, dtype):
    assert there(status_and_notes, "gemm", "7x4099x9", dtype) == ("ok", [])


def test_a_tf32_row_that_ran_in_float32_says_so(there, library):
    assert there(status_and_notes, "gemm", GEMM, "tf32", dtype=TF32) == ("ok", [])
    notes = there(status_and_notes, "batched.gemm", "2x16x16x16", "tf32", dtype=TF32)[1]
    assert notes == ([NO_TF32] if library == "cupy" else [])


def softmax(xp, x, w):
    powers = xp.exp(x - xp.max(x, axis=1, keepdims=True))
    return powers / xp.sum(powers, axis=1, keepdims=True)


ORDINARY = {
    "scaled": lambda xp, x, w: 2 * x + 1,
    "reflected": lambda xp, x, w: 1 / (1 + xp.exp(-x)),
    "power": lambda xp, x, w: (x**2).sum(axis=0) ** 0.5,
    "relu": lambda xp, x, w: xp.maximum(x @ w, 0),
    "softmax": softmax,
    "standardised": lambda xp, x, w: (x - x.mean(axis=0)) / xp.std(x, axis=0),
    "where": lambda xp, x, w: xp.where(x > 0, x, 0.1 * x),
    "clip": lambda xp, x, w: xp.clip(x, -1, 1),
    "stencil": lambda xp, x, w: x[2:] - 2 * x[1:-1] + x[:-2],
    "distances": lambda xp, x, w: xp.sum((x[:, None] - w[None]) ** 2, axis=2),
    "einsum": lambda xp, x, w: xp.einsum("nd,de->ne", x, w),
    "cumsum": lambda xp, x, w: xp.cumsum(x, axis=1),
    "sort": lambda xp, x, w: xp.sort(x, axis=1),
    "concatenate": lambda xp, x, w: xp.concatenate([x, w]),
    "reshape": lambda xp, x, w: x.reshape(-1, 4).sum(axis=1),
    "gram": lambda xp, x, w: x.T @ x + xp.eye(8, dtype=x.dtype),
    "gather": lambda xp, x, w: w[xp.argmax(x, axis=1)],
    "log": lambda xp, x, w: xp.log1p(abs(x)) - xp.sin(x),
}


def faults_of_ordinary_kernels(target):
    faults = {}
    for name, formula in ORDINARY.items():
        own = be.workload(inputs={"x": "n d", "w": "d d"}, shapes="6x8", name=f"own_{name}")(formula)
        if (found := measure(own_job(own, str(target)))).status != "ok":
            faults[name] = found.notes
    return faults


def test_the_simulator_runs_ordinary_numpy_code(there):
    assert there(faults_of_ordinary_kernels) == {}


def statuses_of_a_function_that_returns_its_input(target):
    own = be.workload(inputs={"x": "n n"}, shapes=[4], name="turned")(lambda xp, x: (x + x, x.T))
    own.on(target.library)(lambda xp, x: (2 * x, x.T))
    jobs = [own_job(own, str(target), "resident", impl=impl) for impl in ("handwritten", "default")]
    with tempfile.TemporaryFile() as file:
        worker, data = WorkerState(), case_data(file, jobs[0].case)
        return [worker.first_turn(each, data, HASTY).status for each in jobs]


def test_checking_a_hand_written_function_spoils_no_input_that_other_rows_share(there):
    assert there(statuses_of_a_function_that_returns_its_input) == ["ok", "ok"]


def numpy_and_scipy_under_cupy(target):
    """cupy's sparse matrices take the arguments of scipy's, so those stand in for them."""
    import cupy
    import scipy.sparse

    backend = registry.adapter(target)(target, FLOAT32)
    packages, matrix = backend.numpy_packages(), scipy.sparse.random(5, 7, 0.4, random_state=0)
    assert packages["numpy"].newaxis is None and packages["numpy"].float32 == np.float32
    assert packages["numpy"].sqrt(4) == 2 and not isinstance(packages["numpy"].sqrt(4), cupy.ndarray)
    with pytest.raises(AttributeError, match=r"cupy has nothing like scipy\.optimize"):
        _ = packages["scipy"].optimize
    with mock.patch.dict(sys.modules, {"cupyx.scipy.sparse": scipy.sparse}):
        for form in ("csr", "csc", "coo"):
            each = matrix.asformat(form)
            indices = (each.row, each.col) if form == "coo" else (each.indices, each.indptr)
            built = backend.sparse(SparseLayout(form, each.shape, f"{form}_array"), each.data, *indices)
            assert built.format == form and np.array_equal(built.toarray(), matrix.toarray())


def test_under_cupy_sizes_stay_on_the_host_and_sparse_matrices_keep_their_layout():
    with contextlib.closing(Remote(device("cupy:cuda:1"), simulated=True)) as there:
        there(numpy_and_scipy_under_cupy)
