"""The user's workloads through each door: a file, Python, and their own pytest test."""

import json
import textwrap

import pytest
from conftest import Shell
from remote import SIMULATOR
from simulator import simulated_figures as figures

import breakeven as be

SCORE = """
import numpy as np
from helper import squash

import breakeven as be

print("loading")

@be.workload(inputs={"x": "n d", "w": "d d"}, shapes=["4x32", "2048x32"], resident=["w"])
def score(xp, x, w):
    return xp.sum(squash(xp, x @ w) * x, axis=1)

@score.on("numpy", impl="einsum")
def _(xp, x, w):
    return np.einsum("ij,ij->i", np.tanh(x @ w), x)
"""


def write(shell, name, text):
    (shell.folder / name).write_text(textwrap.dedent(text).lstrip("\n"))


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    shell = Shell(tmp_path_factory.mktemp("scored"))
    write(shell, "my score.py", SCORE)
    write(shell, "helper.py", "def squash(xp, x):\n    return xp.tanh(x)")
    shell.done = shell.breakeven("run --on numpy,jax:cpu --passes 2 --out mine.csv", "my score.py")
    return shell


def test_a_file_is_run_in_every_scope_with_its_counts(scored):
    assert scored.done.returncode == 0 and "loading" not in scored.done.stdout, scored.done.stderr
    rows = be.load(scored.folder / "mine.csv")
    assert set(rows.status) == {"ok"} and set(rows.scope) == {"resident", "request", "cold"}
    assert set(rows.target + " " + rows.impl) == {"numpy:cpu default", "numpy:cpu einsum", "jax:cpu default"}
    small = rows[rows["shape"] == "4x32"].iloc[0]
    assert (small.inputs, small.bytes_in, small.bytes_out, small.bytes) == ("4x32 [32x32]", 512, 16, 4624)
    assert 1 <= small.flops / (2 * 4 * 32 * 32) < 1.1 and 0 < small.error < small.error_limit == 1e-4


def test_the_result_file_alone_is_placed_compared_and_reported(scored, command, tmp_path):
    results = scored.folder / "mine.csv"
    assert json.loads(command("place", "score", "--results", results, "--json").stdout)["ranges"]
    between = json.loads(command("place", "score", "--shape", "99x32", "--results", results, "--json").stdout)
    assert between["basis"] == "interpolated" and between["candidates"].keys() == {"numpy:cpu", "jax:cpu"}
    refused = command("place", "score", "--shape", "4x64", "--results", results)
    assert refused.returncode == 2 and "breakeven run 'my score.py:score' --shape 4x64" in refused.stderr
    assert json.loads(command("compare", results, results, "--json").stdout)["rows"][0]["workload"] == "score"
    assert command("report", results, "--out", tmp_path / "page.html").returncode == 0
    assert "score, float32" in (tmp_path / "page.html").read_text()


def test_a_file_names_what_is_placed_and_its_prints_stay_out_of_the_json(scored):
    done = scored.breakeven("place --results mine.csv --shape 4x32 --json", "my score.py")
    assert json.loads(done.stdout)["basis"] == "measured"


def test_a_run_is_not_resumed_with_other_code(scored):
    resume = "run --on numpy,jax:cpu --passes 2 --out mine.csv --resume"
    assert scored.breakeven(resume, "my score.py").returncode == 0
    write(scored, "helper.py", "def squash(xp, x):\n    return xp.tanh(2 * x)")
    done = scored.breakeven(resume, "my score.py")
    assert done.returncode == 2 and "score code=" in done.stderr


def test_one_that_raises_hangs_or_exits_costs_only_its_own_rows(shell):
    write(
        shell,
        "mine.py",
        """
        import os, sys, time
        import breakeven as be

        def declare(name, misbehave, when=lambda x: True):
            def formula(xp, x):
                if when(x):
                    misbehave()
                return x + 1
            be.workload(inputs={"x": "n"}, shapes=[4, 8], name=name)(formula)

        declare("raises", lambda: 1 / 0)
        declare("exits", lambda: sys.exit(0))
        declare("hangs", lambda: time.sleep(99))
        declare("dies_timed", lambda: os._exit(0), lambda x: x.itemsize == 4)
        is_timed = lambda x: x.itemsize == 4 and "jax" not in sys.modules
        declare("hangs_timed", lambda: time.sleep(99), is_timed)
        declare("prints", lambda: os.write(1, b"noise"))
        """,
    )
    done = shell.breakeven("run mine.py --on numpy --scope request --passes 1 --time-limit 1.5 --out a.csv")
    rows = be.load(shell.folder / "a.csv")
    assert done.returncode == 1 and "noise" not in done.stdout and "Traceback" not in done.stderr
    assert set(zip(rows.workload, rows.status, strict=True)) == {
        *[("raises", "failed"), ("exits", "failed"), ("dies_timed", "failed")],
        *[("hangs", "timeout"), ("hangs_timed", "timeout"), ("prints", "ok")],
    }
    assert "mine.py line 11: ZeroDivisionError" in rows[rows.workload == "raises"].note.iloc[0]
    with pytest.raises(ValueError, match=r"rows of raises cannot be placed \(failed: .*ZeroDivision"):
        be.Machine(rows).place(be.Step("raises", 4))


TWICE = 'import breakeven as be\nfor _ in "12": be.workload({"x": "n"}, [1], name="f")(lambda xp, x: x)'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1\nimport absent_module", "mine.py line 2: ModuleNotFoundError"),
        ("x = 1\n\ndef f(:", "mine.py line 3: SyntaxError"),
        ("import json\n\njson.loads('{')", "mine.py line 3: JSONDecodeError"),
        ("import sys\nsys.exit(0)", "mine.py line 2: SystemExit"),
        ("import os\nos._exit(0)", "mine.py did not load: the worker exited"),
        ("import time\ntime.sleep(99)", "mine.py did not load: no answer within"),
        ("import breakeven as be\nbe.workload(inputs={'x': 'n'})", "mine.py line 2: give shapes="),
        ("x = 1", "mine.py declares no workload"),
        (TWICE, "two workloads called f"),
        (None, "no such file"),
    ],
)
def test_a_file_that_does_not_load_is_bad_input(command, tmp_path, text, message):
    if text:
        (tmp_path / "mine.py").write_text(text)
    limit = 0.2 if "sleep" in str(text) else 30
    done = command("run", tmp_path / "mine.py", "--time-limit", limit)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1) and message in done.stderr


def test_code_with_no_file_runs_as_in_a_notebook_and_weights_cost_no_upload(shell):
    shell.add_path(SIMULATOR)
    code = """
        import breakeven as be
        factor = 2
        def product(xp, x, w):
            return (x @ w) * factor
        sizes = dict(inputs={"x": "n d", "w": "d d"}, shapes=["1x1024"])
        kept, sent = be.workload(**sizes, resident="w", name="kept")(product), be.workload(**sizes)(product)
        rows = be.run([kept, "product"], on="cupy:cuda:0", scope="request", passes=1).set_index("workload")
        print(rows.median_s["product"] - rows.median_s["kept"], *rows.status)
    """
    done = shell.python("-c", textwrap.dedent(code))
    saved_s, *statuses = done.stdout.split()
    assert statuses == ["ok", "ok"], done.stderr
    assert float(saved_s) == pytest.approx(
        4 * 2**20 * (1 / figures.STAGING_BYTES_PER_S + 1 / figures.PINNED_BYTES_PER_S), rel=0.1
    )


def test_unchanged_numpy_code_runs_on_a_simulated_gpu(shell):
    shell.add_path(SIMULATOR)
    code = """
        import numpy as np
        import breakeven as be
        WEIGHTS = np.eye(8)
        @be.workload(inputs={"x": "n d"}, shapes=["4x8"], library="numpy")
        def layer(x):
            with np.errstate(over="ignore"):
                return np.exp(x @ WEIGHTS) / np.sqrt(np.prod(x.shape))
        rows = be.run(layer, on="cupy:cuda:0", scope="request", passes=1)
        print(*rows.status, *rows.note)
    """
    done = shell.python("-c", textwrap.dedent(code))
    assert done.stdout.split() == ["ok"], done.stdout + done.stderr


def test_a_user_s_own_test_measures_through_the_plugin(shell):
    write(
        shell,
        "test_mine.py",
        """
        import pytest
        import breakeven as be

        @be.workload(inputs={"x": "n"}, shapes=[8, 64])
        def double(xp, x):
            return x * 2

        @double.on("numpy")
        def wrong(xp, x):
            return x * 3

        @pytest.mark.breakeven(double, on="numpy", scope="request")
        def test_double(breakeven_row):
            assert breakeven_row.impl == "default" and breakeven_row.median_s > 0

        def test_unrelated():
            assert double(None, 2) == 4
        """,
    )
    done = shell.python(
        "-m", "pytest", "--breakeven-passes=2", "--breakeven-out=a.csv", "--benchmark-json=a.json"
    )
    assert "2 failed, 3 passed" in done.stdout and "inaccurate: the error is above" in done.stdout
    assert len(be.load(shell.folder / "a.csv")) == len(be.load(shell.folder / "a.json")) == 4
    assert len(json.loads((shell.folder / "a.json").read_text())["benchmarks"]) == 2


def test_a_file_imports_the_packages_of_its_repository(shell):
    for folder in (".git", "src/shop", "tools/speed"):
        (shell.folder / folder).mkdir(parents=True)
    write(
        shell,
        "src/shop/__init__.py",
        "import numpy as np\ndef squash(x):\n    return np.tanh(x) + np.ones(4)",
    )
    write(shell, "tools/__init__.py", "FACTOR = 2")
    write(shell, "tools/speed/__init__.py", "")
    text = "import shop, breakeven as be\nfrom .. import FACTOR\n"
    text += "be.workload({'x': '4'}, library='numpy', name='f')(lambda x: FACTOR * shop.squash(x))"
    write(shell, "tools/speed/race.py", text)
    done = shell.breakeven("run tools/speed/race.py --on torch:cpu --passes 1 --scope request --out f.csv")
    assert done.returncode == 0 and be.load(shell.folder / "f.csv").status.tolist() == ["ok"], done.stderr


def test_without_pytest_benchmark_other_tests_still_run(shell):
    write(
        shell,
        "test_mine.py",
        """
        import pytest

        @pytest.mark.breakeven("gemm")
        def test_marked(breakeven_row):
            assert breakeven_row.can_win

        def test_other():
            assert len("other") == 5
        """,
    )
    done = shell.python("-m", "pytest", "-p", "no:benchmark", "-rs")
    assert "1 passed, 1 skipped" in done.stdout and "pytest-benchmark" in done.stdout


TWO_FAULTS = """
import breakeven as be
import numpy as np

@be.workload(inputs={"x": "n d"}, shapes=["4x32"], library="numpy")
def softmax(x):
    return (y := np.exp(x - x.max())) / y.sum()

softmax.on("numpy", "naive")(lambda x: np.exp(x) / np.exp(x).sum())

@softmax.on("numpy", "rude")
def rude(x):
    raise ValueError("\\0\\a\\x1b]0;title\\x9b\\udc80 no")
"""


def test_harder_inputs_and_the_user_s_own_text_reach_the_notes(command, tmp_path):
    (tmp_path / "mine.py").write_text(TWO_FAULTS)
    line = "--on numpy --scope request --passes 1 --out"
    done = command("run", tmp_path / "mine.py", *line.split(), tmp_path / "a.csv")
    rows = be.load(tmp_path / "a.csv").set_index("impl")
    assert rows.status["naive"] == "ok" and "100 times as large" in " ".join(done.stdout.split())
    assert rows.note["rude"].endswith(" no") and rows.note["rude"].isprintable()
    assert rows.mean_s["default"] > 0


def test_a_full_temporary_folder_ends_the_run_with_status_1(shell):
    code = """
        import resource, signal, sys
        from breakeven import cli
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
        sys.argv[1:] = "run elementwise.add --shape 1000000 --on numpy --out a.csv".split()
        cli.main()
    """
    done = shell.python("-c", textwrap.dedent(code))
    assert done.returncode == 1 and "set TMPDIR to a larger disk" in done.stderr


def test_a_cached_plan_and_torch_s_flags_can_be_sent_to_a_worker(command, tmp_path):
    text = """
        import functools, torch, breakeven as be

        @functools.cache
        def weights(n):
            return torch.ones(1) if n == 1 else torch.cat([weights(n - 1), torch.ones(1)])

        @be.workload(inputs={"x": "n"}, shapes=[4], library="torch")
        def scaled(x):
            with torch.backends.cudnn.flags(enabled=False):
                return x * weights(len(x)).to(x.dtype)
    """
    (tmp_path / "mine.py").write_text(textwrap.dedent(text))
    line = "--on torch:cpu --scope request --passes 1 --out"
    done = command("run", tmp_path / "mine.py", *line.split(), tmp_path / "a.csv")
    assert done.returncode == 0 and be.load(tmp_path / "a.csv").status.tolist() == ["ok"], done
