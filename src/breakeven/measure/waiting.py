"""Wait for whichever device libraries this process has loaded, without importing or starting any."""

import contextlib
import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from breakeven.core.trees import leaves

Wait = Callable[[Any], object]


def queues() -> list[Callable[[], object]]:
    """Return a function for each device that may hold queued work, which waits until that is done."""
    found: list[Callable[[], object]] = []
    if torch := sys.modules.get("torch"):
        if torch.cuda.is_initialized():
            used = {torch.cuda.current_device()}
            with contextlib.suppress(RuntimeError, IndexError):  # a partitioned GPU can be counted twice
                used.update(at for at in range(torch.cuda.device_count()) if torch.cuda.memory_reserved(at))
            found += [functools.partial(torch.cuda.synchronize, at) for at in used]
        if torch.backends.mps.is_available():
            found.append(torch.mps.synchronize)
    if (cupy := sys.modules.get("cupy")) and cupy.cuda.is_available():
        found.append(cupy.cuda.Device().synchronize)
    return found


def library_of(value: object) -> str:
    return type(value).__module__.partition(".")[0].removesuffix("lib")


def _is_on_host(value: Any) -> bool:
    is_tensor = library_of(value) == "torch" and getattr(value, "is_cpu", False)
    return is_tensor or isinstance(value, np.ndarray | np.generic | int | float | complex | str | bytes)


def parts(result: Any) -> list[Any]:
    """Return the arrays and other values within a result. A list of numbers counts as one array."""
    if isinstance(result, dict):
        keys = sorted(result, key=repr)
        return [repr(keys), *parts([result[key] for key in keys])]
    if not isinstance(result, list | tuple):
        return leaves(result)
    is_vector = set(map(type, result)) <= {bool, int, float, complex}
    return [np.array(result)] if is_vector else [part for each in result for part in parts(each)]


def wait_for(result: object) -> Wait | None:
    """Return what waits for the results of a call that gave this one, or None if they are finished."""
    found = parts(result)
    if found and all(map(_is_on_host, found)):
        return None
    libraries, waits = set(map(library_of, found)), list[Wait]()
    if len(found) == 1 and found[0] is result and "jax" in libraries:
        waits.append(operator.methodcaller("block_until_ready"))
    elif "jax" in libraries:
        waits.append(lambda result: sys.modules["jax"].block_until_ready(parts(result)))
    if "mlx" in libraries:
        waits.append(lambda result: sys.modules["mlx.core"].eval(parts(result)))
    waits += [lambda result, wait=wait: wait() for wait in queues()]
    return (lambda result: [wait(result) for wait in waits]) if waits else None
