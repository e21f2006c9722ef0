"""Finds the devices, each library in a process of its own, and matches them with what was asked for."""

import importlib
import importlib.util
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from breakeven import host
from breakeven.backends.base import Backend
from breakeven.errors import BadInput, Unsupported, one_line
from breakeven.measure.process import Worker, WorkerDied
from breakeven.targets import DRIVERS, Device, Driver, Wish

HARDWARE = {"cpu": "", "cuda": "an NVIDIA GPU, its driver, and ", "tpu": "a TPU VM and "}


@dataclass(frozen=True)
class Missing:
    driver: Driver
    reason: str

    def __str__(self) -> str:
        return f"{self.reason}. It needs {HARDWARE[self.driver.kind]}{self.driver.install}"


@dataclass(frozen=True)
class Inventory:
    devices: list[Device]
    missing: list[Missing]


@dataclass(frozen=True)
class Choice:
    device: Device
    requested: str  # differs from the device's target on a fallback


def backend_class(driver: Driver) -> type[Backend]:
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


def _describe(driver: Driver) -> list[Device] | str:
    try:
        return backend_class(driver).devices() or "no device was found"
    except Unsupported as error:
        return str(error)
    except Exception as error:
        return one_line(error)


def _probe(driver: Driver) -> list[Device] | str:
    if not importlib.util.find_spec(driver.library):
        return f"{driver.library} is not installed"
    if not all(map(importlib.util.find_spec, driver.needs)):
        return f"{driver.library}'s {driver.kind.upper()} support is not installed"
    with Worker(driver.environment | thread_environment(None)) as worker:
        try:
            return worker.call(_describe, driver)
        except WorkerDied as error:
            return str(error)


def discover(drivers: Iterable[Driver] = DRIVERS) -> Inventory:
    drivers = list(drivers)
    with ThreadPoolExecutor(host.usable_cores()) as pool:
        findings = list(zip(drivers, pool.map(_probe, drivers), strict=True))
    return Inventory(
        devices=[device for _, found in findings if isinstance(found, list) for device in found],
        missing=[Missing(driver, found) for driver, found in findings if isinstance(found, str)],
    )


def _stand_in(wish: Wish) -> Wish:
    return Wish(wish.drivers[0].fallback or wish.library, "cpu")


def _absence(wish: Wish, inventory: Inventory) -> str:
    for missing in inventory.missing:
        if missing.driver in wish.drivers:
            return str(missing)
    present = [str(each.target) for each in inventory.devices if each.target.driver in wish.drivers]
    return f"this machine has only {', '.join(present)}"


def _grant(wish: Wish, fallback: bool, inventory: Inventory) -> list[Choice]:
    if found := [Choice(each, str(each.target)) for each in inventory.devices if wish.matches(each.target)]:
        return found
    problem = f"{wish} is not available: {_absence(wish, inventory)}"
    stand_in = _stand_in(wish)
    if stand_in.drivers[0] in wish.drivers:
        raise BadInput(problem)
    if not fallback:
        raise BadInput(f"{problem}. With --fallback cpu, {stand_in} runs in its place")
    if found := [Choice(each, str(wish)) for each in inventory.devices if stand_in.matches(each.target)]:
        return found
    raise BadInput(
        f"neither {wish} nor its fallback {stand_in} is available: {_absence(stand_in, inventory)}"
    )


def choose(wishes: Sequence[Wish], fallback: bool) -> tuple[list[Choice], list[Missing]]:
    """The targets to run on; with no wishes, all that there are, and what was skipped."""
    if not wishes:
        inventory = discover()
        if not inventory.devices:
            raise BadInput(f"no target works here: {inventory.missing[0].reason}")
        return [Choice(each, str(each.target)) for each in inventory.devices], inventory.missing
    wanted = [*wishes, *(map(_stand_in, wishes) if fallback else [])]
    inventory = discover(driver for driver in DRIVERS if any(driver in wish.drivers for wish in wanted))
    choices = [choice for wish in wishes for choice in _grant(wish, fallback, inventory)]
    return list({choice.requested: choice for choice in choices}.values()), []
