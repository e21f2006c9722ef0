"""`params=`: declaring settings, running them, dropping them, and the answer."""

import json
import time

import numba
import numpy as np
import pytest
from helpers import choices, measure, own_job, raced, row, summary
from own_code import of_x

import breakeven as be
from breakeven.measure import probes, schedule
from breakeven.measure.dropping import Sweeps
from breakeven.measure.options import parse_options
from breakeven.measure.planning import plan
from breakeven.measure.result_log import ResultLog
from breakeven.measure.worker.state import Measurement
from breakeven.results import tuning
from breakeven.results.writer import ResultFile


def halves(x, *, split, scale=1.0, how="sum", is_right=True):
    total = x[:split].sum() + x[split:].sum() if how == "sum" else x.mean() * x.shape[0] * x.shape[1]
    return x + total * (scale / scale if is_right else 2.0)


def planned(workload, *on, **options):
    return plan(parse_options(workload, **options), choices(*on or ["numpy:cpu"]))


@pytest.mark.parametrize("library", ["numpy", "torch", "jax", "numba"])
def test_each_setting_reaches_the_plain_function_and_is_checked(library):
    workload = of_x(halves, params={"split": [3, 5], "how": ["sum", "mean"], "is_right": [True, False]})
    for setting, status in [({"split": 5, "how": "mean"}, "ok"), ({"is_right": False}, "inaccurate")]:
        found = measure(own_job(workload, f"{library}:cpu", **setting))
        assert found.status == status, found.notes


@pytest.mark.parametrize("compile", [lambda function: function, numba.njit])
def test_a_version_has_its_own_params_and_those_of_the_workload_that_it_takes(compile):
    workload = of_x(lambda x, split, other: x * 2, params={"split": [3, 5], "other": 1})
    workload.on("numba", params={"FACTOR": [2.0, 3.0]})(compile(lambda x, FACTOR, split: x * FACTOR))
    jobs = [x for x in planned(workload, "numba:cpu", scope="request") if x.impl == "handwritten"]

    assert {str(x.params): measure(x).status for x in jobs} == {
        "FACTOR=2.0;split=3": "ok",
        "FACTOR=2.0;split=5": "ok",
        "FACTOR=3.0;split=3": "inaccurate",
        "FACTOR=3.0;split=5": "inaccurate",
    }


def test_the_command_line_narrows_and_replaces_values_of_each_kind():
    workload = of_x(halves, params={"split": [3, 5], "scale": [1.0], "how": ["sum"], "is_right": [True]})
    given = {"split": "5,07,1e1", "scale": "2,0.5", "how": "Mean", "is_right": "false"}

    found = [dict(job.params) for job in planned(workload, scope="request", params=given)]

    assert repr(found[-1]) == repr({"how": "Mean", "is_right": False, "scale": 0.5, "split": 10})
    assert len(found) == 6 and repr(found[0]["scale"]) == "2.0"


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ([16], "must be a dict"),
        ({"split": []}, "has no values"),
        ({"split": {1, 2}}, "as a list"),
        ({"split": [None]}, "not a NoneType"),
        ({"split": [float("nan")]}, "finite"),
        ({"split": ["64"]}, "read back as 64"),
        ({"split": ["a;b"]}, "cannot be a value"),
        ({"split": 1, "blocks": 1}, "must take a keyword"),
        ({"threads": 1}, "breakeven's own"),
        ({"x": 1}, "is an input"),
        ({"a b": 1}, "cannot name a param"),
        ({"split": range(10**15)}, "more than 10,000 values"),
        ({"split": range(5000), "scale": range(5000)}, "25,000,000 combinations"),
    ],
)
def test_bad_params_name_their_cause(params, message):
    with pytest.raises(ValueError, match=message):
        of_x(halves, params=params)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"split": "big"}, "values such as 3"),
        ({"split": range(101), "scale": range(100)}, "10,100 combinations"),
    ],
)
def test_bad_values_of_a_run_name_their_cause(given, message):
    with pytest.raises(ValueError, match=message):
        planned(of_x(halves, params={"split": [3], "scale": [1]}), params=given)


def sweep_on_a_made_up_clock(true_s, seed, noise):
    """Give the settings their passes as a race does, and return the rows."""
    generator, workload = np.random.default_rng(seed), of_x(halves, params={"split": range(len(true_s))})
    options = parse_options(workload, scope="resident")
    log = ResultLog(plan(options, choices("numpy:cpu")), options)
    for job in log.rows:
        log.amend(job, inputs="12x8")
    for race in "abc":
        jobs, sweeps = (
            [x for x, row in log.rows.items() if schedule.passes_owed(x, row, options)],
            Sweeps(log),
        )
        for _ in range(10):
            machine = generator.uniform(1, 1.5)
            for job in (job for job in jobs if not log.rows[job].role):
                seconds = true_s[job.params["split"]] * machine * generator.lognormal(0, noise)
                log.record(job, Measurement("ok", samples=[float(seconds)]), race)
            sweeps.drop_losers(jobs, ends_pass=False)
        sweeps.drop_losers(jobs, ends_pass=True)
    log.update_rows()
    return list(log.rows.values())


@pytest.mark.parametrize("seed", range(5))
def test_settings_that_are_behind_are_dropped_and_the_best_is_found(seed):
    true_s = np.random.default_rng(seed).uniform(1, 3, 40) * 1e-3
    rows = sweep_on_a_made_up_clock(true_s, seed, noise=0.05)

    assert true_s[tuning.best_setting(rows)["split"]] <= 1.05 * true_s.min()
    assert sum(not row.role for row in rows) == 1
    assert all(row.samples == 3 for row, s in zip(rows, true_s, strict=True) if s > 2 * true_s.min())


def test_equal_settings_of_a_small_sweep_are_all_kept():
    assert [row.passes for row in sweep_on_a_made_up_clock([1e-3] * 3, 0, noise=0.05)] == [3, 3, 3]


def swept_rows():
    """block=8 is best when small, and BLOCK=64 when large. A dropped row's one pass met a fast moment."""
    rows = []
    for count, times in {1000: (9, 1, 2), 10**5: (900, 150, 100), 10**7: (90_000, 20_000, 10_000)}.items():
        own = {
            "workload": "mine",
            "shape": str(count),
            "inputs": str(count),
            "flops": count,
            "bytes": 8 * count,
        }
        own |= {"bytes_in": 4 * count, "bytes_out": 4 * count, "device_cache_bytes": 2**24}
        versions = [
            ("numpy:cpu", "default", ""),
            *(("numba:cpu", "tiled", f"BLOCK={x};how=<b>") for x in (8, 64)),
        ]
        for (target, impl, params), us in zip(versions, times, strict=True):
            turns = [[us * 1e-6 * factor] for factor in (1.0, 2.0, 2.02)]
            is_dropped = impl == "tiled" and us > min(times)
            more = {"impl": impl, "params": params, "role": "dropped" if is_dropped else ""}
            rows.append(raced(turns[:1] if is_dropped else turns, target, **own | more))
    peaks = {"scope": "resident", "role": "probe", "device_cache_bytes": 2**24}
    rows.append(row("numba:cpu", [0.01], "100000x1000", workload="peak.fma", **peaks))
    rows.append(row("numba:cpu", [0.0125], "25000000x1", workload="peak.read", **peaks))
    return rows


def test_the_answer_is_a_table_from_sizes_to_settings(command, tmp_path):
    path = ResultFile(tmp_path / "box.csv", swept_rows()).path
    ranges = json.loads(command("place", "mine", "--results", path, "--json").stdout)["ranges"]

    assert [(x["from"], x["to"], x["best"], x["impl"], x["params"]) for x in ranges] == [
        ("1000", "1000", "numba:cpu", "tiled", "BLOCK=8;how=<b>"),
        ("100000", "10000000", "numba:cpu", "tiled", "BLOCK=64;how=<b>"),
    ]
    last = ranges[-1]
    assert (last["plain"], last["lead_over_plain"]) == ("numpy:cpu", pytest.approx(9))
    assert (last["bound"], last["roofline_share"]) == ("memory", pytest.approx(0.5))
    command("report", path, "--out", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text().replace("<b>", "").replace("&lt;b&gt;", "<b>")
    for text in (command("place", "mine", "--results", path).stdout, summary(swept_rows()), page):
        assert "use numba:cpu tiled with BLOCK=64;how=<b> at 100000–10000000" in " ".join(text.split())
        assert "9.00x numpy:cpu" in text and "50% of memory" in text


def test_a_router_chooses_what_place_does(tmp_path):
    machine = be.Machine(ResultFile(tmp_path / "box.csv", swept_rows()).path)
    router = machine.router("mine")

    assert (
        router.choose(1000) == ("numba:cpu", "tiled", {"BLOCK": 8, "how": "<b>"})
        and router(1000) == "numba:cpu"
    )
    for size in np.geomspace(500, 3e7, 40).astype(int).tolist():
        assert (
            f"BLOCK={router.choose(size).params['BLOCK']};how=<b>" == machine.place("mine", shape=size).params
        )
    router.choose(1000).params.clear()
    router.save(tmp_path / "router.json")
    saved = json.loads((tmp_path / "router.json").read_text())["versions"]
    assert saved["choices"][-1] == ["numba:cpu", "tiled", {"BLOCK": 64, "how": "<b>"}]


def test_a_setting_with_too_large_an_error_gives_way_to_the_next(tmp_path):
    rows = [x._replace(error=1e-5 if "=64" in x.params else 1e-7) for x in swept_rows()]
    machine = be.Machine(ResultFile(tmp_path / "box.csv", rows).path)

    assert machine.place("mine", shape=10**7, max_error=1e-6).params == "BLOCK=8;how=<b>"


def test_on_a_gpu_the_kernel_s_time_picks_the_setting():
    own = {"workload": "mine", "inputs": "1024", "bytes": 8192}
    times = {("kernel", 1): 1.0, ("kernel", 2): 1.2, ("request", 1): 101.0, ("request", 2): 100.0}
    rows = [
        raced([[s]] * 3, "torch:cuda:0", scope=x, params=f"warps={n}", **own) for (x, n), s in times.items()
    ]

    assert "with the data on cuda:0: use torch:cuda:0 with warps=1" in " ".join(summary(rows).split())


def test_only_a_device_with_a_sweep_gets_probes():
    workload = of_x(lambda x: x * 2)
    assert not probes.for_sweeps(planned(workload, "numpy:cpu", "cupy:cuda:0"))
    workload.on("cupy", params={"block": [1, 2]})(lambda x, block: x + x)
    found = probes.for_sweeps(planned(workload, "numpy:cpu", "torch:cuda:0", "cupy:cuda:0"))
    assert {(str(x.target), x.case.workload) for x in found} == {
        ("cupy:cuda:0", "peak.fma"),
        ("cupy:cuda:0", "peak.read"),
    }


FAULTY = """
import os, time
import breakeven as be

HOW = ["raise", "slow", "good", "huge", "killed", "wrong"]

@be.workload(inputs={"x": "n"}, shapes=[100], library="numpy", params={"how": HOW},
             reference=lambda x: x * 2)
def mine(x, how):
    if how == "raise":
        raise ValueError("no such block")
    if how == "huge":
        raise MemoryError
    if how == "killed":
        os.kill(os.getpid(), 9)
    time.sleep(0.02 if how == "slow" else 0)
    return x * (3 if how == "wrong" else 2)
"""


def test_a_sweep_goes_on_past_settings_that_go_wrong_and_can_be_resumed(shell):
    (shell.folder / "mine.py").write_text(FAULTY)
    line = "run mine.py --on numpy --scope request --out rows.csv"
    done, rows = shell.breakeven(line), be.load(shell.folder / "rows.csv").query("workload == 'mine'")

    assert done.stdout.startswith("For mine, float32: use numpy:cpu with how=good at 100."), done
    assert {x.params[4:]: (x.status, x.role) for x in rows.itertuples()} == {
        "raise": ("failed", ""),
        "slow": ("ok", "dropped"),
        "good": ("ok", ""),
        "huge": ("out_of_memory", ""),
        "killed": ("failed", ""),
        "wrong": ("inaccurate", ""),
    }
    assert rows.params[rows.cause == "killed"].tolist() == ["how=killed"] and set(rows.cause) == {
        "",
        "killed",
    }
    assert " 3 measurements left" in shell.breakeven(f"{line} --resume").stderr


def test_no_setting_wins_where_they_disagree_and_nothing_says_which_is_right(monkeypatch):
    monkeypatch.setattr(probes, "for_sweeps", lambda jobs: [])

    def whole_blocks(x, block):
        out, end = np.zeros_like(x), len(x) // block * block
        out[:end] = 2 * x[:end]
        return out

    workload = of_x(whole_blocks, shapes="40x8,64x8", params={"block": [16, 32, 8]})
    rows = be.run(workload, on="numpy", scope="request", passes=1)

    assert "block=8 and block=16 give different answers" in rows[rows.cause == "disputed"].note.item()
    assert rows[rows.suspect != ""][["shape", "params"]].values.tolist() == [
        ["40x8", "block=16"],
        ["40x8", "block=32"],
    ]
    with pytest.raises(ValueError, match="no target can take"):
        be.Machine(rows).place("mine", shape="40x8")
    assert be.Machine(rows).place("mine", shape="64x8").best == "numpy:cpu"


def test_a_screening_whose_settings_disagree_leaves_a_file_that_opens(monkeypatch, tmp_path):
    monkeypatch.setattr(probes, "for_sweeps", lambda jobs: [])
    workload = of_x(lambda x, k: x * (3 if k == 1 else 2), shapes="8x8,64x64", params={"k": range(1, 7)})
    be.run(workload, on="numpy", out=tmp_path / "rows.csv")
    rows = be.load(tmp_path / "rows.csv")
    assert "disputed" in set(rows.cause) and all(rows[rows.status == "ok"].suspect)


def test_only_the_winner_of_a_screening_is_measured_in_full_and_the_next_if_it_goes_wrong(monkeypatch):
    monkeypatch.setattr(probes, "for_sweeps", lambda jobs: [])
    calls = []

    def sleepy(x, ms):
        time.sleep(ms / 1000)
        calls.extend([ms] if x.itemsize == 4 and ms == 0 else [])
        return x * (2 if len(calls) < 150 or ms else 3)

    workload = of_x(sleepy, params={"ms": [90, 0, 5, 70, 80]})
    rows = be.run(workload, on="numpy", scope="resident,request")

    assert rows[rows.role == "dropped"].scope.tolist() == ["resident"] * 3
    assert "inaccurate" in set(rows[rows.params == "ms=0"].status)
    assert rows[rows.params == "ms=5"][["scope", "role", "passes"]].values.tolist() == [
        ["resident", "", 3],
        ["request", "", 3],
    ]
    assert be.Machine(rows).router("mine").choose((12, 8)).params == {"ms": 5}


def test_two_sweeps_are_compared_by_their_winners(command, tmp_path):
    swap = {"BLOCK=8;how=<b>": "BLOCK=64;how=<b>", "BLOCK=64;how=<b>": "BLOCK=8;how=<b>"}
    other = [x._replace(params=swap.get(x.params, "")) for x in swept_rows() if x.workload == "mine"]
    paths = [ResultFile(tmp_path / f"{at}.csv", rows).path for at, rows in enumerate([swept_rows(), other])]

    done = command("compare", *paths, "--fail-above", "10%", "--details")

    assert done.returncode == 0 and "setting=best" in done.stdout and "peak" not in done.stdout


TRITON = """
import inspect, threading

class JITFunction:
    \"\"\"Like Triton's, it holds a lock, and reads its function's source as it is made.\"\"\"

    def __init__(self, fn, do_not_specialize=None, **options):
        self.fn, self.src, self.lock = fn, inspect.getsource(fn), threading.RLock()
        self.do_not_specialize = do_not_specialize

JITFunction.__module__, jit = "triton.runtime.jit", JITFunction
"""
WITH_TRITON = """
import triton
import breakeven as be

def kernel(x):
    return x * 2

kernel = triton.jit(kernel, do_not_specialize=["x"])

@be.workload(inputs={"x": "n"}, shapes=[4], library="numpy")
def mine(x):
    assert "x * 2" in kernel.src and kernel.do_not_specialize == ["x"]
    return kernel.fn(x)
"""


def test_a_triton_kernel_reaches_the_worker_with_its_source(shell):
    (shell.folder / "triton.py").write_text(TRITON)
    (shell.folder / "mine.py").write_text(WITH_TRITON)
    done = shell.breakeven("run mine.py --on numpy --scope request --passes 1")
    assert done.returncode == 0, done.stdout + done.stderr
