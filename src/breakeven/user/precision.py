"""A torch module in another dtype, or on another device."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

NARROW = (torch.float32, torch.bfloat16, torch.float16)
CASTS = (torch.Tensor.float, torch.Tensor.bfloat16, torch.Tensor.half)


def attributes(module: Any) -> Iterator[tuple[Any, str, Any]]:
    """The tensors that were never registered, and which `Module.to` would leave behind."""
    for each in module.modules():
        yield from ((each, name, x) for name, x in list(vars(each).items()) if isinstance(x, torch.Tensor))


def changed(module: Any, change: Callable[[Any], Any]) -> Any:
    for owner, name, tensor in attributes(module):
        setattr(owner, name, change(tensor))
    return module._apply(change)


def converted(module: Any, dtype: Any) -> Any:
    """`Module.to` would drop the imaginary part of a complex buffer."""
    pairs = torch.complex128 if dtype == torch.float64 else torch.complex64
    return changed(
        module, lambda x: x.to(pairs if x.is_complex() else dtype if x.is_floating_point() else x.dtype)
    )


class InFloat64(TorchFunctionMode):  # type: ignore[misc]
    """A model's own casts would make its reference narrow, or break it."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        def wide(value: Any) -> Any:
            return torch.float64 if isinstance(value, torch.dtype) and value in NARROW else value

        function = torch.Tensor.double if function in CASTS else function
        usual = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            return function(*map(wide, arguments), **{key: wide(x) for key, x in (keywords or {}).items()})
        finally:
            torch.set_default_dtype(usual)
