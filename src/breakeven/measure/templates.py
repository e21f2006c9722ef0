"""Start workers as forks of templates: processes that have imported a library and done nothing else.

A fork is ready in a hundredth of a second, where importing takes seconds.
"""

import contextlib
import gc
import importlib
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from breakeven import workloads
from breakeven.core import serve
from breakeven.core.dtypes import FLOAT32, DType
from breakeven.core.host import thread_environment
from breakeven.core.process import START_LIMIT_S, Worker, WorkerDied, WorkerTimedOut
from breakeven.devices import installed_backends
from breakeven.devices.spec import BackendSpec
from breakeven.workloads.store import StoredArray

# Each holds a library in memory for the whole run. Further kinds of worker are fresh processes.
MAX_TEMPLATES = 8


class Recipe(NamedTuple):
    """Holds all that a worker must be given before it imports its library."""

    spec: BackendSpec
    environment: dict[str, str]
    cpus: Sequence[int] = ()  # to pin it to

    @classmethod
    def of(cls, spec: BackendSpec, dtype: DType = FLOAT32) -> "Recipe":
        """Return the recipe of the back end's ordinary workers, which can all share one template."""
        return cls(spec, spec.environment_for(dtype) | thread_environment(None))

    @property
    def key(self) -> tuple[object, ...]:
        return self.spec.library, frozenset(self.environment.items()), *self.cpus


def _become_template(backend: str, cpus: Sequence[int]) -> bool:
    """Import what a worker of this back end needs, and return whether this process may be forked."""
    with contextlib.suppress(Exception):  # a fresh worker will meet the same error, and report it
        if cpus:
            os.sched_setaffinity(0, cpus)
        importlib.import_module("breakeven.measure.worker.preparing")
        workloads.installed()
        installed_backends()[backend].preload()
        gc.freeze()
        return serve.is_safe_to_fork()
    return False


def _hold(streams: Sequence[StoredArray]) -> None:
    from breakeven.measure.worker import state  # a run starts its templates before it imports all this

    state.hold(streams)


class Templates(contextlib.AbstractContextManager["Templates"]):
    """Starts a run's workers. Each gets the run's `environment` and its open `files`."""

    def __init__(self, environment: dict[str, str], files: Sequence[int] = (), forks: bool = True) -> None:
        self.environment, self.files = environment, files
        self._forks = forks and sys.platform == "linux" and Path("/proc/self/task").exists()
        self._templates: dict[object, Worker | None] = {}  # None where forks cannot be had
        self._importing: set[object] = set()

    def start(self, recipe: Recipe) -> None:
        """Begin to start the template, without waiting for it."""
        alive = sum(map(bool, self._templates.values()))
        if self._forks and recipe.key not in self._templates and alive < MAX_TEMPLATES:
            template = self._templates[recipe.key] = self.fresh(recipe)
            template.send(_become_template, str(recipe.spec), recipe.cpus)
            self._importing.add(recipe.key)

    def fresh(self, recipe: Recipe) -> Worker:
        return Worker(recipe.environment | self.environment, self.files)

    def _wait_for(self, key: object, receive: Callable[[Worker, float], Any]) -> None:
        if key in self._importing and (template := self._templates[key]):
            self._importing.discard(key)
            try:
                if receive(template, START_LIMIT_S):
                    template.freeze()
                    return
            except WorkerTimedOut:
                self._close(key)
                raise  # a fresh worker would hang for as long again
            except WorkerDied:
                pass
            self._close(key)

    def worker(
        self,
        recipe: Recipe,
        receive: Callable[[Worker, float], Any] = Worker.receive,
        streams: Sequence[StoredArray] = (),
    ) -> Worker:
        """Return a fork of the template if that has been started and is sound, or else a fresh process.

        The template first loads any of the `streams` that it lacks, and keeps them for later forks.
        """
        self._wait_for(recipe.key, receive)
        if template := self._templates.get(recipe.key):
            try:
                if streams:
                    template.send(_hold, streams)
                    receive(template, START_LIMIT_S)
                return Worker({}, template=template)
            except WorkerDied:
                self._close(recipe.key)
        return self.fresh(recipe)

    def _close(self, key: object) -> None:
        if template := self._templates.get(key):
            self._templates[key] = None
            template.close()

    def close(self, recipe: Recipe) -> None:
        """End the template. Such workers are fresh processes from now on."""
        self._close(recipe.key)

    def __exit__(self, *exception: object) -> None:
        for key in self._templates:
            self._close(key)
