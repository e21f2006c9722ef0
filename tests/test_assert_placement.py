import importlib.util
import re
import unittest

import pytest
from helpers import typed
from remote import SIMULATOR
from staging import CHECKOUT

import breakeven as be

EXAMPLE = CHECKOUT / "examples/placement"
CPU, GPU, STEP = "numpy:cpu", "torch:cuda:0", be.Step("launch", 1)


def outcome(work, **options):
    try:
        be.assert_placement(work, **options)
    except AssertionError as failure:
        return "fail", str(failure)
    except unittest.SkipTest as doubt:
        return "inconclusive", str(doubt)
    return "pass", ""


def rows(cpu, gpu):
    return typed(f"launch 1 {CPU} request {cpu}\nlaunch 1 {GPU} request {gpu}")


@pytest.mark.parametrize(
    ("gpu", "expected"),
    [
        ("0.5", "pass"),
        ("1.1", "pass"),
        ("1.11", "fail"),
        ("1.05 ci_low_s=1.01 ci_high_s=1.09", "pass"),
        ("1.05 ci_low_s=0.9 ci_high_s=1.2", "inconclusive"),
        ("0.95 ci_low_s=0.7 ci_high_s=1.2", "inconclusive"),
        ("1.3 ci_low_s=1.05 ci_high_s=1.6", "inconclusive"),
        ("1.3 ci_low_s=1.15 ci_high_s=1.6", "fail"),
        ("0.5 status=inaccurate", "fail"),
    ],
)
def test_three_outcomes(gpu, expected):
    assert outcome(STEP, on=GPU, within="10%", results=rows(1, gpu))[0] == expected
    strictly = outcome(STEP, on=GPU, within=0.1, results=rows(1, gpu), strict=True)[0]
    assert strictly == expected.replace("inconclusive", "fail")


def test_a_failure_shows_the_candidates():
    said = outcome(STEP, on=GPU, results=rows(1, 2))[1]
    assert "2.00x the best" in said and re.search(
        rf"{CPU} +float32 +1.00 s.*\n  {GPU} +float32 +2.00 s", said
    )


@pytest.mark.parametrize(
    ("on", "within", "expected"),
    [
        (GPU, "12%", "pass"),
        (GPU, "11%", "fail"),
        ([GPU, GPU, GPU, "cpu"], "0%", "pass"),
        ("cpu", "99%", "fail"),
    ],
)
def test_a_plan(on, within, expected):
    verdict, said = outcome(
        EXAMPLE / "plan.toml", on=on, within=within, results=EXAMPLE / "hypothetical-gpu.csv"
    )
    assert verdict == expected and ("The best:" in said) == (expected == "fail")


def test_the_noise_of_a_step_that_every_rival_shares_cancels():
    results = typed(f"""launch 1 {CPU} resident 1 ci_low_s=0.5 ci_high_s=2
        elementwise.gelu 1 {CPU} resident 1
        elementwise.gelu 1 torch:cpu resident 1.1""")
    steps = [STEP, be.Step("elementwise.gelu", 1)]
    assert outcome(steps, on=[CPU, "torch:cpu"], results=results)[0] == "pass"
    assert outcome(steps, on=[CPU, "torch:cpu"], results=results, within="5%")[0] == "inconclusive"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"on": "torch:cuda:1"}, "breakeven run --on torch:cuda:1"),
        ({"among": "cpu"}, "not among the targets"),
        ({"within": 10}, "percentage such as 10%"),
        ({"on": [CPU, GPU]}, "one target"),
        ({"results": None}, "give results="),
        ({"max_eror": 1}, "did you mean 'max_error'"),
    ],
)
def test_a_mistake_in_the_test_is_an_error_and_no_skip(options, message):
    with pytest.raises(ValueError, match=message):
        be.assert_placement(STEP, **{"on": GPU, "results": rows(1, 2)} | options)


def test_a_fallback_in_the_file_does_not_vouch_for_the_gpu():
    with pytest.raises(ValueError, match="no rows of the target"):
        be.assert_placement(
            STEP, on=GPU, results=typed(f"launch 1 torch:cpu request 1 requested_target={GPU}")
        )


def test_the_example_job_passes_and_its_live_test_is_no_pass_without_a_gpu(shell):
    shell.environment["CUDA_VISIBLE_DEVICES"] = ""
    words = re.search("run: pytest (.*)", (EXAMPLE / "workflow.yml").read_text())[1].split()
    done = shell.python("-m", "pytest", "-p", "no:cacheprovider", *words[:-1], CHECKOUT / words[-1])
    assert done.returncode == 0 and "3 passed, 1 skipped" in done.stdout
    assert re.search("cupy:cuda:0 is absent, so numpy:cpu ran in its place.*agrees with FP64", done.stdout)


def test_live_mode_without_the_library_is_inconclusive(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    verdict, said = outcome(STEP, on=GPU, live=True)
    assert verdict == "inconclusive" and "torch is not installed" in said


def live(shell, step, options):
    code = f"import breakeven as be; be.assert_placement(be.Step{step}, live=True, {options})"
    return shell.python("-c", code).stderr.strip()


def test_a_wrong_answer_on_the_fallback_fails(faulty_shell):
    said = live(faulty_shell, ("faulty.wrong", 64), "on='cupy:cuda:9'")
    assert re.search("AssertionError: .*on numpy:cpu, standing in for cupy:cuda:9, is inaccurate", said)


@pytest.mark.parametrize(("on", "message"), [("cupy:cuda:0", ""), ("cupy:cuda:1", "more than 10% above it")])
def test_live_times_are_judged_where_the_device_is_present(shell, on, message):
    shell.add_path(SIMULATOR)
    options = f"on='{on}', among='cupy'"
    said = live(shell, ("gemm", "64x64x64", "float32", 50), options)
    assert message in said and bool(said) == bool(message)
