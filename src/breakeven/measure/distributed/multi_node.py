"""A run under torchrun: the ranks agree on it, each node measures its share, and rank 0 keeps the file."""

import contextlib
import platform
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import TypeVar

from breakeven.backends import registry
from breakeven.backends.registry import TargetPattern
from breakeven.core.errors import BadInput
from breakeven.core.version import __version__
from breakeven.measure import discovery, planning
from breakeven.measure.distributed.rendezvous import Rendezvous
from breakeven.measure.job import Job
from breakeven.measure.options import Launch, Options
from breakeven.measure.recorder import ResultRecorder
from breakeven.results import writer
from breakeven.results.row import Row

T = TypeVar("T")

# Between one sending of finished rows to rank 0 and the next.
SHARING_S = 2.0


def _facts(options: Options) -> dict[str, str]:
    """What all ranks must have in common."""
    versions = {"breakeven": __version__, "Python": platform.python_version()}
    for name in dict.fromkeys(x for spec in registry.specs() for x in (spec.library, *spec.packages)):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    versions |= {name: each for workload in options.workloads for name, each in workload.versions.items()}
    return {"options": str(options)} | {f"versions of {name}": each for name, each in versions.items()}


def _is_joint(job: Job) -> bool:
    return job.is_distributed and not job.backend.holds_every_rank


class MultiNodeRun:
    """Bad input on any rank is raised on all of them, before anything is measured."""

    def __init__(self, rendezvous: Rendezvous, parse: Callable[[], Options]) -> None:
        self.rendezvous, self.gathered = rendezvous, dict[tuple[object, ...], Row]()
        self.choices: list[discovery.SelectedDevice] = []
        self._sent: dict[Job, Row] = {}
        self._parcels, self._shared_at = Counter[int](), time.monotonic()
        self.options = self._introduce(self._everywhere(parse))
        self.recorder = ResultRecorder([], self.options)  # until the run attaches its own
        self.jobs = self._everywhere(self._plan)
        joint = Counter(
            f"{x.target.backend} {x.case.dtype}" for x in self.jobs if _is_joint(x) and not x.skip_reason
        )
        self._compare(
            {"collectives that they can run": ", ".join(f"{joint[x]} on {x}" for x in sorted(joint))}
        )

    def _everywhere(self, step: Callable[[], T]) -> T:
        try:
            result, problem = step(), None
        except BadInput as error:
            problem = str(error)
        problems = self.rendezvous.gather(problem)
        for rank, each in enumerate(problems):
            if each:
                raise BadInput(
                    each if len(set(problems)) == 1 else f"on {self.rendezvous.name([rank])}: {each}"
                )
        return result

    def _compare(self, facts: dict[str, str]) -> None:
        first, *others = self.rendezvous.gather(facts)
        for rank, theirs in enumerate(others, start=1):
            for what in (x for x in first | theirs if first.get(x) != theirs.get(x)):
                sides = {0: first, rank: theirs}.items()
                said = (f"{facts.get(what) or 'none'!r} on {self.rendezvous.name([x])}" for x, facts in sides)
                raise BadInput(f"the ranks have different {what}: {', and '.join(said)}")

    def _introduce(self, options: Options) -> Options:
        rendezvous = self.rendezvous
        places = rendezvous.gather([rendezvous.node, options.machine])
        nodes = dict(reversed(places))
        taken = Counter(nodes.values())
        rendezvous.machines = [nodes[x] + f"-node{x}" * (taken[nodes[x]] > 1) for x, _ in places]
        self._leaders = [[node for node, _ in places].index(each) for each in nodes]
        self._compare(_facts(options))
        if options.params.get("ranks", (rendezvous.size,)) != (rendezvous.size,):
            raise BadInput(f"torchrun has started {rendezvous.size} ranks: leave --ranks out")
        launch = Launch(len(nodes), rendezvous.size, rendezvous.local_size)
        return replace(options, machine=rendezvous.machines[rendezvous.rank], launch=launch)

    def _plan(self) -> list[Job]:
        """A node's first rank measures all that takes one process, while its others wait."""
        options, is_leader = self.options, self.rendezvous.local_rank == 0
        kinds = {each.has_ranks for each in options.swept}
        if not (is_leader or True in kinds):
            return []
        needs_all = is_leader and (False in kinds or options.explained)
        patterns = options.on or (() if needs_all else (TargetPattern("torch"),))
        self.choices = discovery.choose(patterns, options.fallback)[0]
        return [job for job in planning.plan(options, self.choices) if is_leader or _is_joint(job)]

    def attach(self, recorder: ResultRecorder, out: Path | None) -> None:
        """Create the result file on rank 0, and start to send the other nodes' rows there."""
        self.recorder = recorder
        self._everywhere(lambda: recorder.create(out) if self.rendezvous.rank == 0 else None)
        self.rendezvous.meanwhile = self.share

    def _own_rows(self) -> dict[Job, Row]:
        rows = self.recorder.rows.items()
        return {job: row for job, row in rows if (row.passes or row.is_given_up) and not _is_joint(job)}

    def _send(self) -> None:
        rank = self.rendezvous.rank
        if news := {job: row for job, row in self._own_rows().items() if self._sent.get(job) is not row}:
            self.rendezvous.post(f"rows/{rank}/{self._parcels[rank]}", list(news.values()))
            self._sent |= news
            self._parcels[rank] += 1

    def _receive(self, file: writer.ResultFile) -> None:
        run = next(iter(self.recorder.rows.values()))
        for rank in self._leaders:
            while parcel := self.rendezvous.read(f"rows/{rank}/{self._parcels[rank]}"):
                rows = [Row(*each)._replace(run_id=run.run_id, started_at=run.started_at) for each in parcel]
                self.gathered |= {row.identity: row for row in rows}
                self._parcels[rank] += 1
                file.save(*rows)

    def share(self, is_urgent: bool = False) -> None:
        """For between measurements."""
        if is_urgent or time.monotonic() > self._shared_at + SHARING_S:
            self._receive(self.recorder.file) if self.recorder.file else self._send()
            self._shared_at = time.monotonic()

    def finish(self) -> bool:
        """Returns whether any row, anywhere, is at fault."""
        self.share(is_urgent=True)
        faults = self.rendezvous.gather(any(row.is_fault for row in self.recorder.rows.values()))
        if self.recorder.file:
            self.share(is_urgent=True)
        return any(faults)

    def rescue(self) -> Path | None:
        """After a loss, a node keeps its own rows, as rank 0 may not have them all."""
        rows = [row for row in self._own_rows().values() if row.passes]
        if self.recorder.file or not rows:
            return self.recorder.path
        file = writer.create(None, self.options.machine)
        file.save(*rows)
        return file.path
