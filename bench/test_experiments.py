"""One test for each experiment, with `--breakeven-suite=full`. Its rows must be right, and give a finding."""

import pytest

from breakeven.pytest_plugin import suite_of


def pytest_generate_tests(metafunc):
    suite_of(metafunc.config).parametrize_experiments(metafunc)


def test_finding(breakeven_experiment, request):
    rows, answer = suite_of(request.config).explain(breakeven_experiment)

    if faults := [f"{row.description} is {row.status}: {row.note}" for row in rows if row.is_fault]:
        pytest.fail("\n".join(faults), pytrace=False)
    if not answer.findings:
        pytest.skip("the targets here give too few rows for a finding")
    request.node.user_properties += [(device, each.sentence) for device, each in answer.findings.items()]
