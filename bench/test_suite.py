"""One test for each case, target and scope. All those selected are measured before the first one runs."""

from breakeven.pytest_plugin import suite_of


def pytest_generate_tests(metafunc):
    suite_of(metafunc.config).parametrize(metafunc)


def test_row(breakeven_row):
    """The plugin has failed or skipped a row that cannot win."""
    assert breakeven_row.error <= breakeven_row.error_limit
