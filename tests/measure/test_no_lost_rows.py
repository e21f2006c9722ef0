"""Another run, a full disk, a closed pipe or `kill -9` costs no row, and leaves nothing behind."""

import errno
import os
import stat
import subprocess
import sys
import tempfile

import pytest
from helpers import measure, own_job, row, survivors
from test_faults import wait_until

import breakeven as be
from breakeven.core import files
from breakeven.core.errors import CannotWrite
from breakeven.core.scratch import scratch_folder
from breakeven.results import writer

SHORT = {"on": "numpy", "scope": "request", "passes": 1, "machine": "box"}
STARTS_A_CHILD = """
import pathlib, subprocess, sys, time
import breakeven as be

@be.workload(inputs={"x": "n"}, shapes=[4], library="numpy")
def spawn(x):
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(99)"])
    pathlib.Path("started").touch()
    time.sleep(99)
"""


@pytest.mark.parametrize("resume", [False, True])
def test_a_second_run_on_one_file_is_refused(tmp_path, resume):
    first = writer.create(tmp_path / "box.csv", "box")
    for rows in ([], [row()]):
        first.save(*rows)
        with pytest.raises(ValueError, match="another run is writing"):
            be.run("launch", **SHORT, out=first.path, resume=resume)
    first.close()
    assert len(be.load(first.path)) == 1


def test_replacing_a_file_keeps_its_permissions(tmp_path):
    (path := tmp_path / "box.csv").touch()
    path.chmod(0o600)
    files.replace(path, b"new")
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (b"new", 0o600)


@pytest.mark.parametrize(
    ("status", "note", "cause", "is_tried_again"),
    [
        ("timeout", "no answer within 30 s", "", True),
        ("out_of_memory", "cannot store the inputs (No space left on device)", "full_disk", True),
        ("failed", "numpy did not start: the worker exited", "no_start", True),
        ("failed", "ValueError: my server did not start: no port", "", False),
    ],
)
def test_resume_tries_a_row_again_only_after_a_passing_fault(tmp_path, status, note, cause, is_tried_again):
    rows = be.run("launch", **SHORT, out=(path := tmp_path / "box.csv"))
    blank = dict.fromkeys(["median_s", "pass_medians_s", "turns_s", "quiet_s"])
    rows.assign(status=status, note=note, cause=cause, passes=0, **blank).to_csv(path, index=False)

    resumed = be.run("launch", **SHORT, out=path, resume=True)

    assert set(resumed.status) == {"ok" if is_tried_again else status}
    assert (note in resumed.note[0]) != is_tried_again


def test_a_disk_that_fills_up_says_what_was_saved_and_how_to_go_on(tmp_path, command, monkeypatch):
    replace, path = files.replace_and_hold, tmp_path / "box.csv"

    def with_room_for_one_row(destination, data):
        if data.count(b"\n") > 2:
            raise CannotWrite(f"cannot write {destination}: {os.strerror(errno.ENOSPC)}")
        return replace(destination, data)

    line = [
        "run",
        "elementwise.add",
        "--shape",
        "1,2,3",
        "--on",
        "numpy",
        "--scope",
        "request",
        "--passes",
        1,
        "--out",
        path,
    ]
    with monkeypatch.context() as patches:
        patches.setattr("breakeven.measure.result_log.SAVE_INTERVAL_S", 0)
        patches.setattr(files, "replace_and_hold", with_room_for_one_row)
        done = command(*line)
    assert done.returncode == 1 and "No space left" in done.stderr and "--resume" in done.stderr
    assert f"finished ({len(be.load(path))})" in done.stderr
    assert command(*line, "--resume").returncode == 0 and be.load(path).status.tolist() == ["ok"] * 3


@pytest.mark.parametrize(("redirection", "status"), [("| head -0", 0), ("> /dev/full", 1), (">&-", 0)])
def test_a_closed_or_full_output_costs_no_row(shell, redirection, status):
    line = f"set -o pipefail; {sys.executable} -m breakeven run launch --on numpy --passes 1 --out a.csv"
    done = subprocess.run(
        ["bash", "-c", f"{line} {redirection}"], cwd=shell.folder, env=shell.environment, capture_output=True
    )
    assert done.returncode == status and b"Traceback" not in done.stderr and b"Exception" not in done.stderr
    assert set(be.load(shell.folder / "a.csv").status) == {"ok"}


def test_a_killed_run_leaves_no_process_and_the_next_run_removes_its_folder(shell, monkeypatch):
    (shell.folder / "mine.py").write_text(STARTS_A_CHILD)
    shell.environment |= {"MARK_OF_THIS_RUN": str(shell.folder), "TMPDIR": str(shell.folder)}
    monkeypatch.setattr(tempfile, "tempdir", str(shell.folder))
    with shell.start("-m", "breakeven", "run", "mine.py", "--on", "numpy") as process:
        wait_until((shell.folder / "started").exists)
        (its_folder,) = shell.folder.glob("breakeven-*")
        with scratch_folder():
            assert its_folder.exists()
        process.kill()
    assert not survivors(str(shell.folder))
    with scratch_folder():
        assert not its_folder.exists()


def test_a_worker_that_was_killed_is_not_a_missing_package(shell):
    (shell.folder / "fake").mkdir()
    (shell.folder / "fake/numba.py").write_text("import os\nos.kill(os.getpid(), 9)")
    shell.add_path(shell.folder / "fake")
    done = shell.breakeven("run launch --on numba")
    assert "was killed" in done.stderr and "pip install" not in done.stderr


def test_an_exception_under_numpy_in_float32_is_a_failure():
    @be.workload(inputs={"x": "n"}, shapes=[4], library="numpy")
    def branch(x):
        if x.dtype != "float64":
            raise TypeError("only doubles")
        return x + 1

    statuses = [measure(own_job(branch, dtype=each)).status for each in ("float64", "float32", "float16")]
    assert statuses == ["ok", "failed", "unsupported"]
