"""`breakeven run` as one of the processes that torchrun has started."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from breakeven.cli.common import FAULT, INTERRUPTED, tell
from breakeven.errors import Lost
from breakeven.measure import engine
from breakeven.measure.cluster import JOINING_S, Cluster
from breakeven.measure.fleet import Fleet
from breakeven.measure.options import Options
from breakeven.report import terminal, warnings
from breakeven.report.layout import printable, wrapped
from breakeven.report.progress import ProgressLine


def _measure(fleet: Fleet) -> bool:
    cluster, machine = fleet.cluster, fleet.options.machine
    if cluster.rank == 0:
        print(terminal.machine(machine, (choice.device for choice in fleet.choices)), flush=True)
    if cluster.local_rank == 0:
        for warning in warnings.about_machine():
            tell(wrapped(f"warning: on {machine}, {warning}"))
    with ProgressLine(in_logs=cluster.rank == 0) as line:

        def progress(step: str, done: int, left: int) -> None:
            fleet.share()
            if cluster.rank == 0:
                line(step, done, left)

        engine.execute(fleet.ledger, progress, cluster=cluster)
    return fleet.finish()


def run(parse: Callable[[], Options], out: Path | None) -> int:
    """Returns the exit status, which is the same on every rank."""
    fleet = path = None
    try:
        with Cluster() as cluster:
            if cluster.rank == 0:
                tell(f"waiting for all {cluster.size} ranks, for {JOINING_S:g} s at most")
            fleet = Fleet(cluster, parse)
            path = fleet.create(out)
            has_faults = _measure(fleet)
    except (Lost, KeyboardInterrupt) as ending:
        kept = path or (fleet and fleet.rescue())
        said = f"error: {ending}." if isinstance(ending, Lost) else "interrupted."
        tell(printable(said + f" {kept} holds the rows that were finished." * bool(kept)))
        sys.stdout.flush()
        os._exit(FAULT if isinstance(ending, Lost) else INTERRUPTED)  # a thread may be stuck in the store
    if path:
        print("\n" + fleet.ledger.summary(path, fleet.gathered.values()))
    return FAULT * has_faults
