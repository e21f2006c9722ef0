"""This module defines what a back end declares about itself. Reading that does not import its library."""

import importlib
from dataclasses import dataclass, field
from typing import Any

from breakeven.core.dtypes import TF32, DType
from breakeven.devices.hardware import Hardware


@dataclass(frozen=True)
class BackendSpec:
    """A spec describes how one library uses one kind of device."""

    library: str
    kind: str
    requires: str  # completes the sentence "It needs ..." when the back end is missing
    hardware: tuple[Hardware, ...] = field(default=(), kw_only=True)  # the accelerators that it can use
    array_module: str = ""  # the module that is `xp`, if that is not the library itself
    extra_modules: tuple[str, ...] = ()  # without these, no worker is started to look for devices
    packages: tuple[str, ...] = ()  # further distributions whose versions all nodes must share
    environment: dict[str, str] = field(default_factory=dict)  # set in each of its workers
    compile_caches: tuple[str, ...] = ()  # variables that name a folder of compiled code
    tf32_switch: str | None = None  # a variable that the library reads only once per process
    has_events: bool = False  # events can time anything on the device, including transfers
    has_device_clock: bool = True  # otherwise an accelerator has no `kernel` scope
    has_unified_memory: bool = False  # the accelerator works in the host's memory
    is_for_macs: bool = False  # elsewhere, a run does not mention that it is missing
    holds_every_rank: bool = False  # one process runs all the ranks of a collective
    order: int = 100  # sorts the back ends in lists, and in the report's colours

    def __str__(self) -> str:
        return f"{self.library}:{self.kind}"

    def environment_for(self, dtype: DType) -> dict[str, str]:
        """Return the variables that a worker needs to run cases of this dtype."""
        switch = {self.tf32_switch: "1" if dtype == TF32 else "0"} if self.tf32_switch else {}
        return self.environment | switch


def lazy_import(name: str, namespace: dict[str, Any]) -> Any:
    """Return a placeholder that imports the module on first use, and then replaces itself in `namespace`.

    Every process reads every adapter's spec, but only a worker may import an adapter's library.
    """

    class Placeholder:
        """A placeholder stands for a module that has not been imported yet."""

        def __getattr__(self, attribute: str) -> Any:
            module = importlib.import_module(name)
            namespace.update({key: module for key, value in namespace.items() if value is self})
            return getattr(module, attribute)

    return Placeholder()
