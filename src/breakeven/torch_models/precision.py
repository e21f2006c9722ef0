"""Copy a torch module, convert it to another dtype, or move it to another device."""

import copy
import functools
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from breakeven.core.rebinding import Rebinder

REGISTRIES = ("_parameters", "_buffers", "_modules")
HOLDERS = (torch.Tensor, FunctionType, MethodType, functools.partial, list, tuple, dict)
NARROW_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
NARROWING_CASTS = (torch.Tensor.float, torch.Tensor.bfloat16, torch.Tensor.half)


def _rebound_attributes(module: Any, replace: Callable[[Any], Any]) -> list[tuple[Any, str, Any]]:
    """Pass through `replace` the tensors and layers in a module's lists, lambdas, hooks and the like.

    `Module.to` misses them, and a copy of the module would share them with the original. Return the owner,
    the name and the new value of each such attribute.
    """
    kinds = torch.Tensor, torch.nn.Module
    rebinder = Rebinder(None, lambda x: replace(x) if isinstance(x, kinds) else x, stops_at=kinds)
    return [
        (owner, name, rebinder.rebound(value))
        for owner in module.modules()
        for name, value in vars(owner).items()
        if name not in REGISTRIES and isinstance(value, HOLDERS)
    ]


def rebind_attributes(module: Any, replace: Callable[[Any], Any]) -> None:
    for owner, name, value in _rebound_attributes(module, replace):
        vars(owner)[name] = value


def copied(module: Any, tensor_copy: Callable[[Any], Any] | None = None) -> Any:
    """Return a copy whose functions use its own layers. `tensor_copy` makes what stands for each tensor."""
    memo = {id(each): tensor_copy(each) for each in all_tensors(module)} if tensor_copy else {}
    with torch.no_grad():  # or TorchScript's copy would depend on the original's weights
        duplicate = copy.deepcopy(module, memo)
        known = {id(each) for each in memo.values()}
        rebind_attributes(duplicate, lambda x: x if id(x) in known else copy.deepcopy(x, memo))
    return duplicate


def _with_hidden_layers(module: Any) -> tuple[list[Any], list[Any]]:
    """Return the module with each layer that only an attribute reaches, and the attributes' tensors."""
    modules, tensors = [module], dict[int, Any]()

    def record(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            tensors[id(value)] = value
        elif not any(value is layer for each in modules for layer in each.modules()):
            modules.append(value)
        return value

    for each in modules:  # the list grows as it is read
        _rebound_attributes(each, record)
    return modules, list(tensors.values())


def all_tensors(module: Any) -> list[Any]:
    """Return every tensor that the module holds, registered or not."""
    modules, loose = _with_hidden_layers(module)
    registered = (tensor for each in modules for tensor in (*each.parameters(), *each.buffers()))
    return list({id(each): each for each in (*registered, *loose)}.values())


def map_tensors(module: Any, change: Callable[[Any], Any]) -> Any:
    """Replace every tensor of the module, registered or not, with `change(tensor)`. Return the module."""
    modules = _with_hidden_layers(module)[0]
    parameters = {id(tensor) for each in modules for tensor in each.parameters()}  # these change in place
    for each in modules:
        rebind_attributes(each, lambda x: change(x) if torch.is_tensor(x) and id(x) not in parameters else x)
        each._apply(change)
    return module


def to_dtype(module: Any, storage: str) -> Any:
    """Convert the module's floats in place. `Module.to` would drop the imaginary part of a complex buffer."""
    complex_dtype = torch.complex128 if storage == "float64" else torch.complex64

    def convert(tensor: Any) -> Any:
        if tensor.is_complex():
            return tensor.to(complex_dtype)
        return tensor.to(getattr(torch, storage)) if tensor.is_floating_point() else tensor

    return map_tensors(module, convert)


class InFloat64(TorchFunctionMode):  # type: ignore[misc]
    """Widens a model's casts to float64, because they would make its reference less precise, or break it."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        def widen(value: Any) -> Any:
            return torch.float64 if isinstance(value, torch.dtype) and value in NARROW_DTYPES else value

        function = torch.Tensor.double if function in NARROWING_CASTS else function
        previous = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            return function(*map(widen, arguments), **{key: widen(x) for key, x in (keywords or {}).items()})
        finally:
            torch.set_default_dtype(previous)
