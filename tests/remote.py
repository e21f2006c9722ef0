"""Runs test code in a worker that is set up for one target, as the product's are."""

import atexit
import functools
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from breakeven.backends import registry
from breakeven.core.dtypes import FLOAT32
from breakeven.core.process import Worker
from breakeven.core.targets import Device

TESTS = Path(__file__).parent
SIMULATOR = TESTS / "simulator"
# On Linux, `make test` puts MLX here, out of the product's sight.
MLX_SET_ASIDE = Path(sys.prefix, "mlx-checks")


@functools.cache
def stand_in_settings():
    """jax's stand-ins all compile the same programs, which the real jax:cpu checks fully optimised."""
    atexit.register(shutil.rmtree, cache := tempfile.mkdtemp(), ignore_errors=True)
    return {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1", "JAX_COMPILATION_CACHE_DIR": cache}


def python_path(*folders):
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get("PYTHONPATH")]))


def _start_coverage():
    import coverage

    coverage.Coverage(data_suffix=True).start()


def _save_coverage():
    import coverage

    coverage.Coverage.current().save()


def _guarded(function, arguments):
    """A failed assertion comes back as text, with its traceback."""
    import traceback

    try:
        return function(*arguments), None
    except Exception:
        return None, traceback.format_exc()


@dataclass
class Remote:
    device: Device
    simulated: bool = False
    settings: dict = field(default_factory=dict)  # further environment variables
    workers: dict = field(default_factory=dict)

    def __str__(self):
        return f"{'simulated' if self.simulated else 'real'}-{self.device.target}"

    @property
    def is_stand_in(self):
        """It runs jax:cpu's programs again, and adds only the scope and the memories of an accelerator."""
        return self.simulated and self.device.target.library == "jax"

    def __call__(self, function, *arguments, dtype=FLOAT32):
        """`function(target, *arguments)`, there."""
        settings = registry.adapter(self.device.target).spec.environment_for(dtype)
        key = tuple(settings.items())
        if key not in self.workers:
            folders = [TESTS, TESTS / "backends", TESTS / "kernels", MLX_SET_ASIDE]
            if self.simulated:
                folders.append(SIMULATOR)
                settings |= {"SIMULATED_GPU": self.device.target.kind}
            shortcuts = stand_in_settings() if self.is_stand_in else {}
            self.workers[key] = Worker(
                settings | shortcuts | self.settings | {"PYTHONPATH": python_path(*folders)}
            )
            if "COVERAGE_RUN" in os.environ:
                self.workers[key].call(_start_coverage)
        result, failure = self.workers[key].call(_guarded, function, (self.device.target, *arguments))
        assert not failure, failure
        return result

    def close(self):
        while self.workers:
            with self.workers.popitem()[1] as worker:
                if "COVERAGE_RUN" in os.environ:
                    worker.call(_save_coverage)
