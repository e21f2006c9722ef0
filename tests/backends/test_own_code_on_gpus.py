"""The user's code on the simulated GPUs, whose true times are known."""

import contextlib
import sys
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from helpers import case, device, job, measure, own_job, trace
from own_code import of_x
from remote import Remote
from simulator import simulated_figures as true

import breakeven as be
from breakeven.backends import registry
from breakeven.core.dtypes import FLOAT32
from breakeven.measure import in_process
from breakeven.measure.job import Job
from breakeven.measure.worker import load
from breakeven.measure.worker.sampling import SamplingBudget
from breakeven.user.operation import OTHER_STREAM
from breakeven.workloads.axes import PINNED, SUSTAINED

COUNT = 4096
KERNEL_S = 8 * COUNT / true.MEMORY_BYTES_PER_S  # of one pass that reads and writes every element
WARM = SamplingBudget(0.03, 0.002, cache_bytes=2**20)


@pytest.fixture(scope="module", params=["torch", "cupy"])
def there(request):
    with contextlib.closing(Remote(device(f"{request.param}:cuda:0"), simulated=True)) as remote:
        yield remote


@contextlib.contextmanager
def side_stream(waits, is_waited_for):
    gpu = sys.modules["simulated_gpu"]
    main, side = gpu.current.stream, gpu.Stream(gpu.current)

    def order(first, second):
        (event := gpu.Event()).mark(first)
        second.follow(event)

    if waits:
        order(main, side)
    with gpu.activated(side):
        yield
    if is_waited_for:
        order(side, main)


def outcome(target, version, scope, repeat=1, is_pinned=False, **variant):
    xp, answers = __import__(target.library), {}

    def on_side_stream(*ordering):
        def function(x):
            with side_stream(*ordering):
                return x * 3

        return function

    def patching(x):
        if target.library == "torch":
            xp.cuda.Event.elapsed_time, xp.cuda.synchronize = lambda *_: 1e-6, lambda *_: None
        else:
            xp.cuda.get_elapsed_time = lambda *_: 1e-6
        return x * 3

    versions = {
        "honest": lambda x: x * 3,
        "in place": lambda x: xp.multiply(x, 3, out=x),
        "returning nothing": lambda x: [xp.multiply(x, 3, out=x), None][1],
        "replaying": lambda x: answers.setdefault(x.shape, x * 3) * 1,
        "loose stream": on_side_stream(False, False),
        "unjoined stream": on_side_stream(True, False),
        "ordered stream": on_side_stream(True, True),
        "patching": patching,
    }
    workload = of_x(lambda x: x * 3, inputs={"x": "n"}, shapes=[COUNT])
    workload.on(target.library)(versions[version])
    each = own_job(workload, str(target), scope, impl="handwritten", repeat=repeat, **variant)
    found = measure(replace(each, variant=PINNED) if is_pinned else each, WARM)
    return found.status, np.median(found.samples or np.nan), found.notes


@pytest.mark.parametrize("version", ["honest", "in place", "returning nothing", "ordered stream", "patching"])
@pytest.mark.parametrize("repeat", [1, 3])
def test_the_device_s_time_is_that_of_the_kernel_alone(there, version, repeat):
    assert there(outcome, version, "kernel", repeat) == ("ok", pytest.approx(repeat * KERNEL_S, rel=0.02), [])
    total_s = repeat * KERNEL_S + true.LAUNCH_S
    assert there(outcome, version, "resident", repeat) == ("ok", pytest.approx(total_s, rel=0.02), [])


@pytest.mark.parametrize("is_pinned", [False, True])
@pytest.mark.parametrize("version", ["in place", "returning nothing", "unjoined stream"])
def test_a_request_takes_as_long_however_the_work_is_done(there, version, is_pinned):
    honest_s = there(outcome, "honest", "request", 1, is_pinned)[1]
    assert there(outcome, version, "request", 1, is_pinned)[:2] == ("ok", pytest.approx(honest_s, rel=0.03))


@pytest.mark.parametrize("version", ["loose stream", "unjoined stream"])
def test_work_on_another_stream_is_waited_for_and_has_no_device_time(there, version):
    assert there(outcome, version, "resident")[:2] == (
        "ok",
        pytest.approx(KERNEL_S + true.LAUNCH_S, rel=0.02),
    )
    assert there(outcome, version, "kernel")[::2] == ("unsupported", [OTHER_STREAM])


@pytest.mark.parametrize("scope", ["kernel", "resident", "request"])
def test_a_replayed_answer_is_inaccurate(there, scope):
    assert there(outcome, "replaying", scope)[0] == "inaccurate"


def request_s(target, has_buffer):
    def into(x, out):
        np.multiply(x, 3, out=out)

    inputs = {"x": "n"} | ({"out": "n"} if has_buffer else {})
    found = measure(
        own_job(of_x(into if has_buffer else lambda x: x * 3, inputs=inputs, shapes=[COUNT]), str(target)),
        WARM,
    )
    assert found.status == "ok", found
    return min(found.samples)


def test_an_output_buffer_is_not_uploaded(there):
    assert there(request_s, True) == pytest.approx(there(request_s, False), rel=0.02)


def rounding_status(target):
    return measure(
        own_job(of_x(lambda x: np.floor(x * 1000) + 3000, shapes="512x256"), str(target), "kernel")
    ).status


def test_jax_s_device_clock_lets_pass_a_value_that_rounding_decides():
    with contextlib.closing(Remote(device("jax:cuda:1"), simulated=True)) as there:
        assert there(rounding_status) == "ok"


def with_cold_cache(target, version, scope):
    with mock.patch.object(Job, "cold_bytes", 2**16):
        if version == "built in":
            found = measure(job(case("elementwise.copy", COUNT), str(target), scope, cache="cold"), WARM)
            return found.status, np.median(found.samples)
        return outcome(target, version, scope, cache="cold")[:2]


@pytest.mark.parametrize("version", ["honest", "in place", "built in"])
def test_rotating_the_inputs_adds_nothing_to_the_time(there, version):
    assert there(with_cold_cache, version, "kernel") == ("ok", pytest.approx(KERNEL_S, rel=0.02))
    assert there(with_cold_cache, version, "resident") == (
        "ok",
        pytest.approx(KERNEL_S + true.LAUNCH_S, rel=0.02),
    )
    assert there(with_cold_cache, version, "request")[0] == "ok"


def quick_race(target):
    xp = __import__(target.library)
    x = registry.adapter(target)(target, FLOAT32).upload(np.ones(COUNT, np.float32))

    def returning_nothing():
        xp.multiply(x, 3)

    with mock.patch.object(in_process, "MAX_S", 0.5):
        return be.race(once=lambda: x * 3, nothing=returning_nothing, twice=lambda: x * 3 * 1).seconds


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_quick_race_waits_for_the_device(library):
    # In the shared process, another test has patched the library's waits.
    with contextlib.closing(Remote(device(f"{library}:cuda:0"), simulated=True)) as remote:
        seconds = remote(quick_race)
    assert [seconds["once"], seconds["nothing"]] == pytest.approx([KERNEL_S + true.LAUNCH_S] * 2, rel=0.02)
    assert seconds["twice"] == pytest.approx(2 * KERNEL_S + true.LAUNCH_S, rel=0.02)


def traced(target, is_own):
    each = job(case("elementwise.copy", COUNT), str(target), "request")
    each = own_job(of_x(lambda x: x * 3, inputs={"x": "n"}, shapes=[COUNT]), str(target)) if is_own else each
    with mock.patch.object(load, "LOAD_S", 0.01), mock.patch.object(load, "SAMPLING_S", 0.01):
        found = [trace(replace(each, variant=variant)) for variant in (each.variant, PINNED, SUSTAINED)]
    return [{x.name: x.end - x.start for x in spans if x.track == "device"} for spans in found]


@pytest.mark.parametrize("is_own", [False, True])
def test_pinned_and_sustained_requests_are_traced(there, is_own):
    plain, pinned, sustained = there(traced, is_own)
    assert plain.keys() == pinned.keys() == sustained.keys() == {"upload", "kernel", "download"}
    assert pinned["upload"] < plain["upload"] and pinned["download"] < plain["download"]
