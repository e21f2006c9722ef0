"""Coordinate a run under torchrun: the ranks agree on it, each node measures, and rank 0 keeps the file."""

import contextlib
import platform
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import TypeVar

from breakeven.backends.registry import TargetPattern
from breakeven.core.errors import BadInput
from breakeven.core.version import __version__
from breakeven.devices import installed_specs
from breakeven.measure import discovery, planning
from breakeven.measure.distributed.rendezvous import Rendezvous
from breakeven.measure.job import Job
from breakeven.measure.options import Launch, Options
from breakeven.measure.result_log import ResultLog
from breakeven.results import writer
from breakeven.results.row import Row

T = TypeVar("T")

# A node sends its new rows to rank 0 at most this often.
SHARE_INTERVAL_S = 2.0


def _facts(options: Options) -> dict[str, str]:
    """Return the options and versions that all ranks must have in common."""
    versions = {"breakeven": __version__, "Python": platform.python_version()}
    for name in dict.fromkeys(x for spec in installed_specs() for x in (spec.library, *spec.packages)):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    versions |= {name: each for workload in options.workloads for name, each in workload.versions.items()}
    return {"options": str(options)} | {f"versions of {name}": each for name, each in versions.items()}


def _is_joint(job: Job) -> bool:
    """Return whether all of torchrun's processes run this job together."""
    return job.is_distributed and not job.backend.holds_every_rank


class MultiNodeRun:
    """This is one rank's part in a run under torchrun.

    Bad input on any rank is raised on all of them, before anything is measured.
    """

    def __init__(self, rendezvous: Rendezvous, parse: Callable[[], Options]) -> None:
        self.rendezvous, self.gathered = rendezvous, dict[tuple[object, ...], Row]()
        self.choices: list[discovery.SelectedDevice] = []
        self._sent: dict[Job, Row] = {}
        self._message_counts, self._shared_at = Counter[int](), time.monotonic()
        self.options = self._agree_on_options(self._on_every_rank(parse))
        self.log = ResultLog([], self.options)  # until the run attaches its own
        self.jobs = self._on_every_rank(self._plan)
        joint = [job for job in self.jobs if _is_joint(job) and not job.skip_reason]
        counts = Counter(f"{job.target.backend} {job.case.dtype}" for job in joint)
        listed = ", ".join(f"{count} on {kind}" for kind, count in sorted(counts.items()))
        self._require_same({"collectives that they can run": listed})

    def _on_every_rank(self, step: Callable[[], T]) -> T:
        """Run the step and return its result. If it raises BadInput on any rank, raise that on all."""
        try:
            result, problem = step(), None
        except BadInput as error:
            problem = str(error)
        problems = self.rendezvous.gather(problem)
        for rank, each in enumerate(problems):
            if each:
                is_everywhere = len(set(problems)) == 1
                raise BadInput(each if is_everywhere else f"on {self.rendezvous.name([rank])}: {each}")
        return result

    def _require_same(self, facts: dict[str, str]) -> None:
        """Raise BadInput on every rank if any rank's facts differ from those of rank 0."""
        first, *others = self.rendezvous.gather(facts)
        for rank, theirs in enumerate(others, start=1):
            for what in (x for x in first | theirs if first.get(x) != theirs.get(x)):
                values = {0: first.get(what) or "none", rank: theirs.get(what) or "none"}
                parts = (f"{value!r} on {self.rendezvous.name([x])}" for x, value in values.items())
                raise BadInput(f"the ranks have different {what}: {', and '.join(parts)}")

    def _agree_on_options(self, options: Options) -> Options:
        """Check that the ranks agree, and return the options with this node's name and the layout.

        Nodes that have the same name get their node numbers added to it.
        """
        rendezvous = self.rendezvous
        by_rank = rendezvous.gather([rendezvous.node, options.machine])
        names = dict(reversed(by_rank))  # a node has the name that its first rank gives
        nodes, uses = [node for node, _ in by_rank], Counter(names.values())
        rendezvous.machines = [f"{names[x]}-node{x}" if uses[names[x]] > 1 else names[x] for x in nodes]
        self._leaders = [nodes.index(node) for node in names]  # the first rank of each node
        self._require_same(_facts(options))
        if options.params.get("ranks", (rendezvous.size,)) != (rendezvous.size,):
            raise BadInput(f"torchrun has started {rendezvous.size} ranks: leave --ranks out")
        launch = Launch(len(names), rendezvous.size, rendezvous.local_size)
        return replace(options, machine=rendezvous.machines[rendezvous.rank], launch=launch)

    def _plan(self) -> list[Job]:
        """Return this rank's jobs. A node's first rank also runs all single-process jobs; the others wait."""
        options, is_leader = self.options, self.rendezvous.local_rank == 0
        has_ranks = [each.has_ranks for each in options.swept_workloads]
        if not (is_leader or any(has_ranks)):
            return []
        needs_all = is_leader and (not all(has_ranks) or options.selected_experiments)
        patterns = options.on or (() if needs_all else (TargetPattern("torch"),))
        self.choices = discovery.choose(patterns, options.fallback)[0]
        return [job for job in planning.plan(options, self.choices) if is_leader or _is_joint(job)]

    def attach(self, log: ResultLog, out: Path | None) -> None:
        """Create the result file on rank 0, and start to send the other nodes' rows there."""
        self.log = log
        self._on_every_rank(lambda: log.create(out) if self.rendezvous.rank == 0 else None)
        self.rendezvous.while_waiting = self.share

    def _local_rows(self) -> dict[Job, Row]:
        """Return the rows that this process has measured or given up by itself."""
        rows = self.log.rows.items()
        return {job: row for job, row in rows if (row.passes or row.is_abandoned) and not _is_joint(job)}

    def _send(self) -> None:
        """Post the local rows that have changed since the last message, for rank 0 to read."""
        rank = self.rendezvous.rank
        if changed := {job: row for job, row in self._local_rows().items() if self._sent.get(job) is not row}:
            self.rendezvous.post(f"rows/{rank}/{self._message_counts[rank]}", list(changed.values()))
            self._sent |= changed
            self._message_counts[rank] += 1

    def _receive(self, file: writer.ResultFile) -> None:
        """Save the rows that the other nodes have posted, under this run's id and start time."""
        run = next(iter(self.log.rows.values()))
        for rank in self._leaders:
            while message := self.rendezvous.read(f"rows/{rank}/{self._message_counts[rank]}"):
                rows = [Row(*each)._replace(run_id=run.run_id, started_at=run.started_at) for each in message]
                self.gathered |= {row.identity: row for row in rows}
                self._message_counts[rank] += 1
                file.save(*rows)

    def share(self, is_urgent: bool = False) -> None:
        """Send new rows to rank 0, or receive them there. Call this only between measurements."""
        if is_urgent or time.monotonic() > self._shared_at + SHARE_INTERVAL_S:
            if self.log.file:
                self._receive(self.log.file)
            else:
                self._send()
            self._shared_at = time.monotonic()

    def finish(self) -> bool:
        """Bring the last rows to rank 0, and return whether any row on any rank is at fault."""
        self.share(is_urgent=True)
        faults = self.rendezvous.gather(any(row.is_fault for row in self.log.rows.values()))
        if self.log.file:
            self.share(is_urgent=True)
            self.log.file.compact()
        return any(faults)

    def save_after_loss(self) -> Path | None:
        """Save this node's rows to a file of its own, since rank 0 may not have them all.

        Return the path of the file that holds them, or None if there is no file and nothing to save.
        """
        rows = [row for row in self._local_rows().values() if row.passes]
        if self.log.file or not rows:
            return self.log.path
        file = writer.create(None, self.options.machine)
        file.save(*rows)
        return file.path
