"""What ordinary numpy users write, right and wrong, on each library in this process."""

import functools
import importlib
import math
import random
import re
import sys
import tempfile

import numpy as np
import pytest
import torch
from helpers import case_data, measure, own_job

import breakeven as be
from breakeven.core.errors import UserCodeError
from breakeven.translation.torch_namespace import Namespace
from breakeven.user.fingerprint import fingerprint

LIBRARIES = ("numpy:cpu", "torch:cpu", "jax:cpu")
MATRIX = np.random.default_rng(0).standard_normal((8, 8))


def of_x(formula, **more):
    return be.workload(inputs={"x": "n d"}, shapes="32x8", name="mine", **more)(formula)


def outcomes(own, **how):
    return [measure(own_job(own, on, **how)) for on in LIBRARIES]


def statuses(formula, **how):
    return [each.status for each in outcomes(of_x(formula), **how)]


@pytest.mark.parametrize(
    "formula",
    [
        lambda xp, x: xp.maximum(x, 0) / math.sqrt(8),
        lambda xp, x: xp.exp(x - xp.max(x, axis=1, keepdims=True)),
        lambda xp, x: (x - xp.mean(x, axis=0)) / xp.std(x, axis=0),
        lambda xp, x: (xp.argmax(x, axis=1), {"b": x > 0, "a": [xp.sum(x)]}),
        lambda xp, x: (x, x + 1),
        lambda xp, x: xp.where(x > 0, x, -math.inf),
        lambda xp, x: xp.fft.fft(x),
        lambda xp, x: xp.mean((xp.abs(x) < 10) + 0 * x),
        lambda xp, x: (x + 1, xp.mean(x - xp.mean(x, axis=0), axis=0)),
        lambda xp, x: centring(xp, xp.array(x)) * x,
        lambda xp, x: x + xp.ones(8, dtype=x.dtype),
    ],
)
def test_a_function_runs_on_every_library(formula):
    assert statuses(formula) == ["ok"] * 3


def assigning(xp, x):
    y = x * 2
    y[0] = 1
    return y


def branching(xp, x):
    return x * 2 if xp.sum(x) > 0 else x * 3


@pytest.mark.parametrize(
    ("formula", "refusals"),
    [
        (lambda xp, x: np.tanh(x), [None, "hands torch's arrays to numpy", "does not support ufuncs"]),
        (lambda xp, x: x @ MATRIX.astype("f"), [None, "numpy|ndarray", None]),
    ],
)
def test_what_one_library_cannot_run_is_unsupported_there_alone(formula, refusals):
    for outcome, refusal in zip(outcomes(of_x(formula)), refusals, strict=True):
        assert outcome.status == ("unsupported" if refusal else "ok")
        assert not refusal or re.search(refusal, outcome.notes[0]), outcome.notes


@pytest.mark.parametrize("formula", [assigning, branching, lambda xp, x: float(xp.sum(x)) * x.var(axis=0)])
def test_a_function_of_xp_is_translated_too(formula):
    assert statuses(formula) == ["ok"] * 3


def test_a_library_that_only_makes_a_view_does_not_win():
    assert statuses(lambda xp, x: +x)[:2] == ["ok", "inaccurate"]


def test_numba_s_refusal_names_the_line_and_the_cause():
    outcome = measure(own_job(of_x(lambda xp, x: xp.median(x, axis=0)), "numba:cpu"))
    assert outcome.status == "unsupported" and re.match(
        r"numba cannot compile line \d+: .*median", outcome.notes[0]
    )


def centring(xp, x):
    x -= 1
    return x


@pytest.mark.parametrize("scope", ["resident", "request", "cold"])
def test_an_input_that_is_overwritten_is_fresh_in_every_call(scope):
    found = outcomes(of_x(centring), scope=scope, repeat=3)
    assert [(each.status, each.notes) for each in found] == [("ok", [])] * 3


def test_widening_and_printing_are_noted_and_narrowing_cannot_win():
    widened, *others = outcomes(of_x(lambda xp, x: x / xp.sqrt(8)))
    assert "returns float64, not float32" in widened.notes[0] and not any(each.notes for each in others)
    assert "it prints" in measure(own_job(of_x(lambda xp, x: print("hello") or x + 1))).notes[0]
    narrowed = measure(own_job(of_x(lambda xp, x: (x + 1).astype(xp.float16))))
    assert (narrowed.status, narrowed.notes) == ("inaccurate", ["it returns float16, not float32"])


def remembering(key=lambda x: x.shape, work=lambda x: x * 2):
    results = {}
    return lambda xp, x: results.setdefault(key(x), work(x))


def counting_calls():
    calls = iter(range(9))
    return lambda xp, x: x + next(calls)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        (lambda xp, x: None, "returns nothing"),
        (lambda xp, x: x[:0] + 1, "returns nothing"),
        (lambda xp, x: x.T, "views"),
        (lambda xp, x: (each + 1 for each in x), "returns a generator"),
        (lambda xp, x: "done", "returns a str"),
        (lambda xp, x: torch.from_numpy(x) + 1, "returns a torch.Tensor"),
        (lambda xp, x: xp.log(-1 - x * x), "holds only NaN"),
        (lambda xp, x: x * np.random.rand(8), "another answer on the same inputs"),
        (lambda xp, x: x + random.random(), "another answer on the same inputs"),
        (counting_calls(), "another answer on the same inputs"),
        (lambda xp, x: MATRIX @ MATRIX, "same answer on other inputs"),
        (remembering(), "earlier result"),
        (remembering(lambda x: x.tobytes()), "earlier result"),
        (remembering(work=lambda x: x.argmax(0)), "earlier result"),
        (remembering(work=lambda x: x.sum()), "earlier result"),
    ],
)
def test_what_has_no_honest_time_gets_none(formula, cause):
    with tempfile.TemporaryFile() as file, pytest.raises(UserCodeError, match=cause):
        case_data(file, own_job(of_x(formula)).case)


def test_the_error_is_that_of_the_worst_output():
    def formula(xp, x):
        return x * 1e9, xp.sum(x) * (1 if x.dtype == np.float64 else 1.01)

    outcome = measure(own_job(of_x(formula)))
    assert outcome.status == "inaccurate" and outcome.error == pytest.approx(0.01, rel=1e-3)
    assert measure(own_job(of_x(formula, error_limit={"fp32": 0.02}))).status == "ok"


def test_indices_count_by_the_share_that_differ():
    def formula(xp, x):
        return xp.arange(32) + (xp.arange(32) == 0) * (x.dtype != np.float64) * 1000

    assert measure(own_job(of_x(formula))).error == 1 / 32


@pytest.mark.parametrize(
    ("written", "status"),
    [
        (lambda xp, x: xp.add(x, x), "ok"),
        (lambda xp, x: x * 2.001, "inaccurate"),
        (lambda xp, x: (x * 2)[:1], "inaccurate"),
        (lambda xp, x: x * math.nan, "inaccurate"),
        (lambda xp, x: None, "inaccurate"),
        (lambda xp, x: x.mul_(2), "ok"),
        (remembering(), "inaccurate"),
        (lambda xp, x, out=torch.empty(32, 8): xp.add(x, x, out=out), "ok"),  # noqa: B008
        (lambda xp, x: x.numpy() * 2, "unsupported"),
        (lambda xp, x: x.misspelt(), "failed"),
    ],
)
def test_a_handwritten_implementation_is_held_to_the_plain_function(written, status):
    double = of_x(lambda xp, x: x * 2)
    double.on("torch")(written)
    assert measure(own_job(double, "torch:cpu", "cold", impl="handwritten")).status == status


def test_the_user_s_own_arrays_keep_their_values_and_whole_numbers_their_dtype():
    table = np.abs(MATRIX)

    @be.workload(inputs={"ids": lambda n: np.arange(n) % 8, "table": table, "scale": 0.5}, shapes=[20])
    def look_up(xp, table, ids, scale):
        return xp.log(table[ids]) * scale

    assert [each.status for each in outcomes(look_up)] == ["ok"] * 3
    with tempfile.TemporaryFile() as file:
        made = case_data(file, own_job(look_up, dtype="bfloat16").case)
        assert [each.storage for each in made.streams] == ["bfloat16", "int64"]
        assert np.array_equal(made.reference[0].load(), look_up(np, table, np.arange(20) % 8, 0.5))


@pytest.mark.parametrize(
    "use",
    [
        lambda xp, x: (xp.max(x), xp.min(x, axis=0), xp.var(x), xp.std(x, axis=1, ddof=1, keepdims=True)),
        lambda xp, x: (xp.median(x, axis=0), xp.sort(x, axis=0), xp.cumsum(x), xp.cumsum(x, axis=1)),
        lambda xp, x: (xp.maximum(0.1, x), xp.minimum(x, 0), xp.minimum(x, -x), xp.power(x, 2) * xp.sqrt(2)),
        lambda xp, x: (xp.transpose(x), xp.transpose(x[None], (1, 0, 2)), xp.expand_dims(x, 1), xp.copy(x)),
        lambda xp, x: (xp.zeros(3), xp.eye(2), xp.full(2, 0.1), xp.full((1, 2), 3), xp.linspace(0, 1, 3)),
        lambda xp, x: (xp.arange(3), xp.arange(0, 1, 0.25), xp.array([0.1, 2]), xp.asarray([1]), xp.abs(x)),
        lambda xp, x: (xp.astype(x, xp.int32), xp.take_along_axis(x, xp.argsort(x), -1), xp.dot(x, x.T)),
        lambda xp, x: (xp.dot(x[None], x[0]), xp.dot(x[None], x.T[None]), xp.dot(x, 2.0)),
        lambda xp, x: (xp.where(x > 0, 1, 0.1), xp.where(x > 0, x, 0), xp.array(x), xp.logspace(0, 1, 3)),
    ],
)
def test_names_mean_in_torch_what_they_do_in_numpy(use):
    xp = Namespace(torch.device("cpu"), torch.float64)
    for seed in range(5):
        generator = np.random.default_rng(seed)
        x = generator.standard_normal(generator.integers(2, 7, size=2))
        for ours, theirs in zip(use(xp, torch.tensor(x)), use(np, x), strict=True):
            np.testing.assert_allclose(ours.numpy(), theirs, rtol=1e-12, strict=True)


def double(xp, x):
    return x * 2


declare = functools.partial(be.workload, inputs={"x": "n"}, shapes=[4])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: be.workload(double), "inputs="),
        (lambda: declare(inputs=["x"]), "inputs must be a dict"),
        (lambda: declare(inputs={"x": "n*2"}), "write names or sizes"),
        (lambda: declare(inputs={"x": (4, 4)}), "is a tuple"),
        (lambda: declare(inputs={"x": ["a"]}, shapes=None), "real numbers"),
        (lambda: declare(inputs={"x": MATRIX}), "nothing for shapes to set"),
        (lambda: declare(shapes=None), "give shapes="),
        (lambda: declare(inputs={"x": "n d"}), "must have the form nxd"),
        (lambda: declare(shapes=["0"]), "at least 1"),
        (lambda: declare(resident="y"), "unknown resident input 'y'"),
        (lambda: declare(error_limit=-1), "error_limit must be"),
        (lambda: declare(error_limit={"float": 1}), "unknown dtype"),
        (lambda: declare()(lambda xp, x: x), "cannot name a workload"),
        (lambda: declare(name="a,b")(double), "cannot name a workload"),
        (lambda: declare(name="f")(lambda x: x), r"must take \(xp, x\)"),
        (lambda: declare(name="f")(lambda xp, x, w: x), r"must take \(xp, x\)"),
        (lambda: declare()(double).on("tensorflow"), "unknown target"),
        (lambda: declare()(double).on("torch:cuda:0"), "a kind of device"),
        (lambda: declare()(double).on("torch")(lambda x, y, z: x), "must take"),
        (lambda: be.run(double), "not a workload yet"),
        (lambda: be.run(declare(name="Gemm")(double)), "gemm is a built-in workload"),
        (lambda: be.run([declare()(double), declare()(double)]), "two workloads are called double"),
        (lambda: be.run(declare()(double), shape="4x4"), "takes a shape of the form N"),
        (lambda: be.run(declare(inputs={"x": MATRIX}, shapes=None)(double), shape="4x4"), "one of 8x8"),
        (lambda: be.run(declare(name="f")(lambda xp, x, _=(x for x in ()): x)), "cannot be sent"),
    ],
)
def test_bad_input_names_its_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_the_hash_of_the_code_covers_a_helper_whose_name_starts_like_ours(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    hashes = []
    for body in ("x + 1", "x + 1000"):
        (tmp_path / "breakeven_helpers.py").write_text(f"def helper(x):\n    return {body}\n")
        monkeypatch.delitem(sys.modules, "breakeven_helpers", raising=False)
        names = {"helpers": importlib.import_module("breakeven_helpers")}
        hashes.append(fingerprint([eval("lambda xp, x: helpers.helper(x)", names)]))

    assert hashes[0] != hashes[1]
