"""The manual names all that the product has, and its examples run."""

import re
from dataclasses import fields
from pathlib import Path

import pytest
import typer
from staging import CHECKOUT

import breakeven as be
from breakeven import cli, workloads
from breakeven.cases import SCOPES
from breakeven.comparison.gate import Gate
from breakeven.comparison.study import VERDICTS
from breakeven.experiments.catalogue import EXPERIMENTS
from breakeven.placement.mix import Mix
from breakeven.placement.operation import Decision
from breakeven.placement.plan import Plan
from breakeven.report import terminal
from breakeven.results.reader import read_rows
from breakeven.results.row import COLUMNS, STATUSES

WORKLOADS = workloads.installed().values()


def options(command):
    return [each.opts[0] for each in typer.main.get_command(cli.app).commands[command].params[1:]]


def page(name):
    return (CHECKOUT / "docs" / name).read_text()


def example(name, language):
    return re.search(f"```{language}\n(.*?)```", page(name), re.DOTALL)[1]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("result-file.md", [*COLUMNS, *STATUSES]),
        ("measuring.md", [*(x.name for x in WORKLOADS if x.is_swept), *SCOPES]),
        ("experiments.md", [x.name for x in WORKLOADS if not x.is_swept]),
        ("experiments.md", [f"breakeven run {each.name}" for each in EXPERIMENTS]),
        ("experiments.md", sorted({impl for each in WORKLOADS for _, impl in each.implementations})),
        ("usage.md", options("run")),
        (
            "comparing.md",
            [*options("compare"), *options("report"), *VERDICTS, *(x.name for x in fields(Gate))],
        ),
        (
            "placement.md",
            [*options("place"), *(each.name for kind in (Decision, Plan, Mix) for each in fields(kind))],
        ),
    ],
)
def test_nothing_is_undocumented(name, words):
    assert words and not [word for word in words if not re.search(f"`{word}[` ]", page(name))]


def test_the_python_example_runs(shell):
    done = shell.python("-c", example("usage.md", "python"))
    assert done.returncode == 0 and "request" in done.stdout


def test_the_placement_examples_run(command, monkeypatch, tmp_path):
    monkeypatch.chdir(CHECKOUT / "examples/placement")
    (tmp_path / "shown.toml").write_text(example("placement.md", "toml"))
    shown = f"breakeven place {tmp_path / 'shown.toml'} --results hypothetical-gpu.csv"
    for line in [*example("placement.md", "sh").splitlines(), shown]:
        assert command(*line.split()[1:]).returncode == 0, line
    names = {}
    exec("".join(re.findall("```python\n(.*?)```", page("placement.md"), re.DOTALL)), names)
    names["test_scoring_belongs_on_the_gpu"]()


def test_the_typed_file_opens(tmp_path):
    (tmp_path / "typed.csv").write_text(example("result-file.md", "csv"))
    assert be.load(tmp_path / "typed.csv").median_s.tolist() == [0.0032]


def test_the_readme_shows_lines_that_the_committed_rows_give():
    rows = read_rows(CHECKOUT / "results/epyc-avx2-2core.csv")
    printed = terminal.summary(rows, Path("results/epyc-avx2-2core.csv")).splitlines()
    shown = re.search("```text\n.*?(Winners.*?)```", (CHECKOUT / "README.md").read_text(), re.DOTALL)[1]
    assert set(shown.splitlines()) - set(printed) == {"..."}
