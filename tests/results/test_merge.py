import pytest
from helpers import row

from breakeven.results.merge import merged


def test_joined_runs_pool_their_passes():
    (one,) = merged([row(medians=(1.0, 2.0, 3.0), error=1e-7), row(medians=(4.0, 5.0), error=2e-7)])
    assert (one.median_s, one.passes, one.error) == (3.0, 5, 2e-7) and one.ci_low_s < 3 < one.ci_high_s


def test_a_file_joined_to_itself_gains_no_evidence():
    assert merged([row(), row(shape="8"), row()]) == [row(), row(shape="8")]


@pytest.mark.parametrize(
    ("kept", "dropped"),
    [
        (row(status="inaccurate"), row()),
        (row(status="failed"), row()),
        (row(), row(medians=(9.0,), status="timeout")),
        (row(), row(medians=(9.0,), suspect="too fast")),
        (row(), row(medians=(9.0,), source="estimated")),
    ],
)
def test_which_of_two_unlike_rows_stands(kept, dropped):
    assert merged([kept, dropped]) == merged([dropped, kept]) == [kept]
