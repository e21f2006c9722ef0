"""Workers that are forks: when they are used, and that they are workers like any other."""

import os
import signal
import sys
import threading
import time

import numpy as np
import psutil
import pytest
from helpers import case, job

import breakeven as be
from breakeven.core import serve
from breakeven.core.process import Worker, WorkerDied
from breakeven.devices import installed_backends
from breakeven.measure import compile_caches, pool
from breakeven.measure.templates import Recipe, Templates

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
NUMPY = Recipe(installed_backends()["numpy:cpu"].spec, {})


@pytest.fixture
def templates():
    with Templates({}) as found:
        found.start(NUMPY)
        yield found


def is_fork(worker):
    return worker.call(eval, "'breakeven.measure.worker.preparing' in __import__('sys').modules")


def test_a_fork_is_our_own_child_with_its_own_group_random_numbers_and_threads(templates):
    with templates.worker(NUMPY) as first, templates.worker(NUMPY) as second:
        assert is_fork(first) and first.call(os.getppid) == os.getpid()
        assert first.call(os.getpgid, 0) == first.call(os.getpid) != second.call(os.getpid)
        assert len({each.call(eval, "__import__('numpy').random.random()") for each in (first, second)}) == 2
        assert first.call(np.matmul, *[np.ones((300, 300))] * 2).min() == 300
        process = psutil.Process(first.call(os.getpid))
        first.freeze()
        assert process.status() == psutil.STATUS_STOPPED
    assert not process.is_running()


def test_a_fork_that_dies_says_how_and_what_it_printed(templates):
    with templates.worker(NUMPY) as worker, pytest.raises(WorkerDied, match="status 1: my last words"):
        worker.call(sys.exit, "my last words")


def test_after_its_template_is_killed_a_fork_lives_on_and_the_next_worker_is_fresh(templates):
    with templates.worker(NUMPY) as first:
        os.kill(templates._templates[NUMPY.key]._process.pid, signal.SIGKILL)
        with templates.worker(NUMPY) as second:
            assert is_fork(first) and not is_fork(second)


def test_a_process_with_a_thread_is_not_safe_to_fork():
    with Worker({}) as worker:
        worker.call(exec, "import numpy")
        assert worker.call(serve.is_safe_to_fork)
        worker.call(exec, "import threading, time; threading.Thread(target=time.sleep, args=[99]).start()")
        assert not worker.call(serve.is_safe_to_fork)


def test_a_process_with_an_open_device_is_not_safe_to_fork():
    with Worker({}) as worker:
        worker.call(exec, "from breakeven.core import serve; serve.DEVICE_FILES = '/dev/zero'")
        assert worker.call(serve.is_safe_to_fork)
        worker.call(os.open, "/dev/zero", os.O_RDONLY)
        assert not worker.call(serve.is_safe_to_fork)


def test_a_fork_outlives_the_thread_that_asked_for_it(templates):
    found = []
    (thread := threading.Thread(target=lambda: found.append(templates.worker(NUMPY)))).start()
    thread.join()
    time.sleep(0.1)
    with found[0] as worker:
        assert is_fork(worker)


def test_passes_are_forks_and_cold_rows_have_fresh_processes(monkeypatch):
    new_worker, seen = pool.WorkerPool._new_worker, []

    def watched(self, job):
        seen.append((job.scope, is_fork(worker := new_worker(self, job))))
        return worker

    monkeypatch.setattr(pool.WorkerPool, "_new_worker", watched)
    rows = be.run("launch", on="numpy", scope="request,cold", passes=2)
    assert seen == [("request", True)] * 2 + [("cold", False)] * 2 and rows.passes.tolist() == [2, 2]
    assert rows[rows.forked == 1].scope.tolist() == ["request"]


@pytest.fixture
def compile_and_list(tmp_path, monkeypatch):
    """Return what a run finds in its cache, and leave a file of this name there."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))

    def run(name, *workloads):
        jobs = [job(case(each, 1), "numba:cpu") for each in ("launch", *workloads)]
        cache = tmp_path / name / "shared/NUMBA_CACHE_DIR"
        with compile_caches.with_kept_kernels(tmp_path / name, jobs):
            compile_caches.point(tmp_path / name, cold=False)
            found = sorted(each.name for each in cache.iterdir())
            (cache / name).write_text("code")
        return found

    return run


def test_built_in_kernels_are_kept_and_the_user_s_are_not(compile_and_list):
    assert compile_and_list("first") == []
    assert compile_and_list("private", "mine") == ["first"]
    assert compile_and_list("third") == ["first"]


def test_kept_kernels_that_are_damaged_or_outdated_are_replaced(compile_and_list, tmp_path, monkeypatch):
    compile_and_list("first")
    (archive,) = (tmp_path / "home/breakeven").iterdir()
    archive.write_bytes(archive.read_bytes().replace(b"first", b"worst", 1))
    assert (compile_and_list("second"), compile_and_list("third")) == ([], ["second"])
    monkeypatch.setenv("NUMBA_CPU_NAME", "generic")
    assert compile_and_list("fourth") == [] and len([*archive.parent.iterdir()]) == 1


def test_a_home_that_cannot_be_written_costs_only_time(compile_and_list, tmp_path):
    (tmp_path / "home").touch()
    assert compile_and_list("first") == compile_and_list("second") == []


def test_a_library_may_make_its_cache_folder_as_it_is_imported(shell):
    (shell.folder / "cupy.py").write_text(
        "import os\nos.makedirs(os.environ['CUPY_CACHE_DIR'], exist_ok=True)"
    )
    shell.add_path(shell.folder)
    done = shell.breakeven("run launch --on cupy --fallback cpu --passes 1")
    assert done.returncode == 0, done.stderr
