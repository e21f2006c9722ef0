"""The error rates of a race against a revision, on seeded rounds that share the machine's noise."""

import numpy as np
import pytest
from helpers import raced

from breakeven.comparison.revisions import changes, fails_gate


def verdicts(seed, slowdown, passes=10, functions=20):
    generator, rows = np.random.default_rng(seed), []
    for number in range(functions):
        states = generator.uniform(1, 2, (passes, 4))
        for params, factor in (("revision=abc", 1), ("", slowdown if number == 0 else 1)):
            times = factor * states * np.exp(generator.normal(0, 0.02, (passes, 1)))
            rows.append(raced(times.tolist(), workload=f"f{number}", params=params))
    return [each.verdict for each in changes(rows, 0.05)]


@pytest.mark.parametrize("passes", [3, 10])
def test_identical_code_is_seldom_called_slower(passes):
    assert sum("slower" in verdicts(seed, 1.0, passes) for seed in range(40)) <= 2


@pytest.mark.parametrize(("slowdown", "verdict"), [(1.1, "slower"), (0.9, "faster"), (1.01, "no slower")])
def test_a_change_in_one_function_gets_its_verdict(slowdown, verdict):
    assert sum(verdicts(seed, slowdown)[0] == verdict for seed in range(20)) >= 19


def test_a_row_that_the_budget_left_out_fails_the_gate():
    rows = [raced([[1.0], [1.0], [1.0]], workload="mine", params=x) for x in ("", "revision=abc")]
    found = list(changes(rows, 0.05))
    assert not fails_gate(found, 0) and fails_gate(found, 1)
