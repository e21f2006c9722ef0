"""Finds the devices, each library in a process of its own, and matches them with what was asked for."""

import importlib
import importlib.util
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from breakeven.backends.base import Backend
from breakeven.core import host
from breakeven.core.errors import BadInput, Unsupported, one_line
from breakeven.core.process import Worker, WorkerDied
from breakeven.core.targets import DRIVERS, BackendSpec, Device, TargetPattern

HARDWARE = {"cpu": "", "cuda": "an NVIDIA GPU, its driver, and ", "tpu": "a TPU VM and "}


@dataclass(frozen=True)
class Missing:
    driver: BackendSpec
    reason: str

    def __str__(self) -> str:
        return f"{self.reason}. It needs {HARDWARE[self.driver.kind]}{self.driver.install}"


@dataclass(frozen=True)
class Inventory:
    devices: list[Device]
    missing: list[Missing]


@dataclass(frozen=True)
class SelectedDevice:
    device: Device
    requested: str  # differs from the device's target on a fallback


def backend_class(driver: BackendSpec) -> type[Backend]:
    module, _, name = driver.backend.rpartition(".")
    return getattr(importlib.import_module(f"breakeven.backends.{module}"), name)


def thread_environment(threads: int | None) -> dict[str, str]:
    """Pools of the size asked for; else within the container's quota, unless the user chose a size."""
    if threads:
        return dict.fromkeys(host.THREAD_SETTINGS, str(threads))
    if host.usable_cores() == host.visible_cores():
        return {}
    chosen = host.settings()
    return {
        key: chosen.get(key) or chosen.get("OMP_NUM_THREADS") or str(host.usable_cores())
        for key in host.THREAD_SETTINGS
    }


def _describe(driver: BackendSpec) -> list[Device] | str:
    try:
        return backend_class(driver).devices() or "no device was found"
    except Unsupported as error:
        return str(error)
    except Exception as error:
        return one_line(error)


def _probe(driver: BackendSpec) -> list[Device] | str:
    if not importlib.util.find_spec(driver.library):
        return f"{driver.library} is not installed"
    if not all(map(importlib.util.find_spec, driver.needs)):
        return f"{driver.library}'s {driver.kind.upper()} support is not installed"
    with Worker(driver.environment | thread_environment(None)) as worker:
        try:
            return worker.call(_describe, driver)
        except WorkerDied as error:
            return str(error)


def discover(drivers: Iterable[BackendSpec] = DRIVERS) -> Inventory:
    drivers = list(drivers)
    with ThreadPoolExecutor(host.usable_cores()) as pool:
        findings = list(zip(drivers, pool.map(_probe, drivers), strict=True))
    return Inventory(
        devices=[device for _, found in findings if isinstance(found, list) for device in found],
        missing=[Missing(driver, found) for driver, found in findings if isinstance(found, str)],
    )


def _stand_in(pattern: TargetPattern) -> TargetPattern:
    return TargetPattern(pattern.drivers[0].fallback or pattern.library, "cpu")


def _absence(pattern: TargetPattern, inventory: Inventory) -> str:
    for missing in inventory.missing:
        if missing.driver in pattern.drivers:
            return str(missing)
    present = [str(each.target) for each in inventory.devices if each.target.driver in pattern.drivers]
    return f"this machine has only {', '.join(present)}"


def _grant(pattern: TargetPattern, fallback: bool, inventory: Inventory) -> list[SelectedDevice]:
    if found := [
        SelectedDevice(each, str(each.target)) for each in inventory.devices if pattern.matches(each.target)
    ]:
        return found
    problem = f"{pattern} is not available: {_absence(pattern, inventory)}"
    stand_in = _stand_in(pattern)
    if stand_in.drivers[0] in pattern.drivers:
        raise BadInput(problem)
    if not fallback:
        raise BadInput(f"{problem}. With --fallback cpu, {stand_in} runs in its place")
    if found := [
        SelectedDevice(each, str(pattern)) for each in inventory.devices if stand_in.matches(each.target)
    ]:
        return found
    raise BadInput(
        f"neither {pattern} nor its fallback {stand_in} is available: {_absence(stand_in, inventory)}"
    )


def choose(patterns: Sequence[TargetPattern], fallback: bool) -> tuple[list[SelectedDevice], list[Missing]]:
    """The targets to run on; with no wishes, all that there are, and what was skipped."""
    if not patterns:
        inventory = discover()
        if not inventory.devices:
            raise BadInput(f"no target works here: {inventory.missing[0].reason}")
        return [SelectedDevice(each, str(each.target)) for each in inventory.devices], inventory.missing
    wanted = [*patterns, *(map(_stand_in, patterns) if fallback else [])]
    inventory = discover(driver for driver in DRIVERS if any(driver in pattern.drivers for pattern in wanted))
    choices = [choice for pattern in patterns for choice in _grant(pattern, fallback, inventory)]
    return list({choice.requested: choice for choice in choices}.values()), []
