"""The manual names all that the product has, and its examples run."""

import re
from pathlib import Path

import pytest
import typer
from staging import CHECKOUT

import breakeven as be
from breakeven import cli, workloads
from breakeven.cases import SCOPES
from breakeven.report import terminal
from breakeven.results.reader import read_records
from breakeven.results.row import COLUMNS, STATUSES

OPTIONS = [each.opts[0] for each in typer.main.get_command(cli.app).commands["run"].params[1:]]


def page(name):
    return (CHECKOUT / "docs" / name).read_text()


def example(name, language):
    return re.search(f"```{language}\n(.*?)```", page(name), re.DOTALL)[1]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("result-file.md", [*COLUMNS, *STATUSES]),
        ("measuring.md", [*workloads.installed(), *SCOPES]),
        ("usage.md", OPTIONS),
    ],
)
def test_nothing_is_undocumented(name, words):
    assert words and not [word for word in words if not re.search(f"`{word}[` ]", page(name))]


def test_the_python_example_runs(shell):
    done = shell.python("-c", example("usage.md", "python"))
    assert done.returncode == 0 and "request" in done.stdout


def test_the_typed_file_opens(tmp_path):
    (tmp_path / "typed.csv").write_text(example("result-file.md", "csv"))
    assert be.load(tmp_path / "typed.csv").median_s.tolist() == [0.0032]


def test_the_readme_shows_lines_that_the_committed_rows_give():
    rows = [row for row, _ in read_records(CHECKOUT / "results/epyc-2core.csv")]
    printed = terminal.summary(rows, Path("results/epyc-2core.csv")).splitlines()
    shown = re.search("```text\n.*?(Winners.*?)```", (CHECKOUT / "README.md").read_text(), re.DOTALL)[1]
    assert set(shown.splitlines()) - set(printed) == {"..."}
