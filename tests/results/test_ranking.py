import pytest
from helpers import raced, row

from breakeven.results.estimate import of_row, total
from breakeven.results.ranking import Entry, Ranking, Tally, deciding_scopes, group_sizes, rank_rows

STEADY, NOISY = (1, 1.005, 0.995, 1.002, 0.998), (1, 1.5, 0.7, 1.2, 0.8)


def timed(target, seconds, passes=STEADY, **columns):
    return row(target, [seconds * each for each in passes], **columns)


def typed(target, seconds):
    return row(target, [seconds])._replace(pass_medians_s="")


@pytest.mark.parametrize(
    ("best", "rival", "outcome"),
    [
        (timed("a:cpu", 1), timed("b:cpu", 1.2), "win"),
        (timed("a:cpu", 1), timed("b:cpu", 1.05), "tie"),
        (timed("a:cpu", 1), timed("b:cpu", 1), "tie"),
        (timed("a:cpu", 1, NOISY), timed("b:cpu", 1.2, NOISY), "unclear"),
        (timed("a:cpu", 1, NOISY), timed("b:cpu", 1, NOISY), "unclear"),
        (typed("a:cpu", 1), typed("b:cpu", 1.11), "win"),
        (typed("a:cpu", 1), typed("b:cpu", 1.09), "unclear"),
        (timed("a:cpu", 1), timed("b:cpu", 5, [1]), "unclear"),
        (timed("a:cpu", 1), timed("b:cpu", 6, [1]), "win"),
        (timed("a:cpu", 1, [1]), timed("b:cpu", 9, [1]), "unclear"),
        (timed("a:cpu", 1, [1]), timed("b:cpu", 11, [1]), "win"),
    ],
)
def test_the_outcome_of_two(best, rival, outcome):
    ranking = rank_rows([rival, best])

    assert (ranking.best.name, ranking.outcome, ranking.decisive) == ("a:cpu", outcome, outcome == "win")


def test_a_win_must_hold_against_every_rival_and_not_only_the_runner_up():
    ranking = rank_rows([timed("a:cpu", 1), timed("b:cpu", 1.2), timed("c:cpu", 1.3, NOISY)])

    assert (ranking.outcome, ranking.closest_rival, ranking.margin) == ("unclear", "c:cpu", 1.2)


def test_a_target_enters_with_its_fastest_valid_row():
    rows = [
        timed("a:cpu", 3),
        timed("a:cpu", 2, impl="mine"),
        timed("a:cpu", 1, impl="bad", status="inaccurate"),
    ]

    assert [each.impl for each in rank_rows(rows).subjects] == ["mine"]


def test_equal_times_go_to_the_cpu():
    assert rank_rows([typed("a:cuda:0", 1), typed("z:cpu", 1)]).best.name == "z:cpu"


def test_a_sum_of_single_passes_is_no_surer_than_they_are():
    sums = {name: total(*[of_row(timed(name, x, [1]))] * 2) for name, x in (("a:cpu", 1), ("b:cpu", 3))}

    assert Ranking(Entry(name, time, None) for name, time in sums.items()).outcome == "unclear"


def test_sizes_share_a_range_only_if_they_share_an_outcome():
    rivals = [
        (2, STEADY),
        (3, STEADY),
        (1.1, NOISY),
        (0.9, NOISY),
        (1.01, STEADY),
        (0.5, STEADY),
        (2, STEADY),
    ]
    rankings = {n: rank_rows([timed("a:cpu", 1), timed("b:cpu", *each)]) for n, each in enumerate(rivals)}

    assert group_sizes(rankings) == [[0, 1], [2, 3], [4], [5], [6]]
    assert Tally.of(rankings.values()) == ({"a:cpu": 3, "b:cpu": 1}, 1, 2)


def test_the_most_complete_warm_scope_decides():
    measured = {"a": "cold kernel request resident", "b": "kernel resident cold", "c": "cold kernel"}

    found = deciding_scopes((name, scope) for name, scopes in measured.items() for scope in scopes.split())

    assert found == {"a": "request", "b": "resident", "c": "kernel"}


@pytest.mark.parametrize(
    ("rival", "seconds", "forked", "outcome"),
    [
        ("jax:cpu", 1e-5, None, "win"),
        ("jax:cpu", 1e-5, 1, "unclear"),
        ("jax:cpu", 0.1, 1, "win"),
        ("torch:cpu", 1e-5, 1, "win"),
    ],
)
def test_the_passes_of_one_template_cannot_prove_a_lead_that_its_layout_could_give(
    rival, seconds, forked, outcome
):
    times = {"numpy:cpu": seconds, rival: 1.105 * seconds}
    rows = [raced([[each]] * 12, target, forked=forked) for target, each in times.items()]
    assert rank_rows(rows).outcome == outcome
