from dataclasses import replace

import pytest
from helpers import choices

from breakeven import workloads
from breakeven.core import host
from breakeven.measure.options import parse_options
from breakeven.measure.planning import plan
from breakeven.workloads.axes import PINNED

CPUS = ("numpy:cpu", "numba:cpu", "torch:cpu", "jax:cpu")


def jobs(*targets, **options):
    return plan(parse_options(**options), choices(*targets))


def footprint(job):
    shape = job.case.shape
    return (job.workload.elements_in(shape) + job.workload.elements_out(shape)) * job.case.dtype.itemsize


def largest_footprints(planned):
    return {job.case.workload: footprint(job) for job in sorted(planned, key=footprint)}


@pytest.mark.parametrize("cache_mib", [2, 32, 105, 768])
def test_the_quick_suite_is_small_yet_passes_the_cache(monkeypatch, cache_mib):
    monkeypatch.setattr(host, "cache_bytes", lambda: cache_mib * 2**20)
    monkeypatch.setattr(host, "memory_bytes", lambda: 2**37)
    planned = jobs(*CPUS)
    assert len(planned) == len({str(job) for job in planned}) <= 400
    assert {str(job.case) for job in planned if job.scope == "cold"} == {"gemm 512x512x512 float32"}
    small = {name for name, size in largest_footprints(planned).items() if size < 4 * cache_mib * 2**20}
    assert small == {"launch"}


def test_a_gpu_gets_sizes_that_fill_it_and_the_cpu_must_run_them_too():
    planned = jobs("numpy:cpu", "torch:cuda:0")
    assert set(largest_footprints(planned)) == {x.name for x in workloads.installed().values() if x.in_suite}
    assert {name for name, size in largest_footprints(planned).items() if size < 2**28} == {"launch"}
    assert largest_footprints(planned)["elementwise.triad"] >= 2**30
    cases = [
        {job.case for job in planned if job.scope == "request" and job.requested == on}
        for on in ("numpy:cpu", "torch:cuda:0")
    ]
    assert cases[0] == cases[1] and any(case.shape == (8192,) * 3 for case in cases[0])
    assert {job.requested for job in planned if job.scope == "kernel"} == {"torch:cuda:0"}


def test_accelerators_get_repeat_rows_and_one_request_checks_them_on_every_target():
    planned = jobs("numpy:cpu", "torch:cuda:0")
    repeated = [job for job in planned if job.repeat > 1]
    slopes = {(job.case, job.requested) for job in repeated if job.scope == "resident"}
    short = (job for job in planned if job.scope == "request" and job.runnable.is_short(job.case.shape))
    assert slopes == {(job.case, "torch:cuda:0") for job in short}
    assert [job.requested for job in repeated if job.scope != "resident" and not job.variant.has(PINNED)] == [
        "numpy:cpu",
        "torch:cuda:0",
    ]
    assert {job.repeat for job in jobs(*CPUS)} == {1}


def test_the_full_suite_has_every_dtype_of_every_workload():
    planned = {
        (job.case.workload, job.case.dtype) for job in jobs("cupy:cuda:0", "torch:cuda:0", suite="full")
    }
    swept = [each for each in workloads.installed().values() if each.in_suite]
    assert planned >= {(each.name, dtype) for each in swept for dtype in each.dtypes}
    assert {name for name, _ in planned} == {
        name for name, x in workloads.counted().items() if not x.has_ranks
    }


def test_the_full_suite_has_every_experiment_and_the_quick_one_has_none():
    everywhere = (*CPUS, "torch:cuda:0", "cupy:cuda:0", "jax:cuda:0")
    full, explaining = (jobs(*everywhere, **x) for x in ({"suite": "full"}, {"workload": "experiment"}))
    assert set(explaining) < set(full) and len(set(map(str, full))) == len(full)
    impls = {impl for each in workloads.installed().values() for _, impl in each.implementations}
    assert {job.impl for job in explaining} == impls
    plain = [x for x in explaining if x.workload.in_suite and x.impl == "default" and not x.params]
    assert {(x.case, x.target) for x in plain if x.workload.stays_on_device} == {
        (x.case, x.target) for x in plain if x.scope == "request"
    }
    assert all(job.workload.in_suite and job.impl == "default" for job in jobs(*everywhere))


def test_an_experiment_takes_each_device_s_own_sizes_and_the_options():
    planned = jobs("numba:cpu", "cupy:cuda:0", workload="experiment.access", params={"stride": "1,7"})
    assert {str(job.case) for job in planned if job.case.params} == {
        f"gather.strided {count} float32 stride={stride}"
        for count in {job.case.shape[0] for job in planned}
        for stride in (1, 7)
    }
    assert (
        max(map(footprint, planned))
        >= 2**30
        > max(footprint(x) for x in planned if x.requested == "numba:cpu")
    )
    narrowed = jobs(*CPUS, workload="experiment.fusion", impl="unfused", shape="8x8,64")
    assert {(job.impl, job.case.shape) for job in narrowed} == {("unfused", (8, 8)), ("unfused", (64,))}


@pytest.mark.parametrize(
    ("cores", "quota", "ladder"),
    [
        (
            [[0, 6], [1, 7], [2, 8], [3, 9], [4, 10], [5, 11]],
            12,
            [(1, 1), (2, 2), (4, 4), (6, 6), (2, 1), (12, 6)],
        ),
        ([[0, 1], [2, 3], [4], [5]], 6, [(1, 1), (2, 2), (4, 4), (2, 1), (6, 4)]),
        ([[0, 1], [2, 3], [4, 5], [6, 7]], 2, [(1, 1), (2, 2), (2, 1)]),
        ([], 3, [(1, None), (2, None), (3, None)]),
    ],
)
def test_cores_and_smt_threads_are_measured_apart(monkeypatch, cores, quota, ladder):
    monkeypatch.setattr(host, "physical_cores", lambda: cores)
    monkeypatch.setattr(host, "usable_cores", lambda: quota)
    planned = [job for job in jobs("numpy:cpu", workload="experiment.scaling") if job.case.workload == "gemm"]
    assert [(job.params.get("threads"), job.params.get("cores")) for job in planned] == ladder
    for job in filter(lambda job: job.params.get("cores"), planned):
        assert len(set(job.cpus)) == job.params.get("threads")
        assert sum(not set(core).isdisjoint(job.cpus) for core in cores) == job.params.get("cores")


def test_a_named_shape_is_one_case():
    assert [str(job) for job in jobs("numpy:cpu", workload="gemm", shape="512x512x512")] == [
        "gemm-512x512x512-float32-numpy:cpu-resident",
        "gemm-512x512x512-float32-numpy:cpu-request",
    ]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"workload": "launch", "scope": "kernel,request"}, "no device clock"),
        ({"workload": "transfer.h2d,transfer.h2d_pinned"}, "no pinned memory"),
        ({"workload": "gemm,launch", "on": "numba"}, "numba:cpu has no default implementation"),
        ({"workload": "launch", "dtype": "tf32,float32"}, "no tf32 form"),
    ],
)
def test_what_was_named_is_answered_even_if_it_cannot_run(options, reason):
    obstacles = {job.skip_reason for job in jobs("numba:cpu", **options)}
    assert None in obstacles and len(obstacles) == 2 and reason in next(filter(None, obstacles))


def test_what_nobody_named_and_cannot_run_is_left_out():
    assert not any(job.skip_reason for job in jobs(*CPUS, workload="transfer,gemm"))


@pytest.mark.parametrize(
    ("name", "shape", "flops", "elements"),
    [
        ("gemm", (256, 256, 256), 33_554_432, 3 * 256**2),
        ("gemm", (2, 3, 5), 60, 6 + 15 + 10),
        ("elementwise.copy", (10,), 0, 20),
        ("elementwise.add", (10,), 10, 30),
        ("elementwise.triad", (10,), 20, 30),
        ("reduction.sum", (10,), 10, 10),
        ("reduction.dot", (10,), 20, 20),
        ("transfer.h2d", (10,), 0, 10),
        ("transfer.d2h_pinned", (10,), 0, 10),
        ("transfer.d2d", (10,), 0, 20),
    ],
)
def test_counts_follow_stream_s_conventions(name, shape, flops, elements):
    workload = workloads.installed()[name]
    assert (workload.flops(shape), workload.elements_moved(shape)) == (flops, elements)


def test_a_named_condition_goes_to_the_jobs_that_can_have_it_and_their_rivals_run_plainly():
    options = {"workload": "launch", "repeat": 1, "params": {"staging": "pinned"}}
    planned = jobs("numpy:cpu", "torch:cuda:0", "jax:cuda:0", **options)
    requests = {(job.requested, job.variant.has(PINNED)) for job in planned if job.scope == "request"}
    assert requests == {("numpy:cpu", False), ("torch:cuda:0", True), ("jax:cuda:0", False)}
    assert not any(job.skip_reason for job in planned)
    assert [job.skip_reason for job in jobs("numpy:cpu", **options) if job.variant.has(PINNED)] == [
        "numpy:cpu cannot copy into pinned buffers that are reused"
    ]


def test_a_small_machine_that_reports_a_huge_cache_can_run_every_row(monkeypatch):
    monkeypatch.setattr(host, "cache_bytes", lambda: 260 * 2**20)
    monkeypatch.setattr(host, "memory_bytes", lambda: 8 * 2**30)
    assert not any(job.memory_shortage(7 * 2**30) for job in jobs(*CPUS))


def test_no_index_wraps_around_and_no_chase_outlasts_a_tpu_s_time_limit(monkeypatch):
    monkeypatch.setattr(host, "swept_cache_bytes", lambda: 3 * 2**30)
    indexed = [x for x in jobs("numba:cpu", suite="full") if x.workload.family in ("chase", "gather")]
    assert max(job.case.shape[0] for job in indexed) == 2**30
    tpu = [replace(x, device=replace(x.device, cache_bytes=None)) for x in choices("jax:tpu:0")]
    chases = (x for x in plan(parse_options(suite="full"), tpu) if x.case.workload == "chase")
    assert max(job.case.shape[2] for job in chases) < 2**18


def test_in_the_whole_quick_suite_one_library_stands_for_its_device():
    planned = [job for job in jobs("torch:cuda:0", "cupy:cuda:0") if job.case.workload == "gemm"]
    assert {job.requested for job in planned if job.conditions} == {"torch:cuda:0"}
    others = [job for job in planned if job.requested == "cupy:cuda:0" and job.case.dtype.name == "float32"]
    assert [job.case.shape[0] for job in others if job.scope == "kernel"] == [16, 8192]
    named = jobs("torch:cuda:0", "cupy:cuda:0", workload="gemm")
    assert [job.requested for job in named].count("cupy:cuda:0") == len(named) / 2
