"""Carry the user's code and data to a worker, which unpickles only what it runs."""

import contextlib
import ctypes
import functools
import importlib
import inspect
import io
import linecache
import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from breakeven.core.errors import BadInput, one_line

TRITON_KERNELS = ("triton.runtime.jit.JITFunction", "triton.runtime.interpreter.InterpretedFunction")
TRITON_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


def _scripted(saved: bytes) -> Any:
    import torch

    return torch.jit.load(io.BytesIO(saved))


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _triton_kernel(function: Any, file: str, lines: list[str], options: dict[str, Any]) -> Any:
    """Make a Triton kernel anew. Triton compiles its source text, which pickling leaves behind."""
    linecache.cache[file] = sum(map(len, lines)), None, lines, file
    function.__code__ = function.__code__.replace(co_filename=file)
    return importlib.import_module("triton").jit(function, **options)


def _reduced(value: Any, own_module: ModuleType | None) -> tuple[Any, ...] | None:
    """Return how to pickle what cloudpickle cannot, or None for anything else."""
    if isinstance(value, ctypes.CDLL | ctypes._CFuncPtr):  # type: ignore[attr-defined]
        raise TypeError("a library that ctypes has loaded. Load it in a module that the file imports")
    if isinstance(value, functools._lru_cache_wrapper):
        is_importable = sys.modules.get(value.__module__) not in (None, own_module, sys.modules["__main__"])
        return None if is_importable else (_cached, (value.__wrapped__, value.cache_parameters()))
    if f"{type(value).__module__}.{type(value).__name__}" in TRITON_KERNELS:
        file, options = value.fn.__code__.co_filename, {x: getattr(value, x, None) for x in TRITON_OPTIONS}
        return _triton_kernel, (value.fn, file, linecache.getlines(file), options)
    if isinstance(value, ModuleType) and type(value) is not ModuleType:  # as in torch.backends
        name = next((key for key, each in sys.modules.items() if each is value), None)
        return (importlib.import_module, (name,)) if name else None
    return _reduced_module(value)


def _reduced_module(value: Any) -> tuple[Any, ...] | None:
    """Return how to pickle a torch module of a kind that refuses to be pickled, or None for anything else."""
    if not (torch := sys.modules.get("torch")):
        return None
    if isinstance(value, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        return _scripted, (value.save_to_buffer(),)
    if isinstance(value, torch.nn.Module) and torch.nn.utils.parametrize.is_parametrized(value):
        return object.__new__, (type(value),), vars(value)
    return None


@dataclass(frozen=True, eq=False)
class Pickled:
    """Holds a value, either as it is or, once it is packed, as bytes that are unpickled on first use."""

    value: Any = None
    pickled: bytes | None = None
    folders: tuple[str, ...] = ()  # the sender's sys.path, to find the modules that the value refers to

    def packed(self, what: str) -> "Pickled":
        """Return a copy that holds the value as bytes. `what` names the value in an error message.

        A function's module is pickled by value, because importing it would run the user's script again.
        """
        if self.pickled is not None:
            return self
        import cloudpickle

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            """Also takes the torch modules that refuse to be pickled."""

            def reducer_override(self, value: Any) -> Any:
                return _reduced(value, module) or super().reducer_override(value)

        module = sys.modules.get(self.value.__module__) if inspect.isfunction(self.value) else None
        with contextlib.ExitStack() as undo:
            if module and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
            try:
                Pickler(file := io.BytesIO()).dump(self.value)
                return Pickled(pickled=file.getvalue(), folders=tuple(sys.path))
            except Exception as error:
                cause = f"{what} uses something that cannot be sent to another process"
                raise BadInput(f"{cause}: {one_line(error)}") from None

    @functools.cached_property
    def contents(self) -> Any:
        """Return the value, and unpickle it first if it is packed."""
        if self.pickled is None:
            return self.value
        # The folders go last, so that a torch.py in the user's folder cannot hide the real torch.
        sys.path += [folder for folder in self.folders if folder not in sys.path]
        return pickle.loads(self.pickled)
