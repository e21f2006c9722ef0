"""Turns give a row its quiet time, and give two rows their paired verdict."""

import math
import random

import numpy as np
import pytest
from helpers import raced, row

import breakeven as be
from breakeven.measure.samples import Samples, TurnTime
from breakeven.results import turns
from breakeven.results.estimate import of_row, paired_log_ratios, ratio_interval
from breakeven.results.merge import merged
from breakeven.results.ranking import rank_rows
from breakeven.results.reader import read_rows
from breakeven.results.writer import ResultFile


def rivals(seed, factor, passes=5):
    """Two rows that meet the same state of the machine in each round, which is up to twice as slow."""
    generator = np.random.default_rng(seed)
    states = generator.uniform(1, 2, (passes, 1)) * generator.uniform(1, 1.3, (passes, 8))

    def own_noise():
        return np.exp(generator.normal(0, 0.015, (passes, 1)) + generator.normal(0, 0.03, states.shape))

    return raced((states * own_noise()).tolist()), raced((factor * states * own_noise()).tolist(), "jax:cpu")


def test_the_quiet_time_is_the_best_turn_and_the_median_keeps_its_meaning():
    found = raced([[2.0, 1.0, 3.0], [1.1, 4.0, 4.0], [5.0, 5.0, 1.2]])
    assert (found.quiet_s, found.median_s, found.pass_medians) == (1.0, 4.0, [2.0, 4.0, 5.0])
    assert found.quiet_low_s * found.quiet_high_s == pytest.approx(1) and 1.2 < found.quiet_high_s < 1.5


@pytest.mark.parametrize(("factor", "outcome"), [(1.0, "tie"), (1.2, "win")])
def test_rounds_settle_what_the_passes_alone_cannot(factor, outcome):
    for seed in range(10):
        rows = rivals(seed, factor)
        assert rank_rows(rows).outcome == outcome
        assert rank_rows(each._replace(turns_s="") for each in rows).outcome != "tie"


def test_the_interval_of_twins_holds_1():
    intervals = [ratio_interval(*map(of_row, rivals(seed, 1.0, passes=3))) for seed in range(400)]
    assert 0.93 <= np.mean([low <= 1 <= high for low, high in intervals]) <= 0.99


def test_rows_of_different_races_are_not_paired():
    first, second = rivals(0, 1.0)
    assert not paired_log_ratios(
        of_row(first), of_row(second._replace(turns_s=second.turns_s.replace("=", "a=")))
    )


def test_a_file_gives_the_verdict_of_the_run(tmp_path):
    rows = rivals(0, 1.2)
    ResultFile(tmp_path / "box.csv", rows)
    ranking = rank_rows(read_rows(tmp_path / "box.csv"))
    assert (ranking.outcome, ranking.margin) == ("win", rank_rows(rows).margin)


def test_a_stall_on_fresh_pages_names_no_winner():
    stalled, quick = [TurnTime(0.1, is_paging=True)] * 2, [TurnTime(0.01), TurnTime(0.1, is_paging=True)]
    ours = Samples({"0": stalled, "1": quick, "2": quick}, [0.01, 0.1]).row(row(passes=3))
    ranking = rank_rows([ours, raced([[0.02, 0.02]] * 3, "jax:cpu")])
    assert (ours.median_s, ours.quiet_s) == (0.01, 0.01)
    assert (ranking.best.name, ranking.margin) == ("numpy:cpu", pytest.approx(2))


def test_a_call_that_always_takes_fresh_pages_keeps_its_time():
    always = {key: [TurnTime(0.1, is_paging=True)] for key in "012"}
    assert Samples(always, [0.1]).row(row(passes=3)).quiet_s == 0.1


def test_joined_runs_pool_their_turns():
    first, second = raced([[1.0], [1.0]]), raced([[3.0], [3.0], [3.0]])
    (joined,) = merged([first, second._replace(turns_s=second.turns_s.replace("=", "a="))])
    assert (joined.quiet_s, turns.best_turns(turns.parse_turns(joined.turns_s))) == (
        1.0,
        [1.0, 1.0, 3.0, 3.0, 3.0],
    )


@pytest.mark.parametrize("seed", range(10))
def test_any_turns_survive_a_file(tmp_path, seed):
    generator = random.Random(seed)
    times = {
        turns.new_key(): [
            math.nan,
            *(10 ** generator.uniform(-9, 5) for _ in range(generator.randint(1, 20))),
        ]
        for _ in range(generator.randint(1, 9))
    }
    ResultFile(tmp_path / "box.csv", [row(turns_s=turns.format_turns(times))])
    (found,) = read_rows(tmp_path / "box.csv")
    assert turns.parse_turns(found.turns_s) == {
        key: pytest.approx(each, rel=1e-3, nan_ok=True) for key, each in times.items()
    }


@pytest.mark.parametrize("cell", ["1 2", "a=", "a=0", "a=-1", "a=1;", "a=inf", "a=1 x"])
def test_malformed_turns_are_refused_with_their_column(tmp_path, cell):
    ResultFile(tmp_path / "box.csv", [row(turns_s=cell)])
    with pytest.raises(ValueError, match="turns_s"):
        be.load(tmp_path / "box.csv")
