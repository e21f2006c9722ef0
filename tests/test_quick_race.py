"""`be.race` and `%%race`, on a made-up clock."""

import random
import re

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import torch
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

import breakeven as be
from breakeven.core import clock
from breakeven.measure import in_process, waiting


class Machine:
    """Its speed drifts, and now and then a call is disturbed."""

    def __init__(self, seed=0):
        self.now, self.random, self.speed = 0.0, random.Random(seed), 1.0

    def work(self, seconds, result=None):
        if self.random.random() < 0.02:
            self.speed = self.random.uniform(1, 1.5)
        self.now += (
            seconds
            * self.speed
            * self.random.lognormvariate(0, 0.05)
            * (5 if self.random.random() < 0.01 else 1)
        )
        return result


@pytest.fixture
def machine(monkeypatch):
    made_up = Machine()
    monkeypatch.setattr(clock, "now", lambda: made_up.now)
    return made_up


@pytest.mark.parametrize(
    ("factor", "most_s", "least_wins", "most_wins"), [(2, 1, 20, 20), (1.05, 3, 18, 20), (1, 3, 0, 1)]
)
def test_it_tells_five_percent_apart_and_equals_not(machine, factor, most_s, least_wins, most_wins):
    wins = 0
    for _ in range(20):
        started = machine.now
        answer = be.race(a=lambda: machine.work(factor * 1e-3), b=lambda: machine.work(1e-3))
        wins += answer.outcome == "win"
        assert machine.now - started < most_s and answer.margin == pytest.approx(factor, rel=0.05)
    assert least_wins <= wins <= most_wins


def test_the_answer_has_one_line_for_each_rival(machine):
    def slow():
        machine.work(3e-3)

    answer = be.race(slow, lambda: machine.work(2e-3), **{"<b>": lambda: machine.work(1e-3)})

    assert (answer.best, answer.outcome, list(answer.seconds)) == ("<b>", "win", ["<b>", "#2", "slow"])
    assert re.search(
        r"^<b> is the fastest.*\n  slow +[34].\d\d ms +[23].\d\dx \(2.\d\d to 3.\d\d\)$",
        repr(answer),
        re.DOTALL,
    )
    assert "<b>" not in answer._repr_html_()


def test_a_slow_first_call_is_left_out_and_a_long_call_gets_few_rounds(machine):
    costs = iter([30.0])
    answer = be.race(compiled=lambda: machine.work(next(costs, 1e-3)), long=lambda: machine.work(2.0))
    assert answer.seconds["compiled"] < 2e-3 and machine.now < 30 * 1.7 + 6 * 2 * 1.7


X = np.linspace(1, 2, 1000)
TABLE = pd.DataFrame({"s": ["a", None], "v": [0.3, np.nan]})


@pytest.mark.parametrize(
    ("first", "second", "told"),
    [
        (X, X.astype("float32"), ""),
        (X, torch.tensor(X, dtype=torch.bfloat16, requires_grad=True), ""),
        (X, X.tolist(), ""),
        ({"a": X, 1: 2}, {1: 2.0, "a": jnp.array(X)}, ""),
        (X, None, ""),
        (np.nan, float("nan"), ""),
        (object(), object(), ""),
        (X, np.where(X == 1, 0, X), "1 of its 1,000 values is not the same"),
        (X, X * (1 + 1e-6), "1,000 of its 1,000 values"),
        (X, X[:, None], "its shape is (1000, 1), not (1000,)"),
        ((X, X), X, "it has 1 part, not 2"),
        ({"a": 1}, {"b": 1}, "not equal"),
        (2**60, 2**60 + 1, "not equal"),
        ("text", X, "its shape"),
        (TABLE, TABLE.assign(v=[0.1 + 0.2, np.nan]), ""),
        (TABLE, TABLE.assign(v=[0.3, 0]), "other values are missing"),
        (TABLE, TABLE.set_axis([1, 0]), "its index"),
        (pd.Series(X), X, ""),
        (np.append(X, 1e12), np.append(0 * X, 1e12), "1,000 of its 1,001"),
        (X, torch.tensor(X * 1.07, dtype=torch.bfloat16), "not the same"),
    ],
)
def test_it_says_if_the_results_differ(machine, first, second, told):
    answer = be.race(a=lambda: machine.work(0.02, first), b=lambda: machine.work(0.04, second))
    assert told in " ".join(repr(answer).split()) and bool(answer.differences) == bool(told)


def test_a_shared_output_does_not_hide_a_difference(machine):
    out = np.empty(1000)
    answer = be.race(
        lambda: machine.work(0.02, np.add(X, 1, out)), lambda: machine.work(0.04, np.add(X, 2, out))
    )
    assert list(answer.differences) == ["#2"]


def test_code_that_changes_its_input_is_not_said_to_be_wrong(machine):
    x = X.copy()
    answer = be.race(a=lambda: machine.work(0.02, x.__iadd__(1)), b=lambda: machine.work(0.04, x + 1))
    assert answer.differences == {"b": "a gives another result in each call, so b was not compared with a."}


def test_jax_is_waited_for_even_if_its_result_is_only_stored():
    x, kept = jnp.ones((400, 400)), {}
    for call in (lambda: kept.update(y=x @ x @ x), lambda: kept.update(y=x @ x @ x) or [kept["y"]]):
        in_process.Rival(call).batch(1, [])
        assert kept["y"].is_ready()
    assert waiting.wait_for(X) is None


@pytest.mark.parametrize(
    ("rivals", "message"),
    [
        ([len], "two rivals"),
        ([list, X], "put `lambda:` before it"),
        ([list, lambda: map(abs, X)], "(?s)a map, whose.*rival #2"),
    ],
)
def test_bad_input_names_its_cause(rivals, message):
    with pytest.raises(ValueError, match=message):
        be.race(*rivals)


def test_the_magic_races_the_lines_of_a_cell(machine):
    shell = InteractiveShell(user_ns={"work": machine.work, "y": 1})
    shell.run_line_magic("load_ext", "breakeven")
    cell = (
        "# a comment\ny = work(0.02, y + 1)\n\nz = 2; work(\n  0.04, z)\n"
        "for i in [1]: work(0.06)\ny += work(0.08, 2)\n"
    )

    answer = shell.run_cell_magic("race", "", cell)

    assert list(answer.seconds) == [
        "y = work(0.02, y + 1)",
        "z = 2; work( 0.04, z)",
        "for i in [1]: work(0.06)",
        "y += work(0.08, 2)",
    ]
    assert list(answer.differences) == ["y += work(0.08, 2)"] and shell.user_ns["y"] == 1
    with pytest.raises(UsageError, match="no options"):
        shell.run_cell_magic("race", "-n 3", cell)
