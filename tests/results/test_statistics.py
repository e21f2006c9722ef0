import math
from statistics import median

import numpy as np
import pytest
from scipy import stats

from breakeven.results.statistics import interval, ratio_interval


def is_faster(first, second):
    return ratio_interval(first, second)[0] > 1


def test_the_interval_is_student_s_on_the_logs():
    reach = 4.302653 * math.log(2) / math.sqrt(3)
    assert interval([1, 2, 4]) == pytest.approx((2 * math.exp(-reach), 2 * math.exp(reach)))


def test_one_pass_has_no_interval():
    assert interval([1.0]) is None


def test_the_interval_covers_the_true_median_95_times_in_100():
    runs = np.random.default_rng(0).lognormal(0, 0.3, size=(2000, 5)).tolist()
    assert 0.935 < np.mean([low <= 1 <= high for low, high in map(interval, runs)]) < 0.965


def test_the_interval_always_holds_the_reported_median():
    generator = np.random.default_rng(1)
    for _ in range(300):
        passes = generator.choice([1.0, 50.0], size=generator.integers(2, 40)).tolist()
        low, high = interval(passes)
        assert low <= median(passes) <= high


def test_faster_agrees_with_scipy_s_welch_test():
    generator = np.random.default_rng(2)
    for _ in range(300):
        first, second = (generator.lognormal(*generator.random(2), generator.integers(2, 9)) for _ in "12")
        welch = stats.ttest_ind(np.log(first), np.log(second), equal_var=False, alternative="less")
        apart = min(len(first), len(second)) >= 4 and first.max() < second.min()
        assert is_faster(first.tolist(), second.tolist()) == (welch.pvalue < 0.025 or apart)


def test_a_rival_s_stalled_pass_does_not_make_a_tie():
    assert is_faster([1.0, 1.01, 0.99, 1.0, 1.02], [5.0, 5.0, 5.0, 5.0, 500.0])


def test_equal_targets_are_called_unequal_at_most_5_times_in_100():
    pairs = np.random.default_rng(3).lognormal(0, 0.3, size=(4000, 2, 5)).tolist()
    assert np.mean([is_faster(a, b) or is_faster(b, a) for a, b in pairs]) <= 0.05


def test_noiseless_passes_are_compared_by_value():
    assert is_faster([1.0, 1.0], [2.0, 2.0])
    assert not is_faster([1.0, 1.0], [1.0, 1.0])
