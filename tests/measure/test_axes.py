"""One definition of an axis reaches the options, the jobs, the workers and the rows."""

import os
import random

import pytest
from helpers import case, choices, job, measure
from own_code import of_x

import breakeven as be
from breakeven.core.params import Params
from breakeven.measure.options import parse_options
from breakeven.measure.planning import plan
from breakeven.workloads import settings
from breakeven.workloads.axes import AXES, Axis, Role


@pytest.mark.parametrize("seed", range(5))
def test_params_read_back_with_their_types(seed):
    draw = random.Random(seed)
    makers = [
        lambda: draw.randrange(-(10**12), 10**12),
        lambda: draw.gauss(0, 1) * 10.0 ** draw.randrange(-30, 30),
        lambda: draw.random() < 0.5,
        lambda: draw.choice(["NT", "true", "1e3", "007", "é ß", "+1", "<b>", "1_0", "a:b. c"]),
    ]
    for _ in range(200):
        values = {name: draw.choice(makers)() for name in ("a", "BLOCK_M", "z9")}
        (first,) = settings.combinations("f", settings.parse_choices(values, []))
        found = Params.parse(str(first))
        assert {key: (type(x), x) for key, x in found.items()} == {k: (type(x), x) for k, x in values.items()}
        assert all(settings.axis(key, [x]).parse(str(x)) == x for key, x in values.items())


@pytest.mark.parametrize("commit", ["0123456", "1234567", "1e34567", "12e3456"])
def test_a_commit_that_looks_like_a_number_stays_as_it_is(commit):
    assert Params.parse(f"revision={commit}") == Params({"revision": commit})


def test_a_new_axis_takes_one_definition(monkeypatch):
    axis = Axis("mood", Role.CONDITION, ("calm", "cross"), environment=lambda word: {"MOOD": word})
    monkeypatch.setitem(AXES, "mood", axis)

    def moody(x):
        return x + len(os.environ.get("MOOD", ""))

    how = {"on": "numpy", "scope": "request", "passes": 1}
    rows = be.run(of_x(moody), params={"mood": "calm,Cross"}, **how).set_index("params")

    assert rows.status.to_dict() == {"": "ok", "mood=cross": "inaccurate"}
    assert be.Machine(rows.reset_index()).place("mine", shape="12x8").params == ""
    with pytest.raises(ValueError, match="did you mean 'cross'"):
        parse_options(params={"mood": "cros"})


def test_test_ids_name_the_axes():
    params = {"cores": 1, "load": "sustained", "staging": "pinned", "stride": 4}
    options = parse_options("gather.strided", shape=64, scope="request", params=params)
    ids = [str(each).partition("request")[2] for each in plan(options, choices("numpy:cpu", "torch:cuda:0"))]

    assert ids == ["-stride4-cores1-threads1-load:sustained", "-stride4-staging:pinned-load:sustained"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workload": "collective", "ranks": 2, "params": {"ranks": 4}}, "give only one of them"),
        ({"params": {"revision": "main"}}, "--against"),
        ({"params": {"cache": "hot"}}, "Valid: warm, cold"),
        ({"params": {"block": 64}}, "unknown param 'block'"),
    ],
)
def test_a_bad_value_names_its_cause(options, message):
    with pytest.raises(ValueError, match=message):
        parse_options(**options)


def test_a_very_long_recurrence_is_right_or_says_why_it_cannot_be():
    assert measure(job(case("peak.fma", f"16x{2**24}", "float64"), "numba:cpu")).status == "ok"
    assert measure(job(case("peak.fma", f"16x{2**17}"), "numba:cpu")).status == "ok"
    assert "float32 would round away" in job(case("peak.fma", f"16x{2**24}"), "numba:cpu").skip_reason
