"""Loaded by every pytest run where breakeven is installed, so it adds the options and little else."""

from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from breakeven.pytest_suite import Suite

# The options of `breakeven run` that `-k` cannot stand in for.
OPTIONS = {
    "on": "targets (default: all that are found)",
    "shape": "shapes (default: the suite's sweeps)",
    "dtype": "dtypes (default: the suite's)",
    "scope": "scopes (default: the suite's)",
    "repeat": "numbers of launches in a row (default: 1)",
    "param": "a further axis, such as threads=1,2",
    "suite": "quick or full (default: quick)",
    "passes": "fresh processes for each row (default: 5)",
    "fallback": "cpu: run absent devices' work there",
    "time-limit": "seconds for one pass of one row (default: 30)",
    "out": "the result file (default: results/MACHINE.csv)",
    "machine": "the machine's name (default: the host's)",
}
PLUGIN = "breakeven-suite"
UNTIMED = "breakeven_untimed"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("breakeven", "breakeven's suite (pytest --pyargs breakeven.bench)")
    for name, description in OPTIONS.items():
        kind = float if name == "time-limit" else str
        group.addoption(f"--breakeven-{name}", metavar=name.upper(), type=kind, help=description)


def suite_of(config: pytest.Config) -> "Suite":
    """Made on first use, since finding the devices takes seconds."""
    from breakeven.pytest_suite import Suite

    if suite := config.pluginmanager.get_plugin(PLUGIN):
        return suite
    given = {name.replace("-", "_"): config.getoption(f"--breakeven-{name}") for name in OPTIONS}
    suite = Suite(config, {name: value for name, value in given.items() if value is not None})
    config.pluginmanager.register(suite, PLUGIN)
    return suite


@pytest.hookimpl(tryfirst=True, optionalhook=True)
def pytest_benchmark_compare_machine_info(
    config: pytest.Config, machine_info: dict[str, Any], compared_benchmark: dict[str, Any]
) -> None:
    # Called before collection, when the suite has not yet had its say on this machine.
    if "breakeven" in compared_benchmark["machine_info"]:
        suite_of(config).pytest_benchmark_update_machine_info(machine_info)


def pytest_terminal_summary(terminalreporter: Any) -> None:
    # From the reports, because under xdist this process never sees the suite.
    reports = [report for group in terminalreporter.stats.values() for report in group]
    properties = [pair for report in reports for pair in getattr(report, "user_properties", [])]
    for reason in {value for name, value in properties if name == UNTIMED}:
        terminalreporter.write_line(f"breakeven checked accuracy only, and wrote no result file: {reason}.")
