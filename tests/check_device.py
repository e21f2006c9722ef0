"""`make check-device`: the first thing to run on a real accelerator. It writes one file for a bug report."""

import argparse
import itertools
import math
import os
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import device_peers
from helpers import case
from remote import TESTS, Remote

import breakeven as be
from breakeven.backends import registry
from breakeven.backends.registry import TargetPattern
from breakeven.core import host
from breakeven.core.cases import format_shape
from breakeven.core.errors import BadInput
from breakeven.core.units import format_seconds
from breakeven.measure import discovery
from breakeven.output import terminal, warnings
from breakeven.output.layout import wrapped

CONTRACT_LIMIT_S = 420
# Two times that should be ordered may be this much the wrong way round, as both are noisy.
SLACK = 1.1
AGREEMENT, SHORTEST_COMPARED_S = 0.05, 50e-6
OF_A_COPY = 0.9


class Report:
    """Saved line by line, so that a hang still leaves something to attach."""

    def __init__(self, path):
        self.path, self.failures = path, 0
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


def run_contract(target):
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
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=CONTRACT_LIMIT_S, check=False
        )
    except subprocess.TimeoutExpired as error:
        return False, f"{(error.stdout or b'').decode()}\nnot finished within {CONTRACT_LIMIT_S} s"
    return done.returncode == 0, (done.stderr + done.stdout).strip()


def check_contract(report, targets):
    # Side by side, as it times nothing; but a TPU serves one process at a time.
    with ThreadPoolExecutor(1 if any(":tpu" in each for each in targets) else len(targets)) as pool:
        for target, (passed, printed) in zip(targets, pool.map(run_contract, targets), strict=True):
            report.check(passed, f"{target}: the contract suite: {printed.splitlines()[-1]}")
            report.attach(printed)


def orderings(times):
    """Pairs of (workload, shape, scope) of which the first must take no longer than the second."""
    for first, second in itertools.permutations(times, 2):
        (workload, shape, scope), (other_workload, other_shape, other_scope) = first, second
        if (workload, shape) == (other_workload, other_shape):
            ordered = (scope, other_scope) in [("kernel", "resident"), ("resident", "request")]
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
        times = own[own.status == "ok"].set_index(["workload", "shape", "scope"]).median_s.to_dict()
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
    there = Remote(device)
    times = rows[rows.status == "ok"].set_index(["target", "workload", "shape", "scope"]).median_s
    for each in cases:
        ours = times.get((str(device.target), each.workload, format_shape(each.shape), "kernel"), math.nan)
        for peer, theirs in there(device_peers.readings, each).items():
            subject = f"{device.target}: {each} against {peer}"
            if isinstance(theirs, str) or theirs < SHORTEST_COMPARED_S:
                report.say(f"skip  {subject}: {theirs if isinstance(theirs, str) else 'under 50 µs'}")
            else:
                report.check(
                    abs(ours / theirs - 1) <= AGREEMENT,
                    f"{subject}: {ours / theirs:.3f}x its {format_seconds(theirs)}",
                )
    there.close()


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


def measure(report, targets, side, count):
    shapes = [f"{side // 8}x{side // 8}x{side // 8}", f"{side}x{side}x{side}", count // 256, count]
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "rows.csv")
        names = "gemm,elementwise.triad,transfer"
        rows = be.run(names, on=targets, shape=shapes, repeat=1, passes=2, machine="check-device", out=out)
        report.attach(out.read_text(encoding="utf-8"))
    return rows


def accelerators(on):
    if on:
        choices, _ = discovery.choose([TargetPattern.parse(each) for each in on.split(",")], fallback=False)
        return [each.device for each in choices if each.device.target.is_accelerator], []
    inventory = discovery.discover(spec for spec in registry.specs() if spec.kind != "cpu")
    # Each library's last device: code that assumes device 0 goes wrong there.
    return list({each.target.backend: each for each in inventory.devices}.values()), inventory.missing


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--on", help="targets (default: each library's last accelerator)")
    # Compute-bound, and far past any cache: some peers flush it between launches, and we do not.
    parser.add_argument("--side", type=int, default=4096, help="of the larger GEMM")
    parser.add_argument("--count", type=int, default=2**26, help="elements of the larger vectors")
    arguments, start = parser.parse_args(), time.monotonic()
    devices, missing = accelerators(arguments.on)
    if not devices:
        sys.exit("\n".join(["No accelerator to check.", *(f"  {each.backend}: {each}" for each in missing)]))

    report = Report(Path(f"check-device-{time.strftime('%Y%m%d-%H%M%S')}.txt"))
    report.say(
        terminal.machine(
            f"breakeven {be.__version__}, Python {sys.version.split()[0]}, {host.system()}", devices
        )
    )
    for remark in [*(f"{each.backend}: {each}" for each in missing), *warnings.about_machine()]:
        report.say(wrapped(f"note  {remark}"))
    targets, side, count = [str(each.target) for each in devices], arguments.side, arguments.count
    try:
        check_contract(report, targets)
        rows = measure(report, targets, side, count)
        check_sense(report, rows)
        for device in devices:
            if device.target.library == "cupy":
                check_own_kernels(report, str(device.target), count)
            if device.target.library in device_peers.PEERS:
                check_peers(
                    report,
                    device,
                    rows,
                    [case("gemm", f"{side}x{side}x{side}"), case("elementwise.triad", count)],
                )
    except Exception:
        report.check(False, traceback.format_exc())
    verdict = f"{report.failures} checks failed" if report.failures else "All checks passed"
    report.say(f"{verdict} in {time.monotonic() - start:.0f} s. Attach {report.path} to a bug report.")
    return 1 if report.failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BadInput as error:
        sys.exit(f"error: {error}")
