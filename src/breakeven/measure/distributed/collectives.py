"""Runs collectives: in each pass, a fresh worker for each rank, all at once."""

import contextlib
import random
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from breakeven.backends.group import RankConfig
from breakeven.core import host
from breakeven.core.errors import RankLost
from breakeven.core.process import Worker, WorkerDied
from breakeven.measure.discovery import thread_environment
from breakeven.measure.distributed import rank
from breakeven.measure.distributed.jobs import CollectiveJob
from breakeven.measure.distributed.rendezvous import JOINING_S, Rendezvous
from breakeven.measure.runner import Runner
from breakeven.measure.worker.state import Measurement
from breakeven.results.row import grouped

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
# A rank that fails has often only noticed another's death, which is the better thing to report.
GRACE_S = 3.0
WORST_FIRST = ("out_of_memory", "inaccurate", "ok")


class RankWorkers:
    """The workers of this process, by their first rank."""

    def __init__(self, workers: dict[int, Worker], rendezvous: Rendezvous | None) -> None:
        self.workers, self.rendezvous = workers, rendezvous

    def _name(self, ranks: Sequence[int]) -> str:
        return self.rendezvous.name(ranks) if self.rendezvous else ", ".join(f"rank {each}" for each in ranks)

    def answers(self, doing: str, limit: float) -> list[Measurement]:
        waiting = {worker.fileno(): number for number, worker in self.workers.items()}
        found, failure, end = [], "", time.monotonic() + limit
        while (waiting or (failure and self.rendezvous)) and (left := end - time.monotonic()) > 0:
            for number in [waiting.pop(each) for each in wait(list(waiting), left)]:  # type: ignore[arg-type]
                try:
                    found.append(self.workers[number].receive(0))
                except WorkerDied as error:
                    raise RankLost(f"{self._name([number])} was lost while {doing}: {error}") from None
                if found[-1].status == "failed" and not failure:
                    failure = f"{self._name([number])} failed while {doing}: {found[-1].notes[0]}"
                    end = time.monotonic() + GRACE_S
        if failure or waiting:  # all ranks wait for the one that is stuck, so none can be named
            causes = "one hangs, a link is cut, or --time-limit is too short"
            raise RankLost(failure or f"the ranks gave no answer within {limit:g} s while {doing}: {causes}")
        return found

    def agreed(self, ours: Sequence[Measurement]) -> Measurement:
        """The worst outcome of any rank, which all of them then have."""
        if self.rendezvous:
            ours = [
                Measurement(**x) for each in self.rendezvous.gather(list(map(asdict, ours))) for x in each
            ]
        return min(ours, key=lambda each: (WORST_FIRST.index(each.status), -(each.error or 0)))

    def call(
        self, doing: str, limit: float, function: Callable[..., Measurement], *given: Any
    ) -> list[Measurement]:
        for worker in self.workers.values():
            worker.send(function, *given)
        return self.answers(doing, limit)


class CollectiveRunner:
    def __init__(self, runner: Runner, rendezvous: Rendezvous | None) -> None:
        self.runner, self.recorder, self.rendezvous = runner, runner.recorder, rendezvous

    def _configs(self, job: CollectiveJob, name: str) -> list[RankConfig]:
        ranks, limit = job.params["ranks"], self.runner.options.time_limit + JOINING_S
        meeting = str(Path(self.runner.folder, uuid.uuid4().hex))
        if job.backend.holds_every_rank:
            return [RankConfig(job.members, 0, ranks, meeting, None, limit)]
        if rendezvous := self.rendezvous:
            own = (job.members[rendezvous.local_rank],)
            return [
                RankConfig(
                    own, rendezvous.rank, ranks, f"{rendezvous.prefix}/{name}", rendezvous.address, limit
                )
            ]
        return [
            RankConfig((each,), number, ranks, meeting, None, limit)
            for number, each in enumerate(job.members)
        ]

    @contextlib.contextmanager
    def _workers(self, job: CollectiveJob, name: str) -> Iterator[RankWorkers]:
        configs, environment = self._configs(job, name), dict(job.backend.environment)
        if configs[1:] or configs[0].address:
            environment |= thread_environment(max(1, host.usable_cores() // len(job.members)))
        if not configs[0].address:
            environment |= dict.fromkeys(["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"], LOOPBACK)
        with contextlib.ExitStack() as stack:
            workers = {config.first: stack.enter_context(Worker(environment)) for config in configs}
            for config in configs:
                workers[config.first].send(rank.join, config)
            ranks = RankWorkers(workers, self.rendezvous if configs[0].address else None)
            ranks.answers(f"starting {job.target}", JOINING_S)
            yield ranks

    def _measure(self, workers: RankWorkers, job: CollectiveJob) -> Measurement:
        doing, limit, shortage = (
            f"measuring {job.case}",
            self.runner.options.time_limit,
            job.memory_shortage(self.runner.host_bytes),
        )
        ready = (
            [Measurement("out_of_memory", [shortage])]
            if shortage
            else workers.call(doing, limit, rank.set_up, job)
        )
        outcome = workers.agreed(ready)
        return workers.agreed(workers.call(doing, limit, rank.measure)) if outcome.status == "ok" else outcome

    def _use_workers(self, batch: Sequence[CollectiveJob], number: int) -> None:
        job, passes = batch[0], self.runner.options.passes
        self.runner.announce(f"pass {number}/{passes}: starting the ranks of {job.target}")
        with self._workers(job, f"{number}/{job.target.backend}") as workers:
            for job in batch:
                self.runner.announce(f"pass {number}/{passes}: {job.target} {job.case}")
                self.recorder.record(job, self._measure(workers, job))
                self.runner.done += 1

    def run(self, jobs: Sequence[CollectiveJob]) -> None:
        for number in range(1, self.runner.options.passes + 1):
            due = [job for job in jobs if self.recorder.is_due(job, number)]
            batches = grouped(due, lambda job: (job.target.library, job.target.kind, job.params["ranks"]))
            for key in sorted(batches):
                # Sorted and seeded, as every process must take the same order.
                batch = sorted(batches[key], key=lambda job: (str(job.case), job.repeat))
                self._use_workers(random.Random(number).sample(batch, len(batch)), number)
            self.recorder.flag()
