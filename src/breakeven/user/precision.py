"""Convert a torch module to another dtype, or move it to another device."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

NARROW_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
NARROWING_CASTS = (torch.Tensor.float, torch.Tensor.bfloat16, torch.Tensor.half)


def unregistered_tensors(module: Any) -> Iterator[tuple[Any, str, Any]]:
    """Yield the owner, name and value of each tensor that is a plain attribute, which `Module.to` misses."""
    for each in module.modules():
        yield from ((each, name, x) for name, x in list(vars(each).items()) if isinstance(x, torch.Tensor))


def map_tensors(module: Any, change: Callable[[Any], Any]) -> Any:
    """Replace every tensor of the module, registered or not, with `change(tensor)`. Return the module."""
    for owner, name, tensor in unregistered_tensors(module):
        setattr(owner, name, change(tensor))
    return module._apply(change)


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
