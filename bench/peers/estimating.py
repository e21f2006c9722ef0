"""Estimate the quick suite's time on hosts with accelerators, from the engine on a virtual clock."""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from costs import CHECKOUT

from breakeven.output.budget import budget_report


def minutes():
    sys.path.append(str(CHECKOUT / "tests"))
    from estimated_run import GIB, H100, H100_HOST, T4_HOST, Accelerator, Host, run

    flops = {"float32": 30e12, "bfloat16": 170e12}
    v5e = Accelerator("v5e", 16 * GIB, flops, 700e9, 10e9, 15e9, ("jax",), "tpu", slowness=(1,) * 8)
    hosts = {
        "one H100, 16 cores": H100_HOST,
        "a T4, 2 vCPUs": T4_HOST,
        "eight H100s": replace(H100_HOST, accelerator=replace(H100, slowness=(1,) * 8)),
        "a v5e with 8 chips": replace(H100_HOST, accelerator=v5e),
        "2 cores alone, to hold against `quick`": Host(2, 23 * GIB, 48 * 2**20, 150e9, 40e9, 20e9, 10e9),
    }
    runs = [*((name, host, None) for name, host in hosts.items()), ("one H100, --budget 5m", H100_HOST, "5m")]
    for name, host, budget in runs:
        with tempfile.TemporaryDirectory() as folder:
            recorder, world = run(host, Path(folder, "rows.csv"), budget=budget)
        rows = f"{len(recorder.rows)} rows, {len(recorder.skipped)} spared"
        print(f"{name}, estimated: {world.now:.0f} s, {rows}, {world.bytes_written / 1e6:.0f} MB written")
        if budget:
            print(f"  {budget_report(recorder)}")
        print("  " + ", ".join(f"{cause} {x:.0f} s" for cause, x in world.spent.most_common()), flush=True)
