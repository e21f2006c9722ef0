"""The processes that torchrun has started. They talk through its store, and watch each other there."""

import contextlib
import itertools
import json
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from datetime import timedelta
from typing import Any, Self, TypeVar

from breakeven.core.errors import RankLost

T = TypeVar("T")

BEAT_S = 1.0
# A rank that has been silent this long is lost. One that was never heard may still be importing.
SILENCE_S, JOINING_S = 20.0, 120.0
# How long those who leave wait for each other.
PARTING_S = 4.0
SHORTEST_POLL_S = 0.002


def is_launched() -> bool:
    return {"TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE"} <= os.environ.keys()


def _in_background(call: Callable[[], T]) -> "Future[T]":
    """A call to the store blocks for minutes once its link is cut, and no signal reaches it."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class Rendezvous:
    """Within it, the main thread gets Lost, wherever it is, once any rank is. Only JSON is exchanged."""

    def __init__(self) -> None:
        self.rank, self.size, self.local_rank, self.local_size, self.node = (
            int(os.environ[name])
            for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK")
        )
        self.address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        self.prefix = f"breakeven/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
        self.machines: list[str] = []  # by rank, once they are known
        self.meanwhile: Callable[[], None] = lambda: None  # called while it waits
        self._rounds = itertools.count()
        self._alarm, self._leaving = "", threading.Event()

    def name(self, ranks: Iterable[int]) -> str:
        return ", ".join(f"rank {x}" + (f" on {self.machines[x]}" if self.machines else "") for x in ranks)

    @property
    def _unreachable(self) -> str:
        return (
            f"{self.name([self.rank])} has lost its link to the launcher's store, and so to {self.name([0])}"
        )

    def __enter__(self) -> Self:
        import torch.distributed as distributed

        try:
            store = next(distributed.rendezvous("env://", timeout=timedelta(seconds=JOINING_S)))[0]
        except RuntimeError:
            raise RankLost(self._unreachable) from None
        self._store, self._reached = distributed.PrefixStore(self.prefix, store), time.monotonic()
        watched = range(1, self.size) if self.rank == 0 else [0]
        self._deadlines = dict.fromkeys(watched, time.monotonic() + JOINING_S)
        self._beating = _in_background(self._beat)
        signal.signal(signal.SIGALRM, self._check)
        signal.setitimer(signal.ITIMER_REAL, BEAT_S, BEAT_S)
        return self

    def _read(self, key: str) -> Any:
        return json.loads(self._store.get(key)) if self._store.check([key]) else None

    def _beat(self) -> None:
        counts = dict.fromkeys(self._deadlines, 0)
        while True:
            self._store.add(f"beat/{self.rank}", 1)
            for rank, before in counts.items():
                counts[rank] = self._store.add(f"beat/{rank}", 0)
                if counts[rank] != before:
                    self._deadlines[rank] = time.monotonic() + SILENCE_S
            self._alarm, self._reached = self._read("alarm") or "", time.monotonic()
            if self._leaving.wait(BEAT_S):
                return

    def _check(self, *signal_and_frame: object) -> None:
        is_cut_off = self._beating.done() or time.monotonic() > self._reached + SILENCE_S
        silent = [rank for rank, deadline in self._deadlines.items() if self._reached > deadline]
        silence = f"{self.name(silent)} fell silent: its process, its node or its link is lost" * bool(silent)
        if cause := self._alarm or silence or self._unreachable * is_cut_off:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise RankLost(cause)

    def _ask(self, call: Callable[[], T]) -> T:
        try:
            return _in_background(call).result()
        except RuntimeError:
            raise RankLost(self._alarm or self._unreachable) from None

    def post(self, key: str, value: object) -> None:
        self._ask(lambda: self._store.set(key, json.dumps(value)))

    def read(self, key: str) -> Any:
        """None until it has been posted."""
        return self._ask(lambda: self._read(key))

    def _await(self, keys: list[str]) -> list[Any]:
        """Ever more rarely, so that a rank with nothing to do leaves the cores alone."""
        pause = SHORTEST_POLL_S
        while not self._ask(lambda: self._store.check(keys)):
            self.meanwhile()
            time.sleep(pause := min(1.2 * pause, BEAT_S))
        return list(map(json.loads, self._ask(lambda: self._store.multi_get(keys))))

    def gather(self, value: object) -> list[Any]:
        """Every rank's value, on every rank."""
        number = next(self._rounds)
        self.post(f"{number}/{self.rank}", value)
        return self._await([f"{number}/{rank}" for rank in range(self.size)])

    def _part(self, alarm: str | None) -> list[int]:
        """Returns the ranks that have not taken their leave."""
        if alarm:
            self._alarm = json.loads(self._store.compare_set("alarm", "", json.dumps(alarm)))
        self._store.set(f"left/{self.rank}", "")
        keys, end = [f"left/{rank}" for rank in range(self.size)], time.monotonic() + PARTING_S
        with contextlib.suppress(RuntimeError):  # the store goes with rank 0's launcher
            while not self._store.check(keys) and time.monotonic() < end:
                time.sleep(0.05)
            return [rank for rank, key in enumerate(keys) if not self._store.check([key])]
        return []

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)
        for stop in (signal.SIGTERM, signal.SIGINT):  # the launcher's, as soon as another rank has ended
            signal.signal(stop, signal.SIG_IGN)
        self._leaving.set()
        is_stopped, absent = isinstance(error, KeyboardInterrupt), []
        alarm = (
            f"{self.name([self.rank])} was stopped"
            if is_stopped
            else str(error) * isinstance(error, RankLost)
        )
        with contextlib.suppress(RuntimeError, TimeoutError):
            absent = _in_background(lambda: self._part(alarm)).result(PARTING_S + 1)
            self._beating.result(BEAT_S)
        # A launcher stops all its ranks when one dies. That one is then the only one without a word.
        if absent and (is_stopped or alarm.endswith(" was stopped")):
            raise RankLost(f"{self.name(absent)} was lost") from None
        if isinstance(error, RankLost) or (
            is_stopped and self._alarm != alarm and not self._alarm.endswith("stopped")
        ):
            raise RankLost(self._alarm or alarm) from None
