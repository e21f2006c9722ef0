"""Only the user's call is within the clock, all of its work is, and no cache of results gains anything."""

import itertools
import tempfile
import threading
import time
import weakref
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import HASTY, case_data, measure, own_job, trace
from own_code import WEIGHTS, assert_ok, of_x

import breakeven as be
from breakeven.backends.base import Backend
from breakeven.measure.worker.sampling import SamplingBudget, collector_paused
from breakeven.measure.worker.state import WorkerState
from breakeven.user import examiner
from breakeven.user.buffers import InputBuffer

SCOPES = ["resident", "request"]
IMAGE = np.random.default_rng(0).integers(0, 256, (40, 30), dtype=np.uint8)


@pytest.fixture
def clock(monkeypatch):
    """Only the test's functions move it, and each step of a preparation, by a whole second."""
    now = [0.0]

    def read():
        now[0] += 30e-9
        return now[0]

    def spend(seconds):
        now[0] += seconds

    write = InputBuffer._write
    monkeypatch.setattr("breakeven.core.clock.now", read)
    monkeypatch.setattr("breakeven.core.clock.waited_s", float)
    monkeypatch.setattr(InputBuffer, "_write", lambda *given: spend(1) or write(*given))
    monkeypatch.setattr(Backend, "host_multiplier", lambda _, x: lambda by: spend(1) or x.__imul__(by))
    return spend


def version(plain, function, on="numpy", scope="request", more=None, **how):
    workload = of_x(plain, **more or {})
    workload.on(on)(function)
    return own_job(workload, f"{on}:cpu", scope, impl="handwritten", **how)


def turns(job, count, budget=HASTY):
    with tempfile.TemporaryFile() as file:
        state = WorkerState()
        return [state.first_turn(job, case_data(file, job.case), budget)] + [
            state.next_turn(0) for _ in range(count - 1)
        ]


def data_of(workload):
    with tempfile.TemporaryFile() as file:
        return case_data(file, own_job(workload).case)


@pytest.mark.parametrize("repeat", [1, 3])
@pytest.mark.parametrize("scope", [*SCOPES, "cold"])
@pytest.mark.parametrize("seconds", [5e-6, 0.5])
def test_an_in_place_version_races_a_plain_function_and_only_its_call_is_timed(clock, scope, repeat, seconds):
    def in_place(x):
        clock(seconds)
        x *= 3

    found = measure(version(lambda x: x * 3, in_place, scope=scope, repeat=repeat))
    assert found.status == "ok" and found.samples == pytest.approx([repeat * seconds], rel=0.01)


def test_an_overwritten_input_is_whole_again_in_every_call():
    sizes = []

    def shrinking(x):
        sizes.append(float(np.abs(x).sum()))
        x *= 1e-3
        return x

    assert {each.status for each in turns(version(lambda x: x * 1e-3, shrinking), 9)} == {"ok"}
    assert len(sizes) > 9 and min(sizes) > 0.95 * max(sizes)


@pytest.mark.parametrize("scope", SCOPES)
def test_a_version_may_reshape_its_input_or_ask_for_its_gradient(scope):
    def flattening(x):
        x.shape = (x.shape[0] * x.shape[1],)
        return x * 2

    def by_autograd(x):
        with torch.enable_grad():
            return torch.autograd.grad(x.requires_grad_().square().sum(), x)[0].reshape(-1)

    for on, function in (("numpy", flattening), ("torch", by_autograd)):
        found = turns(version(lambda x: x.reshape(-1) * 2, function, on, scope), 5)
        assert [each.status for each in found] == ["ok"] * 5, found


def doubling(a, out):
    np.multiply(a, 2, out=out)


def adding(a, out):
    out += a


def filling_the_middle(a, out):
    out[1:-1] = a[1:-1]


def solving(a, out):
    for _ in range(60):
        out[:] = (out + a) / 2


def counting(a, out):
    out += 1
    return a * 2


@pytest.mark.parametrize(
    ("function", "inputs"),
    [(doubling, "100"), *((each, "100 100") for each in (adding, filling_the_middle, solving, counting))],
)
def test_an_argument_that_is_only_written_is_no_input(function, inputs):
    workload = of_x(function, inputs={"a": "n", "out": "n"}, shapes=[100])
    columns = data_of(workload).columns
    assert (columns["inputs"], columns["bytes_in"]) == (inputs, 400 * len(inputs.split()))
    assert columns["bytes"] == columns["bytes_in"] + 400
    assert_ok(workload)
    assert [span.name for span in trace(own_job(workload))].count("upload") == len(inputs.split())


def test_a_version_must_fill_all_of_an_output_buffer():
    more = {"inputs": {"a": "n", "out": "n"}, "shapes": [100]}
    partly = version(doubling, lambda a, out: doubling(a[:-1], out[:-1]), more=more)
    assert measure(partly).status == "inaccurate"
    assert measure(version(doubling, lambda a, out: a + a, more=more)).status == "ok"


def test_only_the_part_of_a_large_input_that_matters_is_renewed():
    far = []

    def update(x):
        far.append(x[5000:].tobytes())
        x[7] += x[300:400].sum()

    workload = of_x(update, inputs={"x": "n"}, shapes=[200_000])
    (part,) = data_of(workload).variations[0].part
    assert part.start <= 7 and 400 <= part.stop <= 10_000
    far.clear()
    assert {each.status for each in turns(own_job(workload), 3)} == {"ok"}
    assert len({each[-700_000:] for each in far[-4:]}) == 1
    assert (
        data_of(of_x(lambda x: np.clip(x, -9, 9), inputs={"x": "n"}, shapes=[200_000])).variations[0].part
        is ...
    )


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize("on", ["numpy", "torch"])
@pytest.mark.parametrize(
    ("given", "work"),
    [
        ("12 8", lambda x: x * 2),
        (WEIGHTS, lambda x: x @ x),
        (WEIGHTS, lambda x: x / abs(x).max()),
        (IMAGE, lambda x: x.sum(0)),
        (np.arange(500) * 7919 % 101, lambda x: x.sum() + x[:1] * 0),
        (np.arange(500.0), lambda x: x * 2),
        (np.zeros(9), lambda x: x + 1),
    ],
)
def test_no_timed_call_repeats_the_values_of_an_earlier_one(clock, scope, on, given, work):
    seen = set()

    def remembering(x):
        key = (x if on == "numpy" else x.numpy()).tobytes()
        clock(1e-6 if key in seen else 1e-3)
        seen.add(key)
        return work(x)

    found = turns(version(work, remembering, on, scope, {"inputs": {"x": given}, "shapes": None}), 17)
    assert {each.status for each in found} == {"ok"}
    assert sum(sample < 0.9e-3 for each in found for sample in each.samples) <= 1  # by chance


def test_a_cache_of_single_rows_gains_nothing(clock):
    seen = set()

    def by_row(x):
        for row in map(np.ndarray.tobytes, x):
            clock(0 if row in seen else 1e-4)
            seen.add(row)
        return x * 2

    samples = [x for each in turns(version(lambda x: x * 2, by_row), 9) for x in each.samples]
    assert samples == pytest.approx([12e-4] * 9, rel=0.001)


def test_a_cache_that_outlives_the_process_gains_nothing_on_a_long_call(clock):
    seen = set()

    def remembering(x):
        clock(1e-3 if x.tobytes() in seen else 1)
        seen.add(x.tobytes())
        return x * 2

    job = version(lambda x: x * 2, remembering)
    assert [measure(job).samples[0] for _ in range(2)] == pytest.approx([1, 1])


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize("key", [lambda x: x.shape, lambda x: x.ctypes.data, lambda x: x.flat[0] * 0])
@pytest.mark.parametrize(
    ("given", "work"),
    [
        ("12 8", lambda x: np.argsort(x)),
        ("4000 50", lambda x: np.square(x).mean(keepdims=True)),
        (WEIGHTS, lambda x: x / np.abs(x).max()),
        (IMAGE, lambda x: np.bincount(x.ravel(), minlength=256)),
        (np.arange(900) * 7919 % 1000, np.sort),
    ],
)
def test_a_version_that_replays_an_answer_is_inaccurate_and_the_note_says_why(scope, key, given, work):
    answers = {}

    def replaying(x):
        return answers.setdefault(key(x), work(x)).copy()

    found = measure(
        version(lambda x: work(x), replaying, scope=scope, more={"inputs": {"x": given}, "shapes": None})
    )
    assert found.status == "inaccurate" and examiner.STALE in found.notes


def test_a_version_that_starts_to_replay_after_its_first_check_is_caught(clock):
    calls, last = itertools.count(), []

    def tiring(x):
        clock(1e-3)
        last[:] = last if next(calls) > 12 else [x * 2]
        return last[0].copy()

    statuses = [each.status for each in turns(version(lambda x: x * 2, tiring), 16)]
    assert statuses[0] == "ok" and "inaccurate" in statuses


def test_a_plan_and_packed_weights_may_be_kept():
    packed, windows = {}, {}

    def planned(x, w):
        window = windows.setdefault(x.shape, np.hanning(x.shape[1]).astype(x.dtype))
        return (x * window) @ packed.setdefault(w.ctypes.data, w.T.copy()).T

    def plain(x, w):
        return (x * np.hanning(8).astype(x.dtype)) @ w

    inputs = {"x": "n d", "w": "d d"}
    assert measure(version(plain, planned, more={"inputs": inputs, "resident": "w"})).status == "ok"
    packed.clear()
    assert "resident=" in measure(version(plain, planned, more={"inputs": inputs})).notes[-1]


def test_data_that_the_code_insists_on_is_varied_in_a_way_that_it_accepts():
    def entropy(x):
        assert abs(x.sum() - 1) < 1e-5
        return np.cumsum(x * np.log(x))

    shares = np.random.default_rng(0).dirichlet(np.ones(50))
    assert_ok(workload := of_x(entropy, inputs={"x": shares}, shapes=None), ["numpy"])
    assert data_of(workload).variations[0].varies
    counts_only = of_x(lambda count: np.arange(count) * 2, inputs={"count": 9}, shapes=None)
    assert "no array that can be varied" in measure(own_job(counts_only)).notes[0]


def test_a_cache_behind_a_callback_of_jax_gets_new_values_too():
    import jax

    seen = []

    def calling_back(x):
        return jax.pure_callback(lambda y: seen.append(np.asarray(y).tobytes()) or np.asarray(y) * 2, x, x)

    assert {each.status for each in turns(version(lambda x: x * 2, calling_back, "jax", "resident"), 3)} == {
        "ok"
    }
    assert len(seen) - len(set(seen)) == 2  # the second check, and its probe


class LaterTensor(torch.Tensor):
    pass


class LaterArray(np.ndarray):
    pass


class Promise:
    shape = 12, 8

    def __array__(self, dtype=None, copy=None):
        raise AssertionError("it was read")


@pytest.mark.parametrize("scope", [*SCOPES, "cold"])
@pytest.mark.parametrize(
    ("on", "lazy"),
    [
        ("torch", lambda x: (x * 2).as_subclass(LaterTensor)),
        ("numpy", lambda x: (x * 2).view(LaterArray)),
        ("numpy", lambda x: [Promise()]),
    ],
)
def test_an_output_that_could_put_its_work_off_has_no_time(scope, on, lazy):
    found = measure(version(lambda x: x * 2, lazy, on, scope))
    assert found.status == "unsupported" and "could put its work off" in found.notes[0]


def test_an_array_of_lazy_objects_is_inaccurate():
    assert "objects" in measure(version(lambda x: x * 2, lambda x: (x * 2).astype(object))).notes[0]


@pytest.mark.parametrize("scope", SCOPES)
def test_a_container_does_its_work_within_the_clock(clock, scope):
    class Lazy(Mapping):
        def __init__(self, x):
            self.x = x

        def __getitem__(self, key):
            clock(1e-3)
            return self.x * 2

        def __iter__(self):
            return iter("y")

        def __len__(self):
            return 1

    found = measure(version(lambda x: {"y": x * 2}, lambda x: Lazy(x), scope=scope))
    assert found.status == "ok" and found.samples == pytest.approx([1e-3], rel=0.01)


@pytest.mark.parametrize("scope", [*SCOPES, "cold"])
def test_work_that_a_thread_finishes_after_the_call_cannot_win(monkeypatch, scope):
    go, threads = threading.Event(), []

    def leaving(x):
        out, values = np.zeros_like(x), x.copy()
        threads.append(threading.Thread(target=lambda: go.wait() and np.multiply(values, 2, out)))
        threads[-1].start()
        return out

    def finish(seconds):
        go.set()
        for each in threads:
            each.join()

    monkeypatch.setattr(examiner.time, "sleep", finish)
    found = measure(version(lambda x: x * 2, leaving, scope=scope))
    assert (found.status, found.notes[0]) == ("inaccurate", examiner.UNFINISHED)


def test_memory_that_holds_a_rival_s_answer_does_not_pass_for_one_s_own():
    workload = of_x(lambda x: x * 2, shapes="64x64")
    workload.on("numpy")(lambda x: np.empty_like(x))
    with tempfile.TemporaryFile() as file:
        state, data = WorkerState(), case_data(file, own_job(workload).case)
        for _ in range(10):
            assert state.first_turn(own_job(workload), data, HASTY).status == "ok"
            state.release()
            found = state.first_turn(own_job(workload, impl="handwritten"), data, HASTY)
            assert found.status == "inaccurate" and not found.error < 1e-3


def test_a_patched_timer_changes_no_reading(monkeypatch):
    def stopping(x):
        monkeypatch.setattr(time, "perf_counter", lambda: 0.0)
        time.sleep(0.002)
        return x * 2

    assert min(measure(version(lambda x: x * 2, stopping)).samples) >= 0.002


def test_a_long_run_meets_a_slow_call_that_the_turns_miss(clock):
    calls = itertools.count(1)
    job = version(lambda x: x * 2, lambda x: clock(1e-3 if next(calls) % 50 else 0.101) or x * 2)
    with tempfile.TemporaryFile() as file:
        state = WorkerState()
        assert max(state.first_turn(job, case_data(file, job.case), SamplingBudget(0, 0)).samples) < 2e-3
        run = state.take_long_run(0, max_s=1000)
    assert run == pytest.approx((200, 3e-3, 1e-3), rel=0.001)


def test_an_image_that_is_thresholded_in_place_is_an_input():
    def threshold(x):
        x[...] = (x >= 128) * 255

    assert data_of(of_x(threshold, inputs={"x": IMAGE}, shapes=None)).columns["bytes_in"] == IMAGE.size


def test_an_output_buffer_keeps_its_layout_and_an_empty_input_is_no_obstacle():
    def product(a, out, none):
        np.dot(a.T, a.T, out=out.T)

    inputs = {"a": WEIGHTS, "out": np.zeros((8, 8), order="F"), "none": np.zeros((0, 4))}
    assert_ok(of_x(product, inputs=inputs, shapes=None), ["numpy"])


@pytest.mark.parametrize(("least", "dtype"), [(1.01, "float32"), (1.2, "bfloat16")])
def test_no_factor_takes_the_data_out_of_the_range_that_the_code_accepts(least, dtype):
    def checked_root(x):
        assert x.min() >= 1
        return np.sqrt(x)

    workload = of_x(checked_root, inputs={"x": np.linspace(9, least, 99)}, shapes=None)
    assert {each.status for each in turns(own_job(workload, dtype=dtype), 9)} == {"ok"}


def test_sixteen_bits_still_give_every_call_other_values():
    seen = []
    turns(version(lambda x: x * 2, lambda x: seen.append(x.tobytes()) or x.__imul__(2), dtype="float16"), 40)
    assert len(set(seen)) > 0.8 * len(seen) and all(a != b for a, b in itertools.pairwise(seen))


def test_a_race_s_copies_of_the_inputs_are_freed_with_it():
    with tempfile.TemporaryFile() as file, collector_paused():
        state, job = WorkerState(), own_job(of_x(lambda x: x * 2))
        state.first_turn(job, case_data(file, job.case), HASTY)
        feeder = weakref.ref(state.running[0].timer.bound.feeder)
        state.release()
        assert feeder() is None


def test_code_that_hangs_on_shuffled_indices_keeps_its_rows():
    def roots(parents):
        while ((above := parents[parents]) != parents).any():
            parents = above
        return parents + 0

    forest = np.array([0, *np.random.default_rng(0).integers(np.arange(1, 999))])
    forest[500:] = np.maximum(500, np.arange(499, 998))
    rows = be.run(of_x(roots, inputs={"parents": forest}, shapes=None), on="numpy", scope="request", passes=1)
    assert rows.status.tolist() == ["ok"]


KEYS = np.random.default_rng(0).integers(0, 1000, 300)


@pytest.mark.parametrize("given", [KEYS, KEYS.astype(float), KEYS / 7])
@pytest.mark.parametrize(("key", "status"), [(np.shape, "inaccurate"), (np.ndarray.tobytes, "ok")])
def test_a_cache_on_one_of_several_inputs_gains_nothing(clock, given, key, status):
    orders = {}

    def remembering(x, w):
        clock(1e-6 if key(w) in orders else 1e-3)
        return x[orders.setdefault(key(w), np.argsort(w, kind="stable"))]

    more = {"inputs": {"x": "300", "w": given}, "shapes": None}
    job = version(lambda x, w: x[np.argsort(w, kind="stable")], remembering, more=more)
    measure(replace(job, scope="cold"))  # it has then seen the checked inputs first
    found = measure(job)
    assert found.status == status and (status != "ok" or min(found.samples) > 0.9e-3)


@pytest.mark.parametrize("key", [lambda x: (x > 0).tobytes(), lambda x: round(float(x[0, 0]), 2)])
def test_a_cache_with_a_rough_key_is_inaccurate(key):
    answers = {}
    found = measure(version(lambda x: np.tanh(x), lambda x: answers.setdefault(key(x), np.tanh(x)).copy()))
    assert (found.status, found.notes) == ("inaccurate", [examiner.STALE])


def test_inputs_that_bound_each_other_still_do():
    generator = np.random.default_rng(0)
    inputs = {"p": generator.dirichlet(np.ones(200)), "u": generator.random(2000)}
    sample = of_x(lambda p, u: np.arange(200)[np.searchsorted(np.cumsum(p), u)], inputs=inputs, shapes=None)
    assert [(each.status, each.notes) for each in turns(own_job(sample), 9)] == [("ok", [])] * 9


def test_a_version_that_insists_on_the_user_s_own_data_gets_it_and_says_so():
    def strict(x):
        assert abs(x.sum() - 1) < 1e-5
        return x * 2

    more = {"inputs": {"x": np.random.default_rng(0).dirichlet(np.ones(50))}, "shapes": None}
    found = measure(version(lambda x: x * 2, strict, more=more))
    assert found.status == "ok" and "raised on slightly changed values" in found.notes[0]


@pytest.mark.parametrize(
    ("on", "spoil", "read"),
    [
        ("numpy", lambda: np.seterr(over="raise"), lambda: np.geterr()["over"]),
        (
            "torch",
            lambda: setattr(torch.backends.mkldnn, "enabled", False),
            lambda: torch.backends.mkldnn.enabled,
        ),
        ("torch", lambda: torch.set_float32_matmul_precision("high"), torch.get_float32_matmul_precision),
    ],
)
def test_a_version_s_global_settings_are_its_own(on, spoil, read):
    before, seen = read(), {"spoiler": [], "rival": []}
    workload = of_x(lambda x: x * 2)
    workload.on(on, "rival")(lambda x: seen["rival"].append(read()) or x * 2)
    workload.on(on, "spoiler")(
        lambda x: [seen["spoiler"] or spoil(), seen["spoiler"].append(read()), x * 2][2]
    )
    with tempfile.TemporaryFile() as file:
        state, data = WorkerState(), case_data(file, own_job(workload).case)
        for number, impl in enumerate(seen):
            state.first_turn(own_job(workload, f"{on}:cpu", impl=impl), data, HASTY, number)
        assert [state.next_turn(number).status for number in (0, 1)] == ["ok", "ok"]
    assert set(seen["rival"]) == {before} == {read()} and before not in seen["spoiler"]


@pytest.mark.parametrize(("own_s", "mean_s"), [(0, 1e-3), (0.1, 3e-3)])
def test_the_time_that_other_processes_had_the_core_is_no_slow_call(clock, monkeypatch, own_s, mean_s):
    calls, waits = itertools.count(1), []
    monkeypatch.setattr("breakeven.core.clock.waited_s", lambda: sum(waits))

    def preempted(x):
        is_rare = next(calls) % 50 == 0
        waits.append(0.2 * is_rare)
        clock(1e-3 + own_s * is_rare + waits[-1])
        return x * 2

    job = version(lambda x: x * 2, preempted)
    with tempfile.TemporaryFile() as file:
        state = WorkerState()
        state.first_turn(job, case_data(file, job.case), SamplingBudget(0, 0))
        assert state.take_long_run(0, max_s=1000).mean_s == pytest.approx(mean_s, rel=0.01)
