"""Whole runs on made-up hosts with accelerators, through the real engine on a virtual clock."""

from dataclasses import replace

import estimated_run
import pytest
from estimated_run import H100, H100_HOST, T4, T4_HOST
from helpers import summary

import breakeven as be
from breakeven.core.process import WorkerDied
from breakeven.measure import pool
from breakeven.output import so_far
from breakeven.output.budget import skipped_report
from breakeven.results import conditions
from breakeven.results.row import grouped
from breakeven.workloads.axes import SUSTAINED

SMALL_T4_HOST = replace(
    T4_HOST, cpu_libraries=("numpy", "torch"), accelerator=replace(T4, libraries=("torch",))
)


def h100_host(*slowness):
    gpus = replace(H100, libraries=("torch", "cupy"), slowness=slowness)
    return replace(H100_HOST, cpu_libraries=("torch",), accelerator=gpus)


def printed(recorder):
    return " ".join(summary(recorder.rows.values()).split())


@pytest.fixture(scope="module")
def gemm(tmp_path_factory):
    path = tmp_path_factory.mktemp("gemm") / "rows.csv"
    return path, *estimated_run.run(SMALL_T4_HOST, path, workload="gemm", passes=2)


def test_a_cpu_that_has_lost_is_spared_the_largest_sizes_and_is_still_a_candidate_there(gemm):
    path, recorder, _ = gemm
    assert {job.case.shape for job in recorder.skipped} == {(4096,) * 3, (8192,) * 3}
    assert set(be.load(path).status) == {"ok"} and "8192x8192x8192 float32 on" in skipped_report(recorder)
    decision = be.Machine(path).place(be.Step("gemm", "8192x8192x8192"))
    cpu = next(each for each in decision.details if each.target == "numpy:cpu")
    assert decision.best == "torch:cuda:0" and not decision.left_out and cpu.basis != "measured"
    assert cpu.seconds == pytest.approx(2 * 8192**3 / T4_HOST.flops, rel=0.2)
    assert "no rival" not in printed(recorder)


@pytest.mark.parametrize(
    ("host", "options"),
    [
        (SMALL_T4_HOST, {"shape": "1024x1024x1024,4096x4096x4096"}),
        (replace(SMALL_T4_HOST, accelerator=replace(T4, libraries=("torch",), slowness=(30,))), {}),
    ],
    ids=["named", "a close race"],
)
def test_a_cpu_is_not_spared_a_size_that_was_named_or_that_it_might_win(host, options):
    assert not estimated_run.run(
        host, workload="gemm", dtype="float32", scope="request", passes=1, **options
    )[0].skipped


def test_a_large_case_is_checked_once_and_its_rows_share_one_upload_per_worker(gemm):
    _, recorder, world = gemm
    large = [job for job in recorder.rows if job.case.shape == (4096,) * 3 and job.target.is_accelerator]
    assert len(large) == 8 and {world.checks[job] for job in large} == {1}
    assert {world.uploads["torch:cuda:0", job.case] for job in large} == {2}


def test_the_suite_times_its_largest_gemms_under_sustained_load(gemm):
    pairs = conditions.with_plain_rows(list(gemm[1].rows.values()), SUSTAINED)
    assert [burst.case for burst, _ in pairs] == [f"gemm 8192x8192x8192 {x}" for x in ("float32", "bfloat16")]
    assert printed(gemm[1]).count("Under sustained load") == 2


def test_twins_get_a_short_check_that_names_a_slow_one_and_changes_no_verdict(tmp_path):
    options = {"workload": "elementwise.triad,transfer.h2d", "passes": 2}
    recorder, _ = estimated_run.run(h100_host(1, 1, 2), tmp_path / "a.csv", **options)
    rows = be.load(tmp_path / "a.csv")
    twins = rows[~rows.target.str.contains(":0|cpu")].target
    assert twins.value_counts().to_dict() == {"torch:cuda:1": 2, "torch:cuda:2": 2}
    assert printed(recorder).count(
        "Slower than its peers"
    ) == 1 and "peers: estimated, torch:cuda:2" in printed(recorder)
    decision = be.Machine(rows).place(be.Step("elementwise.triad", 1024))
    assert {*decision.candidates, *decision.left_out} == {"torch:cpu", "torch:cuda:0", "cupy:cuda:0"}


def test_a_twin_that_is_named_is_measured_in_full():
    jobs = estimated_run.run(h100_host(1, 1), workload="launch", on="torch:cuda", passes=1)[0].rows
    assert [job.target.index for job in jobs].count(1) == len(jobs) / 2 > 1


def test_a_budget_leaves_out_what_explains_before_what_decides():
    recorder, world = estimated_run.run(h100_host(1), workload="elementwise", budget=45)
    assert world.now <= 1 + 45 and recorder.left_out
    is_cut_in_requests = any(row.scope == "request" and row.repeat == 1 for row in recorder.left_out)
    assert {row.scope for row in recorder.rows.values()} == {"request"} or not is_cut_in_requests


@pytest.mark.parametrize(("failures", "status"), [(pool.MAX_STARTS - 1, "ok"), (99, "failed")])
def test_a_failed_start_is_tried_again_at_once_and_on_a_resume(tmp_path, monkeypatch, failures, status):
    receive, left = estimated_run.ModelWorker.receive, [failures]

    def fail_first(worker, limit):
        if left[0] and not worker.state.loaded and worker.is_timing:
            left[0] -= 1
            raise WorkerDied("the device is busy")
        return receive(worker, limit)

    monkeypatch.setattr(estimated_run.ModelWorker, "receive", fail_first)
    monkeypatch.setattr(pool, "RESTART_PAUSE_S", 0)
    options = {"workload": "launch", "on": "cupy", "passes": 1, "out": tmp_path / "a.csv"}
    assert {row.status for row in estimated_run.run(h100_host(1), **options)[0].rows.values()} == {status}
    left[0] = 0
    estimated_run.run(h100_host(1), resume=True, **options)
    assert set(be.load(tmp_path / "a.csv").status) == {"ok"}


def test_a_budget_buys_requests_before_cold_rows():
    shapes = [(size,) * 3 for size in range(16, 48, 4)]
    options = {"workload": "gemm", "shape": shapes, "scope": "cold,request", "on": "torch:cpu", "budget": 40}
    recorder, _ = estimated_run.run(SMALL_T4_HOST, **options)
    assert {row.scope for row in recorder.left_out} == {"cold"}
    assert {row.passes >= 3 for row in recorder.rows.values() if row.scope == "request"} == {True}


@pytest.mark.parametrize("is_exclusive", [False, True])
def test_a_short_budget_buys_whole_contests(monkeypatch, is_exclusive):
    devices = estimated_run._devices
    monkeypatch.setattr(
        estimated_run,
        "_devices",
        lambda host: [
            replace(x, is_exclusive=is_exclusive and x.target.is_accelerator) for x in devices(host)
        ],
    )
    log, _ = estimated_run.run(h100_host(1), budget=60)
    rows = [row for row in so_far.whole_contests(log)[0] if not row.workload.startswith("transfer")]
    contests = grouped((row for row in rows if row.passes > 1 and not row.params), lambda row: row.case)
    assert log.left_out and sum(len(each) == 3 for each in contests.values()) >= max(15, len(contests) - 3)
    assert {row.scope for row in rows} == {"request"}


def test_a_slow_clear_loser_gets_two_passes_and_its_leader_three():
    log, _ = estimated_run.run(
        replace(T4_HOST, accelerator=None), workload="elementwise.gelu", on="numpy,torch"
    )
    largest = max(row.size for row in log.rows.values())
    rows = (row for row in log.rows.values() if (row.size, row.scope) == (largest, "request"))
    assert {row.target: row.passes for row in rows} == {"numpy:cpu": 2, "torch:cpu": 3}
