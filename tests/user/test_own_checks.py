"""A user's result is checked at any scale, and by their own reference or error if they give one."""

import functools
import re

import numpy as np
import pytest
from helpers import measure, own_job
from own_code import WEIGHTS, assert_ok, of_x, outcomes, stencil

from breakeven.core.errors import UserCodeError


def test_another_order_or_sign_is_named_and_error_can_allow_it():
    def nearest(x):
        return np.argsort(x, axis=1)[:, :3]

    def in_any_order(found, truth):
        return np.mean(np.sort(found) != np.sort(truth))

    for more, status in (({}, "inaccurate"), ({"error": in_any_order}, "ok")):
        workload = of_x(nearest, **more)
        workload.on("torch")(lambda x: x.topk(3, largest=False).indices.flip(1))
        outcome = measure(own_job(workload, "torch:cpu", impl="handwritten"))
        assert outcome.status == status and (more or re.search("another order.*error=", outcome.notes[1]))

    def up_to_sign(found, truth):
        return np.abs(np.abs(found[1]) - np.abs(truth[1])).max()

    for more, status in (({}, "inaccurate"), ({"error": up_to_sign}, "ok")):
        workload = of_x(lambda x: np.linalg.eigh(x.T @ x), **more)
        workload.on("numpy")(lambda x: ((pair := np.linalg.eigh(x.T @ x))[0], -pair[1]))
        outcome = measure(own_job(workload, impl="handwritten"))
        assert outcome.status == status and (more or re.search("other signs.*error=", outcome.notes[1]))


def test_noise_is_not_taken_for_another_order():
    workload = of_x(lambda x: x + 0, shapes="100x100", error_limit=0.1)
    workload.on("numpy")(lambda x: (x + 0.5 * x[::-1]) / 1.12)
    outcome = measure(own_job(workload, impl="handwritten"))
    assert outcome.status == "inaccurate" and "another order" not in str(outcome.notes)


def estimate(spread, count):
    generator = np.random.default_rng()
    halves = generator.uniform(0, 2, count) * generator.integers(0, 2, count) + np.random.rand(count)
    chosen = (
        generator.choice(halves, count // 2, replace=False).mean()
        + generator.permutation(count).mean() / count
    )
    return np.mean(generator.normal(0, spread, count) ** 2) + np.random.randn(count).var() + chosen


def test_a_monte_carlo_estimate_uses_each_library_s_own_generator():
    declare = functools.partial(of_x, estimate, inputs={"spread": 2.0, "count": lambda n: n}, shapes=[50_000])
    found = assert_ok(declare(reference=lambda spread, count: spread**2 + 2.5, error_limit=0.03))
    assert len({each.error for each in found}) == 3
    wrong = outcomes(declare(reference=lambda spread, count: 8.0, error_limit=0.03))
    assert {each.status for each in wrong} == {"inaccurate"}
    with pytest.raises(UserCodeError, match="reference= or error="):
        outcomes(declare())
    seeded = of_x(lambda x: x + np.random.default_rng(1).standard_normal(8))
    assert "own random numbers" in measure(own_job(seeded, "torch:cpu")).notes[1]


@pytest.mark.parametrize("error", [lambda a, b: 1 / 0, lambda a, b: np.allclose(a, b), lambda a, b: a - b])
def test_a_broken_error_function_passes_nothing(error):
    outcome = measure(own_job(of_x(stencil, error=error)))
    assert outcome.status == "inaccurate" and "error= failed" in outcome.notes[0]


@pytest.mark.parametrize(("dtype", "reach"), [("float32", 15), ("float64", 140)])
def test_the_verdicts_do_not_depend_on_the_scale(dtype, reach):
    values = np.random.default_rng(1).uniform(1, 9, (8, 5))

    def spread(x):
        return x.std(axis=1), (x - x.mean(axis=0)).sum(axis=0)

    rivals = {
        "reordered": lambda x: (x[:, ::-1].std(axis=1), (x - x.mean(axis=0))[::-1].sum(axis=0)),
        "zeros": lambda x: (0 * x[:, 0], 0 * x[0]),
        "biased": lambda x: (x.std(axis=1, ddof=1), 0 * x[0]),
        "uncentred": lambda x: (x.std(axis=1), x.sum(axis=0)),
    }
    for power in np.linspace(-reach, reach, 11).round():
        workload = of_x(spread, inputs={"x": values * 10**power}, shapes=None)
        for name, rival in rivals.items():
            workload.on("numpy", name)(rival)
        found = [measure(own_job(workload, dtype=dtype, impl=each)).status for each in ("default", *rivals)]
        assert found == ["ok", "ok", *["inaccurate"] * 3], power


def test_a_chaotic_result_is_not_taken_for_zero():
    workload = of_x(lambda x: np.sin(x * 1e5), inputs={"x": WEIGHTS * 1e12}, shapes=None)
    assert measure(own_job(workload)).status == "inaccurate"
