"""`make check-device`: the first thing to run on a real accelerator. It writes one file for a bug report."""

import argparse
import contextlib
import itertools
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import device_peers
from helpers import case
from remote import TESTS, Remote

import breakeven as be
from breakeven.backends.registry import TargetPattern
from breakeven.core import host
from breakeven.core.cases import format_shape
from breakeven.core.errors import BadInput
from breakeven.core.units import format_seconds
from breakeven.devices import installed_specs
from breakeven.measure import discovery
from breakeven.output import terminal, warnings
from breakeven.output.layout import wrapped

DEADLINE_S = 480
ENDING_S = 15  # kept back, so that an interrupted contract suite can still print its failures
# Two times that should be ordered may be this much the wrong way round, as both are noisy.
SLACK = 1.1
AGREEMENT, SHORTEST_COMPARED_S = 0.05, 50e-6
OF_A_COPY = 0.9


class Report:
    """Saved line by line, so that a hang still leaves something to attach."""

    def __init__(self, path):
        self.path, self.failures, self.unfinished = path, 0, 0
        path.touch(exist_ok=False)

    def attach(self, text):
        with self.path.open("a", encoding="utf-8") as file:
            print(text.replace(f"{Path.home()}/", "~/"), file=file)

    def say(self, text):
        print(text, flush=True)
        self.attach(text)

    def check(self, passed, claim):
        self.failures += not passed
        self.say(f"{'pass' if passed else 'FAIL'}  {claim}")

    def cut_short(self, what):
        self.unfinished += 1
        self.say(f"part  {what}: cut short by the deadline")


class Deadline(BaseException):
    """The time is up. No handler of ordinary errors may catch this."""


@contextlib.contextmanager
def ending_at(moment):
    """Raise Deadline within the block at this moment, even in a call that hangs."""

    def interrupt(*signal_and_frame):
        raise Deadline

    if moment <= time.monotonic():
        raise Deadline
    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, moment - time.monotonic())
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def run_contract(target, end):
    """Return pytest's exit status, or None if it ran out of time, and what it printed."""
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        "-p",
        "no:benchmark",
        TESTS / "backends/test_contract.py",
    ]
    environment = os.environ | {"BREAKEVEN_CONTRACT_ON": target}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as process:
        with contextlib.suppress(subprocess.TimeoutExpired):
            printed = process.communicate(timeout=max(0, end - time.monotonic()))[0]
            return process.returncode, printed.strip()
        process.send_signal(signal.SIGINT)
        try:
            return None, process.communicate(timeout=ENDING_S / 2)[0].strip()
        except subprocess.TimeoutExpired as error:
            process.kill()
            return None, (error.stdout or b"").decode(errors="replace")


def check_contract(report, devices, end):
    """The suites time nothing, and so run side by side where there are cores and the devices allow it."""
    together = 1 if any(each.is_exclusive for each in devices) else max(1, host.usable_cores() // 2)
    together = min(together, len(devices))
    share_s = (end - time.monotonic()) / math.ceil(len(devices) / together)
    with ThreadPoolExecutor(together) as pool:
        targets = [str(each.target) for each in devices]
        outcomes = pool.map(lambda x: run_contract(x, min(end, time.monotonic() + share_s)), targets)
        for target, (status, printed) in zip(targets, outcomes, strict=True):
            last_line = printed.rpartition("\n")[2]
            # An interruption during collection can surface as an error of some import.
            if status is None and not re.search(r"\d+ failed|passed.* error", last_line):
                report.cut_short(f"{target}: the contract suite: {last_line}")
            else:
                report.check(status == 0, f"{target}: the contract suite: {last_line}")
            report.attach(printed)


def orderings(times):
    """Pairs of (workload, shape, scope) of which the first must take no longer than the second."""
    for first, second in itertools.permutations(times, 2):
        (workload, shape, scope), (other_workload, other_shape, other_scope) = first, second
        if (workload, shape) == (other_workload, other_shape):
            ordered = (scope, other_scope) in [("kernel", "resident"), ("resident", "request")]
            is_largest = shape == max((each[1] for each in times if each[0] == workload), key=len)
            ordered = ordered or (is_largest and (scope, other_scope) == ("pinned request", "request"))
        elif (workload, scope) == (other_workload, other_scope):
            ordered = int(shape.partition("x")[0]) < int(other_shape.partition("x")[0])
        else:  # below the largest size, a pageable copy can hide in the driver's buffer
            is_largest = shape == max((each[1] for each in times if each[0] == workload), key=len)
            ordered = is_largest and (workload, shape, scope) == (
                f"{other_workload}_pinned",
                other_shape,
                other_scope,
            )
        if ordered:
            yield first, second


def check_sense(report, rows):
    for target, own in rows.groupby("target"):
        bad = own[~own.status.isin(["ok", "unsupported"]) | (own.suspect != "")]
        report.check(bad.empty, f"{target}: {len(own)} rows are accurate and plausible")
        for row in bad.itertuples():
            report.say(
                f"        {row.workload} {row.shape} {row.scope}: {row.status} {row.note} {row.suspect}"
            )
        named = own.assign(scope=own.scope.where(own.params != "staging=pinned", "pinned request"))
        times = named[own.status == "ok"].set_index(["workload", "shape", "scope"]).median_s.to_dict()
        pairs = list(orderings(times))
        # More work must take longer outright; the other pairs may be level.
        wrong = [(a, b) for a, b in pairs if times[a] > times[b] * (SLACK if a[1] == b[1] else 1 / SLACK)]
        claim = "kernel <= resident <= request, time grows with work, pinned is no slower"
        report.check(bool(pairs) and not wrong, f"{target}: {claim} ({len(pairs)} comparisons)")
        for pair in wrong:
            report.say(
                "        "
                + " against ".join(f"{' '.join(each)} {format_seconds(times[each])}" for each in pair)
            )


def check_peers(report, device, rows, cases):
    times = (
        rows[(rows.status == "ok") & (rows.params == "")]
        .set_index(["target", "workload", "shape", "scope"])
        .median_s
    )
    for each in cases:
        ours = times.get((str(device.target), each.workload, format_shape(each.shape), "kernel"), math.nan)
        with contextlib.closing(Remote(device)) as there:
            readings = there(device_peers.readings, each)
        for peer, theirs in readings.items():
            subject = f"{device.target}: {each} against {peer}"
            if isinstance(theirs, str) or theirs < SHORTEST_COMPARED_S:
                report.say(f"skip  {subject}: {theirs if isinstance(theirs, str) else 'under 50 µs'}")
            else:
                report.check(
                    abs(ours / theirs - 1) <= AGREEMENT,
                    f"{subject}: {ours / theirs:.3f}x its {format_seconds(theirs)}",
                )


def check_own_kernels(report, target, count):
    names = "elementwise.triad,reduction.sum,transfer.d2d"
    rows = be.run(names, on=target, shape=count, impl="default,handwritten", scope="kernel", passes=2)
    rates = (rows.bytes / rows.median_s).where(rows.status == "ok").astype(float)
    copy = rates[rows.workload == "transfer.d2d"].max()
    for name, rate in zip(
        *(each[rows.impl == "handwritten"] for each in (rows.workload, rates)), strict=True
    ):
        report.check(
            rate >= OF_A_COPY * copy, f"{target}: our {name} has {rate / copy:.2f}x a copy's bandwidth"
        )


def check_sustained(report, target, side):
    both = {"load": "burst,sustained"}
    rows = be.run("gemm", on=target, shape=(side,) * 3, scope="resident", params=both, passes=1)
    burst, sustained = (rows.set_index("params").loc[params] for params in ("", "load=sustained"))
    ratio = sustained.median_s / burst.median_s
    sensors = f"{sustained.clock_mhz} MHz, {sustained.power_watts} W"
    report.check(
        ratio * SLACK >= 1, f"{target}: under sustained load, {ratio:.2f}x a burst's time ({sensors})"
    )


def check_rows(report, device, side, count):
    """Measure a few cases, and hold them to physical sense and to other tools' readings."""
    shapes = [(side // 8,) * 3, (side,) * 3, count // 256, count]
    with tempfile.TemporaryDirectory() as folder:
        out, names = Path(folder, "rows.csv"), "gemm,elementwise.triad,transfer"
        try:
            rows = be.run(
                names,
                on=str(device.target),
                shape=shapes,
                repeat=1,
                passes=2,
                machine="check-device",
                out=out,
            )
        finally:
            report.attach(out.read_text(encoding="utf-8") if out.exists() else "no row was measured")
    check_sense(report, rows)
    if device.target.library == "jax":
        is_looped = rows.note.str.contains("profiler is unavailable").any()
        report.check(not is_looped, f"{device.target}: kernel times come from jax's profiler")
    if device.target.library in device_peers.PEERS and device.target.kind == "cuda":
        check_peers(
            report, device, rows, [case("gemm", f"{side}x{side}x{side}"), case("elementwise.triad", count)]
        )


def run_checks(report, devices, side, count, end):
    """Run the checks, the most telling first. One that hangs may use a third of the time that is left."""
    steps = {f"{x.target}: the timed rows": partial(check_rows, report, x, side, count) for x in devices}
    steps["sustained load"] = partial(check_sustained, report, str(devices[0].target), side)
    for target in (str(each.target) for each in devices if each.target.library == "cupy"):
        steps[f"{target}: our own kernels"] = partial(check_own_kernels, report, target, count)
    for name, step in steps.items():
        try:
            with ending_at(time.monotonic() + (end - time.monotonic()) / 3):
                step()
        except Deadline:
            report.cut_short(name)
        except Exception:
            report.check(False, f"{name}: {traceback.format_exc()}")
    check_contract(report, devices, end)


def accelerators(on):
    if on:
        choices, _ = discovery.choose([TargetPattern.parse(each) for each in on.split(",")], fallback=False)
        return [each.device for each in choices if each.device.target.is_accelerator], []
    inventory = discovery.discover(spec for spec in installed_specs() if spec.kind != "cpu")
    # Each library's last device: code that assumes device 0 goes wrong there.
    return list({each.target.backend: each for each in inventory.devices}.values()), inventory.missing


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--on", help="targets (default: each library's last accelerator)")
    # Compute-bound, and far past any cache: some peers flush it between launches, and we do not.
    parser.add_argument("--side", type=int, default=4096, help="of the larger GEMM")
    parser.add_argument("--count", type=int, default=2**26, help="elements of the larger vectors")
    parser.add_argument("--deadline", type=float, default=DEADLINE_S, help="seconds for all the checks")
    parser.add_argument("--out", type=Path, default=Path(), help="the folder for the report")
    arguments, start = parser.parse_args(), time.monotonic()
    devices, missing = accelerators(arguments.on)
    if not devices:
        sys.exit("\n".join(["No accelerator to check.", *(f"  {each.backend}: {each}" for each in missing)]))

    report = Report(arguments.out / f"check-device-{time.strftime('%Y%m%d-%H%M%S')}.txt")
    report.say(
        terminal.machine(
            f"breakeven {be.__version__}, Python {sys.version.split()[0]}, {host.system()}", devices
        )
    )
    for remark in [*(f"{each.backend}: {each}" for each in missing), *warnings.about_machine()]:
        report.say(wrapped(f"note  {remark}"))
    run_checks(report, devices, arguments.side, arguments.count, start + arguments.deadline - ENDING_S)
    verdict = "All checks passed"
    if report.failures or report.unfinished:
        verdict = f"{report.failures} checks failed, and {report.unfinished} were cut short,"
    report.say(f"{verdict} in {time.monotonic() - start:.0f} s. Attach {report.path} to a bug report.")
    return 1 if report.failures or report.unfinished else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BadInput as error:
        sys.exit(f"error: {error}")
