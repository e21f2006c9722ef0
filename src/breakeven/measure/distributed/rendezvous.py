"""Let the processes that torchrun started exchange values through its store, and notice when one is lost."""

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

HEARTBEAT_S = 1.0
# A rank that has been silent this long is lost. One not yet heard gets longer: it may still be importing.
MAX_SILENCE_S, JOIN_TIMEOUT_S = 20.0, 120.0
# Ranks that are leaving wait this long for each other.
LEAVE_TIMEOUT_S = 4.0
MIN_POLL_S = 0.002


def is_launched() -> bool:
    """Return whether torchrun started this process."""
    return {"TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE"} <= os.environ.keys()


def _in_background(call: Callable[[], T]) -> "Future[T]":
    """Make the call in a daemon thread, so that the main thread can still handle signals.

    A call to the store blocks for minutes once its link is cut, and no signal interrupts it.
    """
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class Rendezvous:
    """This context manager connects one rank to the others. They exchange only JSON.

    A background thread sends heartbeats: rank 0 watches every other rank, and those watch rank 0. A timer
    signal checks what that thread has found. So once any rank is lost, the main thread gets RankLost,
    wherever it is within the block. A rank that leaves early posts an alarm, which tells the others why.
    """

    def __init__(self) -> None:
        self.rank, self.size, self.local_rank, self.local_size, self.node = (
            int(os.environ[name])
            for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK")
        )
        self.address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        self.prefix = f"breakeven/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
        self.machines: list[str] = []  # by rank, once they are known
        self.while_waiting: Callable[[], None] = lambda: None  # called between polls in `gather`
        self._rounds = itertools.count()
        self._alarm, self._leaving = "", threading.Event()

    def name(self, ranks: Iterable[int]) -> str:
        """Name these ranks for a message, with their machines if those are known."""
        return ", ".join(f"rank {x}" + (f" on {self.machines[x]}" if self.machines else "") for x in ranks)

    @property
    def _unreachable_reason(self) -> str:
        this_rank, rank_zero = self.name([self.rank]), self.name([0])
        return f"{this_rank} has lost its link to the launcher's store, and so to {rank_zero}"

    def __enter__(self) -> Self:
        import torch.distributed as distributed

        try:
            store = next(distributed.rendezvous("env://", timeout=timedelta(seconds=JOIN_TIMEOUT_S)))[0]
        except RuntimeError:
            raise RankLost(self._unreachable_reason) from None
        self._store, self._reached_at = distributed.PrefixStore(self.prefix, store), time.monotonic()
        watched = range(1, self.size) if self.rank == 0 else [0]
        self._deadlines = dict.fromkeys(watched, time.monotonic() + JOIN_TIMEOUT_S)
        self._heartbeats = _in_background(self._exchange_heartbeats)
        signal.signal(signal.SIGALRM, self._raise_if_lost)
        signal.setitimer(signal.ITIMER_REAL, HEARTBEAT_S, HEARTBEAT_S)
        return self

    def _read(self, key: str) -> Any:
        return json.loads(self._store.get(key)) if self._store.check([key]) else None

    def _exchange_heartbeats(self) -> None:
        """Until this rank leaves, send its heartbeat, and read the watched heartbeats and any alarm."""
        counts = dict.fromkeys(self._deadlines, 0)
        while True:
            self._store.add(f"beat/{self.rank}", 1)
            for rank, before in counts.items():
                counts[rank] = self._store.add(f"beat/{rank}", 0)
                if counts[rank] != before:
                    self._deadlines[rank] = time.monotonic() + MAX_SILENCE_S
            self._alarm, self._reached_at = self._read("alarm") or "", time.monotonic()
            if self._leaving.wait(HEARTBEAT_S):
                return

    def _raise_if_lost(self, *signal_and_frame: object) -> None:
        """Handle the timer signal: raise RankLost on an alarm, a silent rank or an unreachable store."""
        is_cut_off = self._heartbeats.done() or time.monotonic() > self._reached_at + MAX_SILENCE_S
        silent = [rank for rank, deadline in self._deadlines.items() if self._reached_at > deadline]
        cause = self._alarm
        if silent and not cause:
            cause = f"{self.name(silent)} fell silent: its process, its node or its link is lost"
        if cause or is_cut_off:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise RankLost(cause or self._unreachable_reason)

    def _call_store(self, call: Callable[[], T]) -> T:
        """Make a call to the store that signals can interrupt. Raise RankLost if it fails."""
        try:
            return _in_background(call).result()
        except RuntimeError:
            raise RankLost(self._alarm or self._unreachable_reason) from None

    def post(self, key: str, value: object) -> None:
        self._call_store(lambda: self._store.set(key, json.dumps(value)))

    def read(self, key: str) -> Any:
        """Return the value of the key, or None if it has not been posted yet."""
        return self._call_store(lambda: self._read(key))

    def _await(self, keys: list[str]) -> list[Any]:
        """Wait for the keys, and return their values.

        The polls become ever rarer, so that a rank with nothing to do leaves the cores alone.
        """
        pause = MIN_POLL_S
        while not self._call_store(lambda: self._store.check(keys)):
            self.while_waiting()
            time.sleep(pause := min(1.2 * pause, HEARTBEAT_S))
        return list(map(json.loads, self._call_store(lambda: self._store.multi_get(keys))))

    def gather(self, value: object) -> list[Any]:
        """Post this rank's value, wait for all the others, and return the values in order of rank."""
        number = next(self._rounds)
        self.post(f"{number}/{self.rank}", value)
        return self._await([f"{number}/{rank}" for rank in range(self.size)])

    def _leave(self, alarm: str | None) -> list[int]:
        """Announce that this rank is leaving, and return the ranks that do not do so in time.

        The alarm is posted only if no other rank has posted one first.
        """
        if alarm:
            self._alarm = json.loads(self._store.compare_set("alarm", "", json.dumps(alarm)))
        self._store.set(f"left/{self.rank}", "")
        keys, end = [f"left/{rank}" for rank in range(self.size)], time.monotonic() + LEAVE_TIMEOUT_S
        with contextlib.suppress(RuntimeError):  # the store ends when rank 0's launcher does
            while not self._store.check(keys) and time.monotonic() < end:
                time.sleep(0.05)
            return [rank for rank, key in enumerate(keys) if not self._store.check([key])]
        return []

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Leave together with the other ranks. If one was lost, raise RankLost with the first cause."""
        signal.setitimer(signal.ITIMER_REAL, 0)
        for stop in (signal.SIGTERM, signal.SIGINT):  # the launcher sends these once another rank has ended
            signal.signal(stop, signal.SIG_IGN)
        self._leaving.set()
        is_stopped, absent = isinstance(error, KeyboardInterrupt), []
        alarm = str(error) if isinstance(error, RankLost) else ""
        if is_stopped:
            alarm = f"{self.name([self.rank])} was stopped"
        with contextlib.suppress(RuntimeError, TimeoutError):
            absent = _in_background(lambda: self._leave(alarm)).result(LEAVE_TIMEOUT_S + 1)
            self._heartbeats.result(HEARTBEAT_S)
        # A launcher stops all its ranks when one dies. The dead one is then the only one that did not leave.
        if absent and (is_stopped or alarm.endswith(" was stopped")):
            raise RankLost(f"{self.name(absent)} was lost") from None
        has_other_cause = self._alarm != alarm and not self._alarm.endswith("stopped")
        if isinstance(error, RankLost) or (is_stopped and has_other_cause):
            raise RankLost(self._alarm or alarm) from None
