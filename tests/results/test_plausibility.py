import pytest
from helpers import row, summary

import breakeven as be
from breakeven.results.plausibility import flag_suspects
from breakeven.results.writer import ResultFile

GPU = {"target": "torch:cuda:0", "scope": "kernel", "device_name": "NVIDIA H100 80GB HBM3"}


def suspects(*rows):
    return [each.suspect for each in flag_suspects(rows)]


def gemm(side, seconds, **columns):
    return row(medians=[seconds], shape=f"{side}x{side}x{side}", workload="gemm", **GPU | columns)


def test_a_real_unsynchronised_run_is_flagged(published):
    assert be.load(published / "mac-2013-unsynchronised.csv").suspect.str.contains("does not grow").all()


def test_honest_published_runs_are_not(published):
    honest = [path for path in published.glob("*.csv") if "unsynchronised" not in path.name]
    assert len(honest) >= 7 and not any(be.load(path).suspect.any() for path in honest)


def test_a_time_that_stops_growing_is_flagged_but_a_launch_bound_one_is_not():
    assert all(suspects(gemm(16, 1e-5), gemm(300, 5e-5), gemm(1000, 6e-5)))
    assert not any(suspects(gemm(16, 5e-5), gemm(300, 5e-5), gemm(1000, 6e-5)))


def test_waking_many_threads_is_no_fault():
    times = {"1024": 1e-6, "65536": 2e-5, "4194304": 2.2e-5}
    assert not any(suspects(*(row(shape=shape, medians=[seconds]) for shape, seconds in times.items())))
    assert all(suspects(*(row(shape=shape, medians=[seconds * 1e4]) for shape, seconds in times.items())))


def test_a_busy_machine_s_stalls_are_no_fault():
    assert not any(suspects(row(shape="65536", medians=[8e-3]), row(shape="4194304", medians=[1e-4])))
    assert not any(suspects(gemm(16, 1e-5), gemm(300, 5e-3, min_s=2e-5), gemm(1000, 6e-5)))


@pytest.mark.parametrize(
    ("tera_flops", "columns", "possible"),
    [
        (980, {"dtype": "bfloat16"}, True),
        (1500, {"dtype": "bfloat16"}, False),
        (1500, {"dtype": "bfloat16", "device_name": "something newer"}, True),
        (450, {"dtype": "float32"}, False),
        (50, {"target": "jax:cpu", "cpu_cores": 2}, False),
    ],
)
def test_a_rate_above_the_ceiling_is_flagged(tera_flops, columns, possible):
    assert bool(*suspects(gemm(8192, 2 * 8192**3 / (tera_flops * 1e12), **columns))) != possible


def test_only_what_cannot_come_from_cache_is_held_to_memory_s_speed():
    def at_6_terabytes(count):
        return row(shape=str(count), medians=[12 * count / 6e12], device_cache_bytes=50 * 2**20, **GPU)

    assert suspects(at_6_terabytes(2**20)) == [""] and "memory" in suspects(at_6_terabytes(2**28))[0]


def test_device_time_far_below_host_time_is_flagged_on_a_long_job_only():
    assert suspects(gemm(64, 2e-6), gemm(64, 1e-4, scope="resident")) == ["", ""]
    kernel, resident = suspects(gemm(64, 2e-6), gemm(64, 2e-2, scope="resident"))
    assert "far below" in kernel and not resident


def test_a_flagged_row_is_reported_and_does_not_win():
    rows = [gemm(8192, 1e-5, scope="request"), gemm(8192, 2.0, scope="request", target="numpy:cpu")]
    said = summary(flag_suspects(rows))
    assert "suspect: more FLOP/s" in said and "no rival gave" in said and "PFLOP/s" not in said


def test_typed_rows_are_checked_and_completed_beside_any_others(tmp_path):
    rows = [
        gemm(64, 1e-5, run_id="a"),
        gemm(128, 1e-5, suspect="I doubt it"),
        gemm(8192, 1e-5, dtype="float16"),
        row("torch:cpu", [0.5], "1000", workload="collective.all_gather", params="ranks=4", scope="resident"),
    ]
    loaded = be.load(ResultFile(tmp_path / "box.csv", rows).path)
    assert list(loaded.suspect) == ["", "I doubt it", "more FLOP/s than the device can do", ""]
    assert (loaded.algbw[3], loaded.busbw[3]) == (8000, 6000)


def test_every_run_is_checked(faulty_shell):
    line = "run faulty.steady --shape 64,4096 --on numpy --scope resident --passes 1 --out out.csv"
    assert "suspect: the time does not grow" in faulty_shell.breakeven(line).stdout
    assert be.load(faulty_shell.folder / "out.csv").suspect.all()


@pytest.mark.parametrize(
    ("workload", "kernel_s", "is_suspect"),
    [("net", 6e-4, False), ("net", 6e-6, True), ("launch", 6e-4, True)],
)
def test_a_model_may_be_bound_by_its_many_launches(workload, kernel_s, is_suspect):
    times = {"resident": 3.2e-3, "kernel": kernel_s}
    rows = [row("torch:cuda:0", [x], "1", workload=workload, scope=scope) for scope, x in times.items()]
    assert bool(flag_suspects(rows)[1].suspect) == is_suspect


def test_the_user_s_code_may_read_little_of_its_inputs_but_cannot_pass_the_peak():
    fast = row(workload="running", shape="4194304", inputs="4194304", bytes=10**15)
    assert not flag_suspects([fast])[0].suspect and flag_suspects([fast._replace(inputs="")])[0].suspect
    assert "more FLOP/s" in flag_suspects([fast._replace(flops=10**18)])[0].suspect


@pytest.mark.parametrize(("cold_s", "is_suspect"), [(0.001, True), (0.08, False), (3, False)])
def test_a_first_call_cannot_be_far_faster_than_every_later_one(cold_s, is_suspect):
    own = {"workload": "mine", "inputs": "1024"}
    rows = [row(medians=[cold_s], scope="cold", **own), row(medians=[0.12], min_s=0.1, **own)]
    assert list(map(bool, suspects(*rows))) == [is_suspect, False]
