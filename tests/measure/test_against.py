"""`breakeven run FILE.py --against REVISION`, on real repositories."""

import json
import shutil
import subprocess

import pytest

from breakeven.revisions.git import export

pytestmark = [pytest.mark.starts_processes, pytest.mark.slow]

BENCHMARK = """
import breakeven as be
from shop import pricing

@be.workload(inputs={"x": "n"}, shapes=[64])
def price(xp, x):
    return pricing.total(x)
"""
PRICING = "import time\n\ndef total(x):\n    time.sleep(0.001)\n    return 2 * x\n"


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.run(["git", *identity, *arguments], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """A repository whose benchmark imports its package from src/, through PYTHONPATH."""
    folder = tmp_path / "repository"
    (folder / "src/shop").mkdir(parents=True)
    (folder / "src/shop/__init__.py").touch()
    (folder / "src/shop/pricing.py").write_text(PRICING)
    (folder / "mine.py").write_text(BENCHMARK)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder / "src"))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    git("init", "-b", "main")
    git("add", ".")
    git("commit", "-m", "Add pricing")
    return folder


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def race(command):
    def race(line="mine.py --against main --fail-above 100% --on numpy --passes 1"):
        done = command("run", *line.split())
        return done.returncode, " ".join((done.stdout + done.stderr).split())

    return race


def test_a_slower_package_fails_and_the_working_tree_is_untouched(repository, race):
    edit(repository / "src/shop/pricing.py", "0.001", "0.03")
    before = git("status", "--porcelain", "--ignored"), git("diff"), git("worktree", "list")
    status, said = race("mine.py --against main --fail-above 100% --on numpy")
    assert status == 1 and "more than 100% slower than main" in said and "in price" in said
    assert (git("status", "--porcelain", "--ignored"), git("diff"), git("worktree", "list")) == before


def test_the_same_answer_in_another_way_passes(repository, race):
    edit(repository / "src/shop/pricing.py", "2 * x", "x + x")
    status, said = race("mine.py --against main --fail-above 100% --on numpy --passes 2")
    assert status == 0 and "computes what main" in said


def test_one_pass_cannot_clear_a_checkout(repository, race):
    status, said = race()
    assert status == 1 and "1 row had fewer than two passes" in said


def test_each_side_reads_its_own_tracked_data(repository, race):
    edit(repository / "src/shop/pricing.py", "2 * x", "float(open('rate.txt').read()) * x")
    (repository / "rate.txt").write_text("2")
    git("add", ".")
    git("commit", "-m", "Read the rate from a file")
    (repository / "rate.txt").write_text("3")
    status, said = race()
    assert status == 1 and "does not give the revision's result" in said


def test_a_fault_that_the_revision_has_too_is_not_blamed_on_the_checkout(repository, race):
    edit(repository / "src/shop/pricing.py", "2 * x", "2 * y")
    git("commit", "-am", "Break pricing")
    status, said = race()
    assert status == 1 and "Both this checkout and main" in said and "breaks" not in said


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("src/shop/pricing.py", "2 * x", "2.01 * x", "does not give the revision's result"),
        ("src/shop/pricing.py", "2 * x", "2 * y", "NameError"),
        ("src/shop/pricing.py", "import time", "import time,", "no longer runs"),
        (
            "mine.py",
            "pricing.total(x)",
            "vars(pricing).setdefault(x.dtype.name, 2 * x).copy()",
            "on other inputs",
        ),
        ("mine.py", "def price", "def cost", "no longer has price"),
    ],
)
def test_a_broken_checkout_fails_with_its_cause(repository, race, file, old, new, cause):
    edit(repository / file, old, new)
    status, said = race()
    assert status == 1 and cause in said


def test_each_side_has_its_own_source_of_a_package_that_pip_has_copied(repository, race, monkeypatch):
    site = repository.parent / "site"
    (site / "shop").mkdir(parents=True)
    (site / "shop/__init__.py").write_text("raise SystemExit('the stale copy was imported')")
    (info := site / "shop-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: shop\nVersion: 1\n")
    (info / "RECORD").write_text("shop/__init__.py,,\n")
    (info / "direct_url.json").write_text(json.dumps({"url": repository.as_uri()}))
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.syspath_prepend(site)
    edit(repository / "src/shop/pricing.py", "2 * x", "3 * x")
    status, said = race()
    assert status == 1 and "does not give the revision's result" in said


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("mine.py --against mian", "unknown revision 'mian'"),
        ("mine.py --against=--all", "unknown revision '--all'"),
        ("gemm --against main", "name only files"),
        ("new.py --against main", "main does not have new.py"),
        ("mine.py --against main --time-limit 0", "--time-limit must be"),
        ("mine.py --build make", "needs --against"),
        ("mine.py --fail-above 5%", "needs --against"),
    ],
)
def test_bad_input_exits_with_2(repository, race, line, cause):
    (repository / "new.py").write_text(BENCHMARK)
    status, said = race(line)
    assert status == 2 and cause in said


SPEED = """
import breakeven as be
import numpy as np
{imports}

@be.workload(inputs={{"x": "n"}}, shapes=[64], library="numpy")
def work(x):
    return {call}
"""
SLEEP_IN_C = "#include <unistd.h>\nvoid pause_a_while(void) { usleep(1000); }\n"
LOAD = "import ctypes, os\nC = ctypes.CDLL(os.path.join(os.path.dirname(__file__), 'k.so'))\n"
PAUSING = LOAD + "def total(x):\n    C.pause_a_while()\n    return 2 * x\n"
BUILD = "gcc -shared -fPIC k.c -o src/shop/k.so"
GATE = "mine.py --against main --fail-above 100% --on numpy"


def commit(*names):
    git("add", *names or ".")
    git("commit", "-m", "Change")


@pytest.fixture
def compiled(repository):
    (repository / "k.c").write_text(SLEEP_IN_C)
    (repository / ".gitignore").write_text("*.so\n__pycache__\n")
    (repository / "src/shop/pricing.py").write_text(PAUSING)
    commit()
    subprocess.run(BUILD, shell=True, check=True)
    return repository


def test_changed_native_code_needs_a_build_and_is_then_seen(compiled, race, command):
    edit(compiled / "k.c", "1000", "30000")
    status, said = race()
    assert status == 2 and "k.c changed" in said and "src/shop/k.so" in said and "--build" in said
    for build, wanted, cause in [
        (BUILD, 1, "more than 100% slower"),
        ("true", 2, "--build must make it"),
        ("echo no compiler; exit 3", 2, "at main, --build exited with status 3: no compiler"),
        (f"! grep -q 30000 k.c && {BUILD}", 1, "no longer runs"),
    ]:
        done = command("run", *GATE.split(), "--build", build)
        assert done.returncode == wanted and cause in " ".join((done.stdout + done.stderr).split())


def test_an_old_build_in_the_working_tree_is_neither_used_nor_touched(compiled, command):
    edit(compiled / "k.c", "1000", "30000")
    old = (compiled / "src/shop/k.so").read_bytes()
    done = command("run", *GATE.split(), "--build", f"test -e src/shop/k.so || {BUILD}")
    assert done.returncode == 1 and "more than 100% slower" in done.stdout
    assert (compiled / "src/shop/k.so").read_bytes() == old


@pytest.mark.parametrize("name", ["src/shop/doc/k.c", "src/shop/_build.py", "license_check.c"])
def test_a_source_is_not_taken_for_prose_or_for_an_unused_module(compiled, race, name):
    (compiled / name).parent.mkdir(exist_ok=True)
    (compiled / name).write_text("")
    status, said = race()
    assert status == 2 and f"{name} changed" in said


def test_a_program_that_a_shell_runs_is_a_build_too(repository, race):
    (repository / ".gitignore").write_text("helper")
    (repository / "mine.py").write_text(
        SPEED.format(imports="import os", call="x + os.system('./helper -q')")
    )
    commit()
    shutil.copy(shutil.which("true"), "helper")
    (repository / "helper.c").write_text("")
    status, said = race()
    assert status == 2 and "the same build of helper" in said


def test_a_child_process_imports_its_own_side(repository, race):
    call = "x + subprocess.call([sys.executable, '-Sc', 'from shop import pricing; pricing.total(1)'])"
    (repository / "mine.py").write_text(SPEED.format(imports="import subprocess, sys", call=call))
    commit()
    edit(repository / "src/shop/pricing.py", "2 * x", "exit(3)")
    status, said = race()
    assert status == 1 and "does not give the revision's result" in said


def test_a_build_that_is_shared_is_no_obstacle_to_a_change_in_python_or_prose(compiled, race):
    (compiled / "README.md").write_text("Prices.")
    edit(compiled / "src/shop/pricing.py", "2 * x", "x + x")
    status, said = race(f"{GATE} --passes 2")
    assert status == 0 and "computes what main" in said


def test_a_committed_binary_that_was_not_built_again_is_refused(compiled, race):
    commit("--force", "src/shop/k.so")
    edit(compiled / "k.c", "1000", "30000")
    assert race()[0] == 2


def test_a_race_that_uses_no_changed_file_does_not_say_no_slower(repository, race):
    (repository / "other.py").write_text("x = 1")
    status, said = race(f"{GATE} --passes 3")
    assert status == 0 and "ran the same code" in said and "other.py" in said and "no slower" not in said


def install_as_from_a_wheel(repository, site, extra=()):
    """As pip leaves it: the source's files, what the build has made, and a record with no address."""
    shutil.copytree(repository / "src/shop", site / "shop", dirs_exist_ok=True)
    (info := site / "shop-1.dist-info").mkdir(exist_ok=True)
    (info / "METADATA").write_text("Name: shop\nVersion: 1\n")
    (info / "RECORD").write_text("".join(f"shop/{x},,\n" for x in ("__init__.py", "pricing.py", *extra)))


@pytest.fixture
def site(repository, monkeypatch):
    (repository / "pyproject.toml").write_text('[project]\nname = "shop"\n')
    commit()
    (folder := repository.parent / "site").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(folder))
    monkeypatch.syspath_prepend(folder)
    return folder


def test_an_installed_package_keeps_its_extension_and_each_side_its_own_source(site, compiled, race):
    install_as_from_a_wheel(compiled, site, ["k.so"])
    (compiled / "src/shop/k.so").unlink()
    edit(
        compiled / "src/shop/pricing.py",
        "    return",
        "    [C.pause_a_while() for _ in range(30)]\n    return",
    )
    status, said = race(GATE)
    assert status == 1 and "more than 100% slower" in said
    edit(compiled / "k.c", "1000", "2000")
    assert race()[0] == 2


def test_a_build_that_installs_gives_each_side_what_it_installed(site, compiled, command):
    install_as_from_a_wheel(compiled, site, ["k.so"])
    (compiled / "src/shop/k.so").unlink()
    edit(compiled / "k.c", "1000", "30000")
    before = {x: x.read_bytes() for x in site.rglob("*") if x.is_file()}
    done = command("run", *GATE.split(), "--build", f"gcc -shared -fPIC k.c -o {site}/shop/k.so")
    assert done.returncode == 1 and "more than 100% slower" in done.stdout
    assert {x: x.read_bytes() for x in site.rglob("*") if x.is_file()} == before


def test_a_copy_of_the_package_that_nothing_records_is_named(repository, site, race):
    shutil.copytree(repository / "src/shop", site / "shop")
    edit(repository / "src/shop/pricing.py", "0.001", "0.03")
    status, said = race()
    assert status == 2 and f"both sides import {site}/shop/pricing.py" in said


def test_each_side_has_its_own_commit_of_a_submodule(repository, race):
    (library := repository.parent / "library").mkdir()
    (library / "lib.py").write_text(PRICING)
    for words in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "Add"]):
        git("-C", library, *words)
    git("-c", "protocol.file.allow=always", "submodule", "add", library, "vendor")
    (repository / "mine.py").write_text(SPEED.format(imports="from vendor import lib", call="lib.total(x)"))
    commit()
    edit(repository / "vendor/lib.py", "0.001", "0.03")
    git("-C", "vendor", "commit", "-am", "Slow down")
    status, said = race(GATE)
    assert status == 1 and "more than 100% slower" in said
    git("add", "vendor")
    git("-C", "vendor", "checkout", "HEAD^")
    status, said = race()
    assert status == 2 and "git submodule update" in said
    git("rm", "--force", "vendor")
    (repository / "mine.py").write_text(SPEED.format(imports="", call="x + x"))
    assert race(f"{GATE} --passes 2")[0] == 0


def test_rare_slow_calls_fail_a_branch(repository, race):
    counted = "import itertools, time\nCALLS = itertools.count(1)\n"
    edit(repository / "src/shop/pricing.py", "import time\n", counted)
    edit(repository / "src/shop/pricing.py", "0.001", "0.001 if next(CALLS) % 50 else 0.3")
    status, said = race(GATE)
    assert status == 1 and "rare slow calls" in said


def test_what_the_checkout_has_dropped_is_still_raced_or_fails(repository, race):
    edit(repository / "mine.py", "[64]", "[64, 99]")
    (repository / "mine.py").write_text(
        (repository / "mine.py").read_text() + "price.on('numpy')(lambda x: x + x)"
    )
    commit()
    (repository / "mine.py").write_text(BENCHMARK)
    status, said = race(f"{GATE} --passes 2")
    assert status == 1 and "price 99 float32 request" in said and "no handwritten implementation" in said


def test_a_case_that_does_not_run_at_the_revision_is_not_passed(repository, race):
    broken = SPEED.format(imports="", call="x + ABSENT")
    (repository / "mine.py").write_text(BENCHMARK + broken)
    commit()
    edit(repository / "mine.py", "ABSENT", "x")
    status, said = race(f"{GATE} --passes 2")
    assert status == 1 and "work did not run at main" in said and "NameError" in said


def test_a_file_of_git_lfs_that_the_checkout_lacks_is_not_fetched_for_the_revision(repository, tmp_path):
    pointer = "version https://git-lfs.github.com/spec/v1\n"
    for name in ("absent.bin", "present.bin"):
        (repository / name).write_text(pointer)
    (repository / ".gitattributes").write_text("*.bin filter=stand-in")
    commit()
    git("config", "filter.stand-in.smudge", 'test "$GIT_LFS_SKIP_SMUDGE" = 1 && cat || echo weights')
    (repository / "present.bin").write_text("weights\n")
    export(repository, "main", tmp_path / "copy")
    assert [(tmp_path / "copy" / x).read_text() for x in ("absent.bin", "present.bin")] == [
        pointer,
        "weights\n",
    ]


def test_a_branch_that_caches_what_one_input_gives_is_broken(repository, race):
    text = SPEED.format(imports="SEEN = {}", call="x + np.tanh(w)").replace("work(x)", "work(x, w)")
    (repository / "mine.py").write_text(text.replace('"n"}', '"n", "w": "n"}'))
    commit()
    edit(repository / "mine.py", "np.tanh(w)", "SEEN.setdefault(w.dtype, np.tanh(w))")
    status, said = race()
    assert status == 1 and "stays the same when its array 2 changes" in said


def test_a_checkout_that_has_lost_a_value_of_a_param_fails(repository, race):
    declaration = """import breakeven as be
@be.workload(inputs={"x": "n"}, shapes=[8], library="numpy", params={"block": [1, 2]})
def price(x, block):
    return 2 * x
"""
    (repository / "mine.py").write_text(declaration)
    commit("mine.py")
    edit(repository / "mine.py", "[1, 2]", "[1]")
    status, said = race()
    assert status == 1 and "no longer has price with block=2" in said
