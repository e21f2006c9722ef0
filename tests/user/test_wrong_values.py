"""A few wrong values make a row inaccurate, and rounding that decides a value does not."""

import re
import tempfile

import numpy as np
import pytest
from helpers import case, case_data, implement, job, measure, own_job
from own_code import assert_ok, of_x

from breakeven.user import checker, harder
from breakeven.workloads.store import ArrayStore

COUNTS = np.random.default_rng(0).integers(0, 10**6, 200_000)


def raced(plain, function, dtype="float32", **more):
    workload = of_x(plain, **{"shapes": "512x512"} | more)
    workload.on("numpy")(function)
    return measure(own_job(workload, impl="handwritten", dtype=dtype))


def spoilt(plain, place, change):
    def function(x):
        y = plain(x)
        y[place] = change(y[place])
        return y

    return function


@pytest.mark.parametrize(
    ("plain", "place", "change", "more"),
    [
        (lambda x: x + 1000, (511, 37), lambda y: y + 2, {}),
        (lambda x: np.exp(3 * x), (3, 4), lambda y: y + 0.5, {}),
        (lambda x: np.tanh(x), (0, 0), lambda y: 2, {"dtype": "float16"}),
        (lambda x: x.argmax(1), (17,), lambda y: 1 - y, {"shapes": "40000x2"}),
        (lambda x: x * 3, (199_999,), lambda y: y + 1, {"inputs": {"x": COUNTS}, "shapes": None}),
    ],
)
def test_one_wrong_value_is_found_with_its_place(plain, place, change, more):
    found = raced(plain, spoilt(plain, place, change), **more)
    assert found.status == "inaccurate" and re.match(rf"1 of the .* at \{list(place)}", found.notes[0])


def test_a_value_that_is_wrong_in_only_some_calls_is_not_taken_for_a_rounding():
    luck = np.random.default_rng(0)
    racy = spoilt(lambda x: x + 1000, (5, 5), lambda y: y + (3 if luck.random() < 0.5 else 0))
    assert "inaccurate" in {raced(lambda x: x + 1000, racy).status for _ in range(16)}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.floor(x * 1000) + 3000,
        lambda x: np.argmax(1 + x.reshape(-1, 2) / 3000, axis=1) + 100,
        lambda x: np.where(x * 0.1 + 90 > 90.01, 1000.0 + 0 * x, 1003),
    ],
)
def test_values_that_rounding_decides_are_not_wrong(function):
    assert all(each.error > 1e-7 for each in assert_ok(of_x(function, shapes="512x512")))


@pytest.mark.parametrize(
    "function",
    [lambda x: np.argsort(x.reshape(-1)), lambda x: x[1][np.argsort(x[0])]],
    ids=["order", "gather"],
)
def test_near_ties_in_a_long_sort_are_not_wrong_but_a_coarser_sort_is(function):
    assert all(checker.TIES in x.notes for x in assert_ok(of_x(function, shapes="2x100000")))
    for dropped_bits in (5, 13):

        def coarser(x, mask=-(2**dropped_bits)):
            return function((x.view(np.int32) & mask).view(np.float32))

        assert raced(function, coarser, shapes="2x100000").status == "inaccurate"


@pytest.mark.parametrize("garbage", [-7, 0, 10**9])
def test_a_near_tie_excuses_only_the_values_that_tie(garbage):
    def careless(x):
        second, first = np.sort(x.astype(float), axis=1)[:, -2:].T
        return np.where(first - second < 0.03 * first, garbage, x.argmax(1))

    assert raced(lambda x: x.argmax(1), careless, "float16", shapes="4000x32").status == "inaccurate"


def test_the_user_s_own_limit_allows_a_share_of_indices_to_differ():
    plain = lambda x: x.argmax(1)  # noqa: E731
    assert raced(plain, spoilt(plain, (3,), lambda y: y + 1), error_limit=0.01).status == "ok"


def test_a_built_in_workload_is_held_to_each_value_too(monkeypatch):
    def add(a, b, out):
        out[...] = a + b
        out[123_456] = 9
        return out

    implement(monkeypatch, "elementwise.add", add)
    found = measure(job(case("elementwise.add", 2**20, "bfloat16")))
    assert found.status == "inaccurate" and "at [123456]" in found.notes[0]


def padded(x):
    out = np.full(x.shape, np.nan, x.dtype)
    out[2:] = (x[2:] + x[1:-1] + x[:-2]) / 3
    return out


def test_nan_is_right_where_the_reference_has_it_and_only_there():
    assert_ok(of_x(padded))
    for wrong in (lambda x: np.nan_to_num(padded(x)), lambda x: padded(x) * np.nan):
        assert raced(padded, wrong).status == "inaccurate"


def test_data_that_float32_cannot_hold_gets_a_hint_of_float64():
    times = 1.7e9 + np.cumsum(np.random.default_rng(0).exponential(3, 500))
    workload = of_x(lambda x: np.diff(x), inputs={"x": times}, shapes=None)
    assert "--dtype float64" in measure(own_job(workload)).notes[1]
    assert_ok(workload, dtype="float64")


def softmax(x):
    powers = np.exp(x - x.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def naive_softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)


def unit_rows(x):
    return x / (np.sqrt((x * x).sum(1, keepdims=True)) + 1e-8)


@pytest.mark.parametrize(
    ("plain", "function", "said"),
    [
        (softmax, naive_softmax, r"100 times as large \(NaN or infinity\)"),
        (
            lambda x: x.var(1),
            lambda x: (x * x).mean(1) - x.mean(1) ** 2,
            "that have 1,000 added .an error of",
        ),
        (unit_rows, lambda x: x / np.linalg.norm(x, axis=1, keepdims=True), "that begin with zeros"),
        (softmax, lambda x: naive_softmax(x - x.max(1)[:, None]), "^$"),
        (naive_softmax, lambda x: naive_softmax(x), "^$"),
    ],
)
def test_a_version_is_tried_on_harder_inputs_where_the_plain_function_holds(plain, function, said):
    workload = of_x(plain, shapes="12x64")
    workload.on("numpy")(function)
    each = own_job(workload, impl="handwritten")
    with tempfile.TemporaryFile() as file:
        trials = list(harder.trials(ArrayStore(file.fileno()), case_data(file, each.case)))
        assert trials and re.search(
            said, harder.parting_note(each.target, "handwritten", each.setting, trials)
        )


def test_integers_that_come_from_integers_by_way_of_floats_may_round_the_other_way():
    workload = of_x(lambda x: (np.sqrt(x) * 3.73).astype(np.int32), inputs={"x": COUNTS}, shapes=None)
    workload.on("torch")(lambda x: (x.sqrt() * 3.73).int())
    found = measure(own_job(workload, "torch:cpu", impl="handwritten"))
    assert found.status == "ok" and found.error > 0
