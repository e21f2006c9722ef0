"""Measure collectives. Each pass starts a fresh worker per rank, and those workers run at the same time."""

import contextlib
import itertools
import random
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from breakeven.core import host
from breakeven.core.errors import RankLost
from breakeven.core.host import thread_environment
from breakeven.core.process import Worker, WorkerDied
from breakeven.devices.group import RankConfig
from breakeven.measure import schedule
from breakeven.measure.distributed import rank
from breakeven.measure.distributed.jobs import CollectiveJob
from breakeven.measure.distributed.rendezvous import JOIN_TIMEOUT_S, Rendezvous
from breakeven.measure.runner import Runner
from breakeven.measure.worker.state import Measurement
from breakeven.results.row import grouped

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
# After a rank fails, wait this long: it has often only noticed another's death, which is the real cause.
GRACE_S = 3.0
WORST_FIRST = ("out_of_memory", "inaccurate", "ok")


class RankWorkers:
    """This holds the workers that this process started for a collective, keyed by each one's first rank."""

    def __init__(self, workers: dict[int, Worker], rendezvous: Rendezvous | None, runner: Runner) -> None:
        self.workers, self.rendezvous, self.runner = workers, rendezvous, runner

    def _name(self, ranks: Sequence[int]) -> str:
        return self.rendezvous.name(ranks) if self.rendezvous else ", ".join(f"rank {each}" for each in ranks)

    def answers(self, doing: str, limit: float) -> list[Measurement]:
        """Wait for each worker's answer. Raise RankLost if one dies, fails or takes over `limit` seconds.

        `doing` describes the step, for the error's message.
        """
        waiting = {worker.fileno(): number for number, worker in self.workers.items()}
        found, failure, end = [], "", min(time.monotonic() + limit, self.runner.deadline)
        while (waiting or (failure and self.rendezvous)) and (left := end - time.monotonic()) > 0:
            for number in [waiting.pop(each) for each in wait(list(waiting), left)]:  # type: ignore[arg-type]
                try:
                    found.append(self.workers[number].receive(0))
                except WorkerDied as error:
                    raise RankLost(f"{self._name([number])} was lost while {doing}: {error}") from None
                if found[-1].status == "failed" and not failure:
                    failure = f"{self._name([number])} failed while {doing}: {found[-1].notes[0]}"
                    end = time.monotonic() + GRACE_S
        if waiting and not failure:
            self.runner.require_time()
        if failure or waiting:  # all ranks wait for the one that is stuck, so none can be named
            causes = "one hangs, a link is cut, or --time-limit is too short"
            raise RankLost(failure or f"the ranks gave no answer within {limit:g} s while {doing}: {causes}")
        return found

    def worst_of_all(self, outcomes: Sequence[Measurement]) -> Measurement:
        """Return the worst outcome of any rank on any node, so that all of them take the same next step."""
        if self.rendezvous:
            by_rank = self.rendezvous.gather(list(map(asdict, outcomes)))
            outcomes = [Measurement(**fields) for each in by_rank for fields in each]
        return min(outcomes, key=lambda each: (WORST_FIRST.index(each.status), -(each.error or 0)))

    def call(
        self, doing: str, limit: float, task: Callable[..., Measurement], *args: Any
    ) -> list[Measurement]:
        """Run the task in all the workers at once, and return their answers."""
        for worker in self.workers.values():
            worker.send(task, *args)
        return self.answers(doing, limit)


class CollectiveRunner:
    """This measures collectives: across torchrun's ranks with a rendezvous, or else on this machine."""

    def __init__(self, runner: Runner, rendezvous: Rendezvous | None) -> None:
        self.runner, self.log, self.rendezvous = runner, runner.log, rendezvous

    def _configs(self, job: CollectiveJob, name: str) -> list[RankConfig]:
        """Return a configuration for each worker that this process must start."""
        ranks, limit = job.params.count("ranks"), self.runner.options.time_limit + JOIN_TIMEOUT_S
        meeting = str(Path(self.runner.folder, uuid.uuid4().hex))
        if job.backend.holds_every_rank:
            return [RankConfig(job.members, 0, ranks, meeting, None, limit)]
        if rendezvous := self.rendezvous:
            target, prefix = job.members[rendezvous.local_rank], f"{rendezvous.prefix}/{name}"
            return [RankConfig((target,), rendezvous.rank, ranks, prefix, rendezvous.address, limit)]
        members = enumerate(job.members)
        return [RankConfig((target,), number, ranks, meeting, None, limit) for number, target in members]

    @contextlib.contextmanager
    def _workers(self, job: CollectiveJob, name: str) -> Iterator[RankWorkers]:
        """Start the workers, and yield them once all the ranks have joined the group."""
        configs, environment = self._configs(job, name), dict(job.backend.environment)
        if configs[1:] or configs[0].address:
            environment |= thread_environment(max(1, host.usable_cores() // len(job.members)))
        if not configs[0].address:
            environment |= dict.fromkeys(["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"], LOOPBACK)
        with contextlib.ExitStack() as stack:
            workers = {config.first: stack.enter_context(Worker(environment)) for config in configs}
            for config in configs:
                workers[config.first].send(rank.join, config)
            ranks = RankWorkers(workers, self.rendezvous if configs[0].address else None, self.runner)
            ranks.answers(f"starting {job.target}", JOIN_TIMEOUT_S)
            yield ranks

    def _measure(self, workers: RankWorkers, job: CollectiveJob) -> Measurement:
        """Take one pass of the job, unless some rank lacks the memory to set it up."""
        doing, limit = f"measuring {job.case}", self.runner.options.time_limit
        if shortage := job.memory_shortage(self.runner.host_bytes):
            outcome = workers.worst_of_all([Measurement("out_of_memory", [shortage])])
        else:
            outcome = workers.worst_of_all(workers.call(doing, limit, rank.set_up, job))
        if outcome.status != "ok":
            return outcome
        return workers.worst_of_all(workers.call(doing, limit, rank.measure))

    def _run_batch(self, batch: Sequence[CollectiveJob], number: int) -> None:
        job = batch[0]
        self.runner.announce(f"pass {number}: starting the ranks of {job.target}")
        with self._workers(job, f"{number}/{job.target.backend}") as workers:
            for job in batch:
                self.runner.announce(f"pass {number}: {job.target} {job.case}")
                self.log.record(job, self._measure(workers, job))
                self.log.save()
                self.runner.count_measurement()

    def run(self, jobs: Sequence[CollectiveJob]) -> None:
        rows, options = self.log.rows, self.runner.options
        self.runner.left = schedule.measurements_owed(rows, options)
        for number in itertools.count(1):
            if not (due := [job for job in jobs if schedule.passes_owed(job, rows[job], options)]):
                return
            batches = grouped(
                due, lambda job: (job.target.library, job.target.kind, job.params.count("ranks"))
            )
            for key in sorted(batches):
                # The jobs are sorted and the shuffle is seeded, because every process needs the same order.
                batch = sorted(batches[key], key=lambda job: (str(job.case), job.repeat))
                self._run_batch(random.Random(number).sample(batch, len(batch)), number)
            self.log.flag_suspects()
