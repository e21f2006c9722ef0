"""How often `--against` catches more real work in one of five functions, and how often it is wrong."""

import subprocess
import tempfile
from pathlib import Path
from statistics import median

from costs import cost

from breakeven.comparison import revisions
from breakeven.results.reader import read_rows

STEPS = 20
# Each function takes this many equal steps, so that one or two more are 5% or 10% more work.
FUNCTION = """
@be.workload(inputs={{"x": "n n"}}, shapes=[{size}])
def {name}(xp, x):
    y = x
    for step in range({steps}):
        y = {formula}
        if step == {last}:
            kept = y
    return kept + 0 * y
"""
FORMULAS = {
    "product": (96, "xp.tanh(y @ x / 32) + x"),
    "smooth": (128, "xp.tanh(y) / 2 + x"),
    "clip": (192, "xp.minimum(y, 2 * x) / 2 + x"),
    "decay": (160, "xp.exp(-y * y) / 2 + x"),
    "root": (256, "xp.sqrt(xp.abs(y) + 1) + x"),
}


def _write(path, planted, extra_steps):
    functions = (
        FUNCTION.format(name=name, size=size, formula=formula, steps=steps, last=STEPS - 1)
        for name, (size, formula) in FORMULAS.items()
        for steps in [STEPS + (extra_steps if name == planted else 0)]
    )
    path.write_text("import breakeven as be\n" + "".join(functions))


def _race(planted, extra_steps, threshold):
    """Return the seconds of one race with a slowdown in the planted function, and its changes."""
    with tempfile.TemporaryDirectory() as folder:
        path, out = Path(folder, "mine.py"), Path(folder, "rows.csv")
        _write(path, None, 0)
        git = ["git", "-C", folder, "-c", "user.name=peers", "-c", "user.email=peers@example.invalid"]
        for words in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Add five functions"]):
            subprocess.run([*git, *words], check=True)
        _write(path, planted, extra_steps)
        gate = "--against", "main", "--fail-above", f"{threshold:.1%}"
        seconds, _ = cost("run", path, *gate, "--out", out)
        changes = list(revisions.changes(read_rows(out), threshold))
    if any(each.ratio is None for each in changes):
        raise SystemExit(f"a function did not run: {[each.row.note for each in changes]}")
    return seconds, changes


def _trials(count, extra_steps):
    """The threshold is half the planted share. The four functions that did not change are identical twins."""
    share, times, caught, alarms, twins = extra_steps / STEPS, [], 0, 0, []
    for number in range(count):
        planted = list(FORMULAS)[number % len(FORMULAS)]
        seconds, changes = _race(planted, extra_steps, share / 2)
        slower = {each.row.workload for each in changes if each.verdict == revisions.SLOWER}
        caught, alarms = caught + (planted in slower), alarms + bool(slower - {planted})
        times.append(seconds)
        twins += [each for each in changes if each.row.workload != planted]
    print(f"{share:.0%} more work is caught in {caught} of {count} races; {alarms} name another function")
    print(f"  they took {median(times):.0f} s at the median and {max(times):.0f} s at most")
    held = sum(each.low <= 1 <= each.high for each in twins)
    print(f"  the 95% interval of identical twins holds 1 in {held} of {len(twins)} rows", flush=True)


def against():
    _trials(20, extra_steps=2)
    _trials(5, extra_steps=1)
