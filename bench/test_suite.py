"""One test for each case, target and scope. All those selected are measured before the first one runs."""

import pytest

from breakeven.pytest_plugin import UNTIMED, suite_of


def pytest_generate_tests(metafunc):
    suite_of(metafunc.config).parametrize(metafunc)


def test_row(breakeven_job, benchmark, request):
    suite = suite_of(request.config)
    if reason := suite.untimed_because:
        request.node.user_properties.append((UNTIMED, reason))

    row = suite.report(benchmark, breakeven_job)

    if row.is_fault:
        error = "" if row.error is None else f" (error {row.error:.2g})"
        pytest.fail(f"{row.status}: {row.note}{error}", pytrace=False)
    if row.suspect:
        pytest.skip(f"suspect: {row.suspect}")
    if row.status != "ok":
        pytest.skip(f"{row.status}: {row.note}")
