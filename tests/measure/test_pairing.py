"""Real workers take turns side by side, within a budget, and search for crossovers."""

import time

import psutil
import pytest
from helpers import marked_processes

import breakeven as be
from breakeven.core.process import Worker
from breakeven.measure import runner
from breakeven.measure.worker.state import WorkerState
from breakeven.results import turns


def test_rivals_take_turns_in_fresh_workers_while_all_others_are_frozen(monkeypatch):
    monkeypatch.setenv("MARK_OF_THIS_RUN", "pairing")
    send, order, served = Worker.send, [], {}

    def watched(worker, function, *arguments):
        if arguments[:1] in ((WorkerState.first_turn,), (WorkerState.next_turn,)):
            others = [each for each in marked_processes("pairing") if each.pid != worker._process.pid]
            others = [each for each in others if each.name() != "sh"]  # those only wait for our end
            assert others and {each.status() for each in others} == {psutil.STATUS_STOPPED}
            if arguments[0] is WorkerState.first_turn:
                served.setdefault(worker, set()).add(arguments[1].target.library)
            order.append(worker)
        send(worker, function, *arguments)

    monkeypatch.setattr(Worker, "send", watched)
    rows = be.run("elementwise.add", shape=1024, on="numpy,jax:cpu", scope="request", passes=2)

    assert sorted(map(tuple, served.values())) == [("jax",), ("jax",), ("numpy",), ("numpy",)]
    assert order[0] is not order[1] and len(order) > 4 and rows.passes.tolist() == [2, 2]
    assert len(turns.paired_log_ratios(*(turns.frozen(turns.parse_turns(x)) for x in rows.turns_s))) == 2
    assert rows.eval("quiet_low_s <= quiet_s <= quiet_high_s and quiet_s <= 1.001 * median_s").all()


SLEEPS = """
import time
import breakeven as be

@be.workload(inputs={"x": "n"}, shapes=[16, 4096])
def work(xp, x):
    time.sleep(0.003)
    return x + 1

@work.on("torch", "default")
def _(torch, x):
    time.sleep(0.012 if len(x) < 700 else 0)
    return x + 1
"""


def test_a_run_locates_the_crossover_of_a_user_s_function(shell):
    (shell.folder / "mine.py").write_text(SLEEPS)
    done = shell.breakeven("run mine.py --on numpy,torch:cpu --scope request --out rows.csv")
    assert done.returncode == 0, done.stderr
    sizes = sorted(set(be.load(shell.folder / "rows.csv")["shape"].astype(int)))
    assert min(n for n in sizes if n >= 700) <= 1.5 * max(n for n in sizes if n < 700)


def test_a_budget_says_what_it_left_out_and_resume_adds_it(tmp_path, monkeypatch):
    options = {
        "shape": [16, 32, 64],
        "on": "numpy",
        "scope": "request",
        "passes": 2,
        "out": tmp_path / "a.csv",
    }
    count, now = runner.Runner.count_measurement, time.monotonic

    def count_and_use_the_budget_up(self):
        count(self)
        monkeypatch.setattr(time, "monotonic", lambda: now() + 3600)

    monkeypatch.setattr(runner.Runner, "count_measurement", count_and_use_the_budget_up)
    with pytest.warns(
        match=r"600 s left out 2 rows \(elementwise.add from 32\); some passes of 1 row.*resume"
    ):
        first = be.run("elementwise.add", **options, budget="10m")
    monkeypatch.undo()
    rows = be.run("elementwise.add", **options, resume=True)

    assert first["shape"].tolist() == ["16"] and rows.passes.tolist() == [2, 2, 2]
    assert rows.turns_s[0].startswith(f"{first.turns_s[0]};")


def test_a_budget_ends_a_call_that_hangs(faulty_shell):
    (marker := faulty_shell.folder / "hang").touch()
    faulty_shell.environment["HANG_MARKER"] = str(marker)
    done = faulty_shell.breakeven("run faulty.hang --shape 2 --on numpy --time-limit 500 --budget 4s")
    assert done.returncode == 0 and "The budget of 4 s left out" in done.stdout


@pytest.mark.parametrize("budget", ["soon", "0s", -1, "nan"])
def test_a_malformed_budget_is_refused(budget):
    with pytest.raises(ValueError, match="budget"):
        be.run("launch", on="numpy", budget=budget)
