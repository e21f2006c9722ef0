"""What every back end must do: on the CPU, on the simulated devices, and on any accelerator present."""

import functools
import gc
import math
import os
import time

import numpy as np
import pytest
from helpers import awkward_shapes, case, device, job, measure
from remote import Remote

from breakeven import workloads
from breakeven.cases import Case
from breakeven.dtypes import BFLOAT16, FLOAT32, FLOATS
from breakeven.measure.discovery import backend_class, choose, discover
from breakeven.targets import DRIVERS, parse_wish

DELAY_S = 0.02


@functools.cache
def remotes():
    if wish := os.environ.get("BREAKEVEN_CONTRACT_ON"):
        return [Remote(choice.device) for choice in choose([parse_wish(wish)], fallback=False)[0]]
    on_cpu = {"tf32": "jax's CPU devices stand in"}
    simulated = [
        device("torch:cuda:1"),
        device("cupy:cuda:1"),
        device("jax:cuda:1", lacks=on_cpu),
        device("jax:tpu:1", lacks=on_cpu | {"float64": "as on a TPU"}),
    ]
    return [*map(Remote, discover(DRIVERS).devices), *(Remote(each, simulated=True) for each in simulated)]


def pytest_generate_tests(metafunc):
    metafunc.parametrize("there", remotes(), ids=str, indirect=True, scope="module")


@pytest.fixture(scope="module")
def there(request):
    yield request.param
    request.param.close()


def backend_of(target, dtype=FLOAT32):
    return backend_class(target.driver)(target, dtype)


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
    if dtype.name in there.device.lacks:
        pytest.skip(there.device.lacks[dtype.name])
    there(round_trip, dtype)


def is_sound(status, error, notes):
    return status == "ok" or notes[0].startswith("too short for jax's device clock")


def statuses(target, jobs):
    measurements = {str(each): measure(each) for each in jobs}
    return {name: (each.status, each.error, each.notes) for name, each in measurements.items()}


@pytest.mark.parametrize("workload", workloads.installed().values(), ids=lambda workload: workload.name)
def test_every_dtype_is_right_at_awkward_sizes(there, workload):
    on, shapes, outcomes = str(there.device.target), awkward_shapes(workload), {}
    for dtype in workload.dtypes:
        jobs = [job(Case(workload.name, shape, dtype), on, "request") for shape in shapes]
        # The other scopes run the same operation, and each costs jax more compiling.
        jobs += [
            job(jobs[-1].case, on, scope) for scope in ("resident", "kernel") if dtype in (FLOAT32, BFLOAT16)
        ]
        if dtype.name not in there.device.lacks:
            outcomes |= there(statuses, [each for each in jobs if not each.obstacle], dtype=dtype)
    if not outcomes:
        pytest.skip("this target does not have the workload")
    assert not {name: outcome for name, outcome in outcomes.items() if not is_sound(*outcome)}


@pytest.mark.parametrize("scope", ["kernel", "resident", "request", "cold"])
def test_repeated_launches_give_the_same_answer(there, scope):
    repeated = job(case("elementwise.triad", 129), str(there.device.target), scope, repeat=3)
    if repeated.obstacle:
        pytest.skip(repeated.obstacle)
    assert is_sound(*there(statuses, [repeated])[str(repeated)])


def late(backend, copy):
    """The copy, finished DELAY_S after its launch, in the way of this library."""
    if backend.target.kind == "cuda" and backend.target.library != "jax":
        return lambda x, out: backend.block(int(DELAY_S * 4e9)) or copy(x, out)  # no GPU runs at 4 GHz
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
        copy = implementations[target.library, "default"](backend, case)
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
    return (
        xp.cuda.memory_reserved(target.index)
        if target.library == "torch"
        else xp.get_default_memory_pool().total_bytes()
    )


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
    if not there.device.target.is_accelerator:
        pytest.skip("a CPU's memory is not pooled")
    there(allocate_and_free)


def exhaust(target, count):
    backend = backend_of(target)
    try:
        backend.wait(
            backend.xp.zeros(count, backend.numpy_dtype) if backend.immutable else backend.empty((count,))
        )
    except Exception as error:
        assert backend.is_out_of_memory(error), error
        return not backend.is_out_of_memory(ValueError("another fault"))
    return False


def test_running_out_of_memory_is_recognised(there):
    if there.simulated and there.device.target.library != "jax":
        assert there(exhaust, 2**24)
    else:
        assert there(exhaust, 2**46)


def described(target):
    return backend_class(target.driver).devices()


def test_the_device_describes_itself(there):
    (found,) = [each for each in there(described) if each.target == there.device.target]
    assert ("float64" in found.lacks) == (found.target.kind == "tpu")
    assert found.cache_bytes or found.target.kind != "cuda"
    assert found.name and found.target.library in found.versions and 0 < (found.memory_bytes or 1) < math.inf
