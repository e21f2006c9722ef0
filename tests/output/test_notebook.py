"""Answers display themselves in a notebook, and the example notebook runs."""

import dataclasses
import pickle
import re

import nbformat
import pytest
from helpers import row
from nbclient import NotebookClient
from staging import CHECKOUT

import breakeven as be
from breakeven.results.writer import ResultFile

FILES = CHECKOUT / "tests/output/files"
GPU, SHAPE = FILES / "made-up-gpu.csv", "256x256x256"
# The test adds this cell, so that the notebook's runs take seconds.
BRIEFLY = "import functools, breakeven as be; be.run = functools.partial(be.run, on='numpy:cpu', passes=1)"


@pytest.mark.parametrize(
    ("work", "options"),
    [
        ("gemm", {"shape": SHAPE}),
        ("gemm", {}),
        ("gemm", {"mix": {"16x16x16": 9, SHAPE: 1}}),
        (FILES / "plan.toml", {}),
        (str(FILES / "net.py"), {}),
        ("gemm", {"shape": SHAPE, "gradients": 1e6}),
        ("gemm", {"shape": SHAPE, "rate": 100, "p95": "10ms"}),
    ],
)
def test_every_placement_has_a_table_and_a_short_repr(work, options):
    answer = be.Machine(GPU).place(work, **options)

    assert "<table>" in answer._repr_html_() and repr(answer).split()[-1][:-1] in str(answer)
    assert len(repr(answer)) < 250 and len(str(answer).splitlines()) > 5
    stored = pickle.loads(pickle.dumps(answer))
    assert stored == answer and dataclasses.asdict(stored) == dataclasses.asdict(answer)


def test_they_say_what_the_commands_say_from_a_frame_or_a_path(command, tmp_path):
    other = FILES / "made-up-tpu.csv"
    printed = command("report", GPU, "--details", "--out", tmp_path / "a.html").stdout
    assert printed.startswith(str(be.summary(be.load(GPU)))) and str(be.summary(GPU)) in printed
    assert str(be.compare(GPU, be.load(other))) == command("compare", GPU, other, "--details").stdout.strip()
    page = be.report(be.load(GPU), out=tmp_path / "b.html")
    assert (tmp_path / "a.html").read_text() == (tmp_path / "b.html").read_text()
    assert max(len(repr(each)) for each in (page, be.summary(GPU), be.compare(GPU, other))) < 250


def test_a_name_stays_text(tmp_path):
    path = ResultFile(tmp_path / "a.csv", [row(machine="<b>x</b>", status="failed", note="<i>")]).path
    for shown in (be.summary([path, GPU]), be.compare(path, GPU), be.report(path)):
        assert not re.search("<[bi]>", shown._repr_html_()) and "lt;b&" in shown._repr_html_()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: be.summary(3), "DataFrame or a result file's path"),
        (lambda: be.summary([]), "at least one"),
        (lambda: be.report(be.load(GPU).head(0)), "has no rows"),
        (lambda: be.compare([GPU], GPU), "old must be one"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.slow
def test_the_example_notebook_runs(tmp_path):
    notebook = nbformat.read(CHECKOUT / "examples/notebook.ipynb", 4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(BRIEFLY))

    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": tmp_path}}).execute()

    results = [x for cell in notebook.cells for x in cell.get("outputs", ()) if "execution_count" in x]
    assert [re.search("<table|<iframe", x.data["text/html"])[0] for x in results] == [
        *["<table"] * 4,
        "<iframe",
    ]
    streams = "".join(x.get("text", "") for cell in notebook.cells for x in cell.get("outputs", ()))
    assert " left  " in streams and "ipywidgets" not in streams
