"""What every back end must do: on the CPU, on the simulated devices, and on any accelerator present."""

import contextlib
import functools
import gc
import math
import os
import re
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from helpers import awkward_shapes, case, device, job, measure, measure_peak_memory, own_job, trace
from remote import MLX_SET_ASIDE, Remote
from support import HAVE_PINNED_MEMORY, MAY_BE_REFUSED, expected_impls, own_impls

import breakeven as be
from breakeven import workloads
from breakeven.backends import registry
from breakeven.backends.apple import apple_device
from breakeven.backends.registry import TargetPattern
from breakeven.core.cases import SCOPES, Case
from breakeven.core.dtypes import BFLOAT16, FLOAT32, FLOATS, INT8
from breakeven.core.targets import Target
from breakeven.devices.group import RankConfig
from breakeven.measure.discovery import choose, discover
from breakeven.measure.distributed import rank
from breakeven.measure.distributed.collectives import LOOPBACK
from breakeven.measure.worker.state import Measurement
from breakeven.results.row import grouped
from breakeven.results.trace_file import HOST
from breakeven.workloads.axes import PINNED
from breakeven.workloads.spec import ANY_LIBRARY

DELAY_S = 0.02
SWEPT = [each for each in workloads.installed().values() if each.in_suite]
RIVALLED = (
    "elementwise.gelu",
    "elementwise.triad",
    "reduction.sum",
    "reduction.softmax",
    "reduction.layernorm",
)
EXPERIMENTAL = [
    x for x in workloads.installed().values() if not (x.in_suite or x.has_ranks) or x.name in RIVALLED
]
# Sizes that tensor cores and fused kernels take.
ALIGNED = {"sparse": [(32, 64, 64)], "attention": [(2, 128, 64)]}
# Refusals that are right at some sizes or on some devices.
EXCUSES = re.compile(
    "too short for jax's device clock|jax's device clock would compile|on CUDA, 8-bit"
    "|cupy has no (8-bit|batched)"
    "|sparse tensor cores need|fused attention|the hand-written CUDA kernels are for float32"
    "|numba cannot compile|lost in the noise|the generic implementation does not compute in"
    "|(?<!:cuda)(?<!:tpu) has no (device clock|pinned memory)"  # a new kind of device need not have these
)


@functools.cache
def remotes():
    if pattern := os.environ.get("BREAKEVEN_CONTRACT_ON"):
        return [Remote(choice.device) for choice in choose([TargetPattern.parse(pattern)], fallback=False)[0]]
    on_cpu = {"tf32": "jax's CPU devices stand in"}
    simulated = [
        device("torch:cuda:1"),
        device("cupy:cuda:1"),
        device("jax:cuda:1", unsupported_dtypes=on_cpu),
        device("jax:tpu:1", unsupported_dtypes=on_cpu | {"float64": "as on a TPU"}),
    ]
    real = discover().devices
    if not any(each.target.kind == "mps" for each in real):
        simulated.append(apple_device(Target("torch", "mps"), "a device", 2**36, {}))
    if MLX_SET_ASIDE.is_dir():
        real.append(
            device("mlx:cpu", unsupported_dtypes=dict.fromkeys(["tf32", "float8_e4m3", "int8"], "no"))
        )
        simulated.append(apple_device(Target("mlx", "metal"), "a device", 2**36, {}))
    return [*map(Remote, real), *(Remote(each, simulated=True) for each in simulated)]


def pytest_generate_tests(metafunc):
    metafunc.parametrize("there", remotes(), ids=str, indirect=True, scope="module")


@pytest.fixture(scope="module")
def there(request):
    yield request.param
    request.param.close()


def backend_of(target, dtype=FLOAT32):
    return registry.adapter(target)(target, dtype)


def round_trip(target, dtype):
    backend = backend_of(target, dtype)
    for shape in [(), (1,), (7, 129), (1023,)]:
        host = np.asarray(np.random.default_rng(0).standard_normal(shape)).astype(dtype.numpy)
        back = backend.download(backend.upload(host))
        assert (type(back), back.shape, back.dtype, back.tobytes()) == (
            np.ndarray,
            shape,
            host.dtype,
            host.tobytes(),
        )
        assert np.isnan(backend.download(backend.poison(backend.reusable(shape))).astype(float)).all()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_arrays_come_back_unchanged(there, dtype):
    if dtype.name in there.device.unsupported_dtypes:
        pytest.skip(there.device.unsupported_dtypes[dtype.name])
    there(round_trip, dtype)


def is_sound(status, error, notes):
    return status == "ok" or (status == "unsupported" and EXCUSES.search(notes[0]))


def statuses(target, jobs):
    measurements = {str(each): measure(each) for each in jobs}
    return {name: (each.status, each.error, each.notes) for name, each in measurements.items()}


def check_support(there, workload, jobs):
    """Every job that can run must be right, and the impls that give a result must be the expected ones."""
    target, outcomes = there.device.target, {}
    for dtype, own in grouped(jobs, lambda each: each.case.dtype).items():
        if dtype.name not in there.device.unsupported_dtypes:
            outcomes |= there(statuses, [each for each in own if not each.skip_reason], dtype=dtype)
    assert not {name: outcome for name, outcome in outcomes.items() if not is_sound(*outcome)}
    expected = expected_impls(workload.name, target) & {each.impl for each in jobs}
    if workload.name.endswith("pinned") and target.kind not in HAVE_PINNED_MEMORY:
        expected = set()
    working = {each.impl for each in jobs if outcomes.get(str(each), [None])[0] == "ok"}
    excused = {impl for impl in expected if (workload.name, impl, target.library) in MAY_BE_REFUSED}
    assert expected - excused <= working <= expected


def test_each_workload_has_exactly_the_implementations_in_the_table(there):
    target = there.device.target
    for workload in (each for each in workloads.installed().values() if not each.has_ranks):
        found = {impl: workload.implementation(target, impl) for _, impl in workload.implementations}
        problem = f"tests/backends/support.py does not match {workload.name} on {target.backend}"
        assert {impl for impl in found if found[impl]} == expected_impls(workload.name, target), problem
        # The generic implementation would hide the loss of a tuned one.
        generic = workload.implementations.get((ANY_LIBRARY, "default"))
        assert all(found[impl] is not generic for impl in own_impls(workload.name, target)), problem


@pytest.mark.parametrize("workload", SWEPT, ids=lambda workload: workload.name)
def test_every_dtype_is_right_at_awkward_sizes(there, workload):
    on, jobs = str(there.device.target), []
    for dtype in workload.dtypes:
        shapes = [(1, 1, 1), (33, 48, 80)] if dtype.max_magnitude else awkward_shapes(workload)
        shapes = shapes[-1:] if there.is_stand_in else shapes
        jobs += [job(Case(workload.name, shape, dtype), on, "request") for shape in shapes]
        jobs.append(replace(jobs[-1], variant=PINNED))
        # The other scopes run the same operation, and each costs jax more compiling.
        jobs += [
            job(jobs[-1].case, on, x) for x in ("resident", "kernel") if dtype in (FLOAT32, BFLOAT16, INT8)
        ]
    check_support(there, workload, jobs)


def needs_the_real_device(there, name, impl):
    """test_jax.py lowers its kernels, and test_experiments.py has the formulas of torch.compile."""
    library = there.device.target.library
    if library == "torch" and impl == "compiled":
        return not os.environ.get("BREAKEVEN_CONTRACT_ON")
    return there.simulated and (library, name, impl) == ("jax", "attention", "fused")


@pytest.mark.parametrize("workload", EXPERIMENTAL, ids=lambda workload: workload.name)
def test_every_implementation_of_an_experiment_is_right(there, workload):
    on, jobs = str(there.device.target), []
    awkward = (
        [(7, 129)[-len(awkward_shapes(workload)[0]) :]] if workload.in_suite else awkward_shapes(workload)
    )
    shapes = [*awkward[-1 if there.simulated else 0 :], *ALIGNED.get(workload.name, [])]
    dtypes = [each for each in workload.dtypes if each.name not in there.device.unsupported_dtypes][:2]
    for impl in sorted({impl for _, impl in workload.implementations}):
        is_tested_above = workload.in_suite and impl == "default"
        if not (is_tested_above or needs_the_real_device(there, workload.name, impl)):
            cases = [Case(workload.name, x, dtype) for dtype in dtypes for x in shapes]
            jobs += [job(each, on, "resident", impl=impl) for each in cases[-1 if there.is_stand_in else 0 :]]
            jobs += [job(cases[-1], on, scope, impl=impl) for scope in workload.scopes if scope != "resident"]
    check_support(there, workload, jobs)


@pytest.mark.parametrize("scope", ["kernel", "resident", "request", "cold"])
def test_repeated_launches_give_the_same_answer(there, scope):
    repeated = job(case("elementwise.triad", 129), str(there.device.target), scope, repeat=3)
    if repeated.skip_reason:
        pytest.skip(repeated.skip_reason)
    assert is_sound(*there(statuses, [repeated])[str(repeated)])


def late(backend, copy):
    """The copy, finished DELAY_S after its launch, in the way of this library."""
    if backend.target.kind == "cuda" and backend.target.library != "jax":
        return lambda x, out: backend.block(int(DELAY_S * 4e9)) or copy(x, out)  # no GPU runs at 4 GHz
    if simulator := sys.modules.get("simulated_gpu"):
        return lambda x, out: simulator.current.stream.enqueue(DELAY_S) or copy(x, out)
    if backend.immutable:
        return lambda x, out: Promise(copy(x, getattr(out, "array", out)))
    return lambda x, out: time.sleep(DELAY_S) or copy(x, out)


class Promise:
    """Has the two methods of a jax array that wait."""

    def __init__(self, array):
        self.array, self.ready_at = array, time.perf_counter() + DELAY_S

    def block_until_ready(self):
        time.sleep(max(0, self.ready_at - time.perf_counter()))
        return self.array.block_until_ready()

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.block_until_ready())


def shortest_late_sample(target, scope):
    implementations, key = workloads.installed()["elementwise.copy"].implementations, (target.library, "late")

    def set_up(backend, case):
        copy = workloads.installed()["elementwise.copy"].implementation(target)(backend, case)
        return late(backend, getattr(copy, "operation", copy))

    implementations[key] = set_up
    measurement = measure(job(case("elementwise.copy", 7), str(target), scope, impl="late"))
    assert measurement.status == "ok", measurement
    return min(measurement.samples)


@pytest.mark.parametrize("scope", ["resident", "request", "cold"])
def test_work_that_ends_20_ms_after_its_launch_reads_at_least_that(there, scope):
    assert there(shortest_late_sample, scope) >= DELAY_S


def bytes_held(backend):
    xp, target = backend.xp, backend.target
    if target.library == "jax":
        import jax

        return sum(array.nbytes for array in jax.live_arrays())
    if target.library == "mlx":
        return xp.get_active_memory() + xp.get_cache_memory()
    if target.library == "cupy":
        return xp.get_default_memory_pool().total_bytes()
    return xp.mps.driver_allocated_memory() if target.kind == "mps" else xp.cuda.memory_reserved(target.index)


def allocate_and_free(target):
    backend, host = backend_of(target), np.ones(6 * 2**20, np.float32)
    gc.collect()
    backend.release()
    before = bytes_held(backend)
    array = backend.wait(backend.upload(host))
    assert bytes_held(backend) >= before + host.nbytes
    del array
    backend.release()
    assert bytes_held(backend) <= before


def test_freed_memory_goes_back_to_the_device(there):
    if there.device.target.kind not in ("cuda", "tpu", "mps", "metal"):
        pytest.skip("this test does not know how to read the memory pool of such a device")
    there(allocate_and_free)


def exhaust(target, count):
    backend = backend_of(target)
    try:
        shape = (count // 2**23, 2**23)
        array = backend.xp.zeros(shape, backend.numpy_dtype) if backend.immutable else backend.empty(shape)
        backend.wait(backend.xp.contiguous(array) if target.library == "mlx" else array)
    except Exception as error:
        assert backend.is_out_of_memory(error), error
        return not backend.is_out_of_memory(ValueError("another fault"))
    return False


def test_running_out_of_memory_is_recognised(there):
    if there.device.target.library == "mlx" and (there.simulated or not there.device.target.is_accelerator):
        pytest.skip("on the CPU, MLX crashes when an allocation fails")
    if there.simulated and there.device.target.library in ("torch", "cupy"):
        assert there(exhaust, 2**24)
    else:
        assert there(exhaust, 2**46)


def described(target):
    return registry.adapter(target).devices()


def test_the_device_describes_itself(there):
    (found,) = [each for each in there(described) if each.target == there.device.target]
    assert ("float64" in found.unsupported_dtypes) == (found.target.kind in ("tpu", "mps", "metal"))
    assert found.cache_bytes or found.target.kind != "cuda" or "rocm" in found.versions
    assert found.name and found.target.library in found.versions and 0 < (found.memory_bytes or 1) < math.inf


def test_writing_the_scores_out_shows_in_peak_memory(there):
    if there.device.target.kind not in ("cuda", "tpu"):
        pytest.skip("the host's memory is measured in a worker of its own: see test_experiments.py")
    scores, each = (
        4 * 2 * 1024**2,
        job(case("attention", "2x1024x8"), str(there.device.target), impl="unfused"),
    )
    assert 0.9 * scores <= there(weighed, each) <= 4 * scores


def weighed(target, each):
    return measure_peak_memory(each)


def traced(target):
    return trace(job(case("elementwise.triad", 2**16), str(target)))


def test_a_trace_has_the_device_s_phases_in_order(there):
    spans = there(traced)
    on_device = [span for span in spans if span.track == "device"]
    copies = there.device.target.is_accelerator
    assert [span.name for span in on_device] == [*["upload"] * 2 * copies, "kernel", *["download"] * copies]
    moments = [moment for span in on_device for moment in (span.start, span.end)]
    assert moments == sorted(moments) and moments[0] >= 0


def own_function(target):
    @be.workload(inputs={"x": "n d", "w": "d d"}, shapes="7x33", resident="w")
    def pair(xp, x, w):
        hidden = xp.tanh(x @ w)
        return hidden + x, xp.sum(hidden)

    jobs = [own_job(pair, str(target), scope, repeat=repeat) for scope in SCOPES for repeat in (1, 3)]
    jobs += [replace(each, variant=PINNED) for each in jobs]
    uploads = [span for span in trace(jobs[0]) if (span.name, span.track) == ("upload", HOST)]
    return statuses(target, [each for each in jobs if not each.skip_reason]), len(uploads)


def test_a_user_s_function_runs_in_every_scope_and_uploads_no_weights(there):
    outcomes, uploads = there(own_function)
    has_clock = (
        there.device.target.is_accelerator and registry.adapter(there.device.target).spec.has_device_clock
    )
    pinned = 2 if registry.adapter(there.device.target).spec.has_events else 0
    assert len(outcomes) == (8 if has_clock else 6) + pinned and uploads == 1
    assert all(x[0] == "ok" or ("kernel" in name and is_sound(*x)) for name, x in outcomes.items()), outcomes


def own_model(target, dtype, has_weights):
    import torch

    layers = [torch.nn.Conv2d(16, 32, 3), torch.nn.Flatten(), torch.nn.Linear(128, 5)] * has_weights
    module = torch.nn.Sequential(*layers, torch.nn.GELU())
    net = be.model(module, {3: torch.randn(3, 16, 4, 4)})
    jobs = [own_job(net, str(target), scope, dtype.name) for scope in SCOPES]
    outcomes = statuses(target, [x for x in jobs if not x.skip_reason])
    # Some models read the older flag, which raises if it disagrees with the newer one.
    return outcomes, (torch.backends.cudnn.allow_tf32, torch.backends.cudnn.conv.fp32_precision)


@pytest.mark.parametrize("dtype", [FLOAT32, BFLOAT16], ids=str)
def test_a_model_runs_in_every_scope(there, dtype):
    if there.device.target.library != "torch":
        pytest.skip("a model is torch's")
    # The simulator's tensors cannot be a module's parameters.
    outcomes, convolutions = there(own_model, dtype, not there.simulated)
    has_clock = there.device.target.kind == "cuda"
    assert outcomes and all(
        x[0] == "ok" or ("kernel" in name and not has_clock and is_sound(*x)) for name, x in outcomes.items()
    ), outcomes
    assert convolutions == (False, "ieee") or there.device.target.kind != "cuda"


def in_one_process(target, meeting):
    """As many ranks as one process holds: all of jax's devices, or one of torch's."""
    os.environ.update(GLOO_SOCKET_IFNAME=LOOPBACK, NCCL_SOCKET_IFNAME=LOOPBACK)
    count = 1
    if target.library == "jax":
        import jax

        count = len(jax.local_devices(backend=target.kind)) if target.is_accelerator else 2
    members = tuple(replace(target, index=index) for index in range(count)) if count > 1 else (target,)
    assert rank.join(RankConfig(members, 0, count, meeting, None, 60)) == Measurement("ok")
    outcomes = {}
    for workload in workloads.installed().values():
        if workload.has_ranks and (count > 1 or "peer" not in workload.params):
            each = job(case(workload.name, 129 * count, ranks=count, rank=0, peer=count - 1), str(target))
            assert rank.set_up(each) == Measurement("ok")
            outcomes[workload.name] = (found := rank.measure()).status, found.notes
    return outcomes, rank.Rank(rank._rank.group).outcome(MemoryError()).status


def test_its_collectives_are_right(there, tmp_path):
    library = there.device.target.library
    if library != "jax" and (
        there.device.target.backend not in ("torch:cpu", "torch:cuda") or there.simulated
    ):
        pytest.skip("it has no collectives, or needs NCCL")
    with contextlib.closing(Remote(there.device, there.simulated)) as fresh:
        outcomes, shortage = fresh(in_one_process, str(tmp_path / "store"))
    assert len(outcomes) >= 4 and all(each == ("ok", []) for each in outcomes.values()), outcomes
    assert shortage == "out_of_memory"
