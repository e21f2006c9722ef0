"""`breakeven run` as one of the processes that torchrun has started."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from breakeven.cli.common import FAULT, INTERRUPTED, tell
from breakeven.core.errors import RankLost
from breakeven.measure import engine
from breakeven.measure.distributed.multi_node import MultiNodeRun
from breakeven.measure.distributed.rendezvous import JOINING_S, Rendezvous
from breakeven.measure.options import Options
from breakeven.output import terminal, warnings
from breakeven.output.layout import printable, wrapped
from breakeven.output.progress import ProgressLine
from breakeven.output.run_summary import run_summary


def _measure(nodes: MultiNodeRun) -> bool:
    rendezvous, machine = nodes.rendezvous, nodes.options.machine
    if rendezvous.rank == 0:
        print(terminal.machine(machine, (choice.device for choice in nodes.choices)), flush=True)
    if rendezvous.local_rank == 0:
        for warning in warnings.about_machine():
            tell(wrapped(f"warning: on {machine}, {warning}"))
    with ProgressLine(in_logs=rendezvous.rank == 0) as line:

        def progress(step: str, done: int, left: int) -> None:
            nodes.share()
            if rendezvous.rank == 0:
                line(step, done, left)

        engine.execute(nodes.recorder, progress, rendezvous=rendezvous)
    return nodes.finish()


def run(parse: Callable[[], Options], out: Path | None) -> int:
    """Returns the exit status, which is the same on every rank."""
    nodes = path = None
    try:
        with Rendezvous() as rendezvous:
            if rendezvous.rank == 0:
                tell(f"waiting for all {rendezvous.size} ranks, for {JOINING_S:g} s at most")
            nodes = MultiNodeRun(rendezvous, parse)
            path = nodes.create(out)
            has_faults = _measure(nodes)
    except (RankLost, KeyboardInterrupt) as ending:
        kept = path or (nodes and nodes.rescue())
        said = f"error: {ending}." if isinstance(ending, RankLost) else "interrupted."
        tell(printable(said + f" {kept} holds the rows that were finished." * bool(kept)))
        sys.stdout.flush()
        os._exit(FAULT if isinstance(ending, RankLost) else INTERRUPTED)  # a thread may be stuck in the store
    if path:
        print("\n" + run_summary(nodes.recorder, path, nodes.gathered.values()))
    return FAULT * has_faults
