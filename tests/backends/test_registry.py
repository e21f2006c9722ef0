"""A new library or a new kind of device is one file, which another package can bring."""

import json
from pathlib import Path

import pytest
from conftest import Shell

import breakeven as be
from breakeven import workloads
from breakeven.backends.registry import TargetPattern
from breakeven.core.targets import Target

ADDED = ("array_api_strict:cpu", "torch:abacus:1")


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """Return a shell in which the package of `added/` is installed."""
    shell = Shell(tmp_path_factory.mktemp("extended"))
    shell.add_path(Path(__file__).with_name("added"))
    line = "run gemm,elementwise,reduction,transfer,launch --shape 129,7x33,7x33x5 --scope resident,request"
    done = shell.breakeven(f"{line} --passes 1 --out a.csv --on {','.join(ADDED)}")
    assert done.returncode == 0, done.stdout + done.stderr
    return shell


@pytest.mark.parametrize("target", ADDED)
def test_it_runs_every_workload_of_the_suite(extended, target):
    rows = be.load(extended.folder / "a.csv").query("target == @target and status == 'ok'")

    suite = {name for name, each in workloads.installed().items() if each.in_suite and "pinned" not in name}
    assert set(zip(rows.workload, rows.scope, strict=True)) == {
        (x, y) for x in suite for y in ("resident", "request")
    }


def test_devices_lists_them(extended):
    listed = extended.breakeven("devices").stdout

    assert all(f"  {target} " in listed for target in (*ADDED, "torch:abacus:0"))


def test_data_may_start_on_the_new_device(extended):
    question = "place gemm --shape 7x33x5 --results a.csv --data-on abacus:1 --result-on abacus:1 --json"

    details = json.loads(extended.breakeven(question).stdout)["details"]

    moves = {each["target"]: each["parts"]["upload"] + each["parts"]["download"] > 0 for each in details}
    assert moves == {"array_api_strict:cpu": True, "torch:abacus:1": False}


def test_the_new_kind_is_known_without_an_index(extended):
    assert "name the library too, as in torch:abacus" in extended.breakeven("run --on abacus").stderr
    assert (
        "no rows of the device abacus:0"
        in extended.breakeven("place gemm --results a.csv --data-on abacus").stderr
    )


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("torch:cuda:1", Target("torch", "cuda", 1)),
        ("torch:gpu", Target("torch", "cuda", 0)),
        ("mkl:host", Target("mkl", "cpu")),
        ("mine:npu:12", Target("mine", "npu", 12)),
        ("numpy", Target("numpy", "")),
    ],
)
def test_a_target_is_parsed_whether_or_not_a_back_end_has_it(text, target):
    assert Target.parse(text) == target


@pytest.mark.parametrize(
    "text", ["torch:slide_rule", "torch:cpu:0", "torch:cuda:x", "torch:", ":cpu", "numpy:cuda"]
)
def test_a_pattern_must_match_a_back_end(text):
    with pytest.raises(ValueError, match="unknown target") as error:
        TargetPattern.parse(text)

    assert f"did you mean {text!r}" not in str(error.value)
