"""Call a torch module on an example, and find its tensors. Importing this does not import torch."""

import contextlib
import inspect
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from breakeven.core.arrays import Array
from breakeven.core.trees import leaves, map_arrays

OPTIMIZERS = {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW"}  # with their names in torch.optim


def tensors(tree: Any) -> list[Array]:
    """Return the arrays within nested containers, without the other values."""
    return [leaf for leaf in leaves(tree) if hasattr(leaf, "shape")]


def weight_tensors(module: Any) -> list[Array]:
    return [*module.parameters(), *module.buffers()]


class Example(NamedTuple):
    """Holds the arguments of one call of the model."""

    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    def result(self, module: Any, inputs: Iterable[Array]) -> Any:
        """Call the module with `inputs` in place of the example's tensors, and return what it returns."""
        remaining = iter(inputs)
        arguments, keywords = map_arrays(lambda _: next(remaining), self)
        return module(*arguments, **keywords)

    def call(self, module: Any, inputs: Iterable[Array]) -> list[Array]:
        """Call the module as `result` does, and return the output tensors."""
        return tensors(self.result(module, inputs))

    def argument_names(self, module: Any) -> list[str]:
        """Return, for each tensor, the name of the argument that holds it."""
        if schema := getattr(module.forward, "schema", None):  # TorchScript has no signature
            parameters = [each.name for each in schema.arguments[1:]]
        else:
            parameters = list(inspect.signature(module.forward).parameters)
        names = itertools.chain(parameters, itertools.repeat(""))
        named = [*zip(names, self.arguments, strict=False), *sorted(self.keywords.items())]
        return [name for name, tree in named for _ in tensors(tree)]


@contextlib.contextmanager
def unfused_attention() -> Iterator[None]:
    """Turn off the fused operation that runs a whole transformer layer.

    torch's FLOP counter and tracer cannot see into that operation.
    """
    import torch

    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)
