"""Rare slow calls count: in a row's mean, in the answers, and in both gates."""

import numpy as np
import pytest
from helpers import row, summary

import breakeven as be
from breakeven.comparison.gate import gate
from breakeven.comparison.pairs import compare
from breakeven.comparison.result_sets import ResultSet
from breakeven.comparison.revisions import changes
from breakeven.measure.samples import Samples, TurnTime
from breakeven.measure.worker.sampling import LongRun
from breakeven.results import means, merge, plausibility
from breakeven.results.frames import to_frame
from breakeven.results.reader import Sheet

OWN = {"workload": "mine", "inputs": "1024", "bytes": 8192, "bytes_in": 4096, "bytes_out": 4096}


def timed(seconds, tails=(1, 1, 1), seed=0, **columns):
    generator = np.random.default_rng(seed)
    times = seconds * np.exp(generator.normal(0, 0.01, (len(tails), 8)))
    races = {f"{at:x}": [TurnTime(x) for x in each] for at, each in enumerate(times.tolist())}
    runs = {
        key: LongRun(792, 1.5 * seconds * tail, 1.5 * seconds) for key, tail in zip(races, tails, strict=True)
    }
    return Samples(races, times.ravel().tolist(), None, runs).row(row(passes=len(tails), **OWN | columns))


def test_a_row_s_mean_is_that_of_its_samples_and_its_long_runs():
    generator = np.random.default_rng(0)
    for _ in range(50):
        turns = [generator.lognormal(0, 1, 5).tolist() for _ in range(4)]
        races = {"a": [TurnTime(float(np.median(each)), False, 5, float(np.mean(each))) for each in turns]}
        assert Samples(races, np.concatenate(turns).tolist()).row(row()).mean_s == pytest.approx(
            np.mean(turns)
        )
    assert timed(1e-3, (3, 3, 3)).mean_s == pytest.approx(2.98e-3, rel=0.01)


def test_joined_runs_pool_their_means_unless_one_has_none():
    first, second = timed(1e-3), timed(1e-3, (3, 3, 3), seed=1)
    assert merge.merged([first, second])[0].mean_s == pytest.approx(2e-3, rel=0.02)
    assert merge.merged([first, second._replace(mean_s=None, pass_means_s="")])[0].mean_s is None
    assert means.by_mean(old := row()) is old


@pytest.mark.parametrize(
    ("tails", "is_said"), [((4, 4, 3), True), ((1, 1, 9), False), ((1.3, 1.3, 1.3), False)]
)
def test_the_answers_say_where_the_mean_names_another_winner(tails, is_said):
    rows = [timed(2e-3), timed(1e-3, tails, seed=1, impl="spiky")]
    sentence = "numpy:cpu spiky leads by its median"
    frame = to_frame(Sheet(rows, {}))
    placed = [be.Machine(frame).place(work) for work in ("mine", be.Step("mine", 1024))]
    assert (sentence in " ".join(summary(rows).split())) == is_said
    assert [sentence in " ".join(each.notes) for each in placed] == [is_said] * 2


@pytest.mark.parametrize(
    ("ours", "theirs", "verdict"),
    [
        ((3, 3.4, 2.8), (1, 1, 1), "slower"),
        ((1, 1, 9), (1, 1, 1), "unclear"),
        ((3, 3.1, 2.9), (3, 3, 3), "no slower"),
        ((1.1, 1, 1), (1, 1, 1), "no slower"),
    ],
)
def test_a_branch_with_rare_slow_calls_does_not_pass(ours, theirs, verdict):
    before = timed(1e-3, theirs, params="revision=abc")
    assert [each.verdict for each in changes([timed(1e-3, ours, seed=1), before], 0.05)] == [verdict]
    stored = [ResultSet("box", "box.csv", [timed(1e-3, each)]) for each in (theirs, ours)]
    assert gate(compare(*stored, 0.05), 0.05).passed == (verdict != "slower")


def test_no_cpu_row_has_a_rate_that_its_cores_could_not_reach():
    fast = timed(14e-6, flops=67_108_864, threads=1, cpu_cores=64)  # 4.8 TFLOP/s
    assert "more FLOP/s" in plausibility.flag_suspects([fast])[0].suspect
    measured = plausibility.with_possible_count(fast)
    assert measured.flops is None and "fewer FLOPs" in measured.note
    assert not plausibility.flag_suspects([measured])[0].suspect
    honest = timed(400e-6, flops=67_108_864, threads=1)
    assert plausibility.with_possible_count(honest) is honest
