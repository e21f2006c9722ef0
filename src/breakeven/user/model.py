"""Implement `be.model`, which makes a whole torch module into a workload."""

import copy
import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from breakeven.core.arrays import Array, HostArray, Operation
from breakeven.core.cases import Case, Shape, parse_count
from breakeven.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, TF32, DType
from breakeven.core.errors import BadInput, unknown
from breakeven.core.targets import Target
from breakeven.user import counting
from breakeven.user.errors import UserCodeError
from breakeven.user.fingerprint import fingerprint
from breakeven.user.pickled import Pickled
from breakeven.user.trees import leaves, map_arrays
from breakeven.user.workload import UserWorkload, parse_error_limits, parse_name, parse_resident


def tensors(tree: Any) -> list[Array]:
    """Return the arrays within nested containers, without the other values."""
    return [leaf for leaf in leaves(tree) if hasattr(leaf, "shape")]


def weight_tensors(module: Any) -> list[Array]:
    return [*module.parameters(), *module.buffers()]


class Example(NamedTuple):
    """Holds the arguments of one call of the model."""

    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    def call(self, module: Any, inputs: Iterable[Array]) -> list[Array]:
        """Call the module with `inputs` in place of the example's tensors, and return the output tensors."""
        remaining = iter(inputs)
        arguments, keywords = map_arrays(lambda _: next(remaining), self)
        return tensors(module(*arguments, **keywords))

    def argument_names(self, module: Any) -> list[str]:
        """Return, for each tensor, the name of the argument that holds it."""
        names = itertools.chain(inspect.signature(module.forward).parameters, itertools.repeat(""))
        named = [*zip(names, self.arguments, strict=False), *sorted(self.keywords.items())]
        return [name for name, tree in named for _ in tensors(tree)]


@functools.lru_cache(maxsize=1)
def _converted(module: Pickled, storage: str) -> Any:
    """Return a copy of the module in this dtype, set up for inference."""
    from breakeven.user import precision

    duplicate = copy.deepcopy(module.contents).eval().requires_grad_(False)
    return precision.to_dtype(duplicate, storage)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model(UserWorkload):
    """Wraps a torch module as a workload. Its shape is the batch size, and each size has an example call."""

    quick_dtypes: tuple[DType, ...] = (FLOAT32, TF32, BFLOAT16, FLOAT16)
    module: Pickled
    examples: dict[int, Pickled]

    def packed(self) -> Self:
        if self.fingerprint:
            return self
        module, devices = self.module.value, {each.device.type for each in weight_tensors(self.module.value)}
        if "meta" in devices:
            raise BadInput(f"{self.name} has weights on the meta device: it can be placed, but not run")
        shapes = [[tuple(x.shape) for x in tensors(each.value)] for each in self.examples.values()]
        return replace(
            self,
            fingerprint=fingerprint({type(x).forward for x in module.modules()}, repr(module), shapes),
            module=Pickled(copy.deepcopy(module).cpu() if devices - {"cpu"} else module).packed(self.name),
            examples={batch: each.packed(f"the batch of {batch}") for batch, each in self.examples.items()},
        )

    def example(self, shape: Shape) -> Example:
        return self.examples[shape[0]].contents

    def planned_elements(self, shape: Shape) -> int:
        return 0  # the examples are packed, and unpacking them would import torch

    def held_bytes(self) -> int:
        return 3 * len(self.module.pickled or b"")  # packed, unpacked, and converted to the case's dtype

    def weights(self) -> int:
        return sum(each.numel() for each in weight_tensors(self.module.contents))

    def inputs(self, shape: Shape) -> list[HostArray | Shape]:
        return [(x.double() if x.is_floating_point() else x).numpy() for x in tensors(self.example(shape))]

    def resident(self, shape: Shape) -> list[int]:
        names = self.example(shape).argument_names(self.module.contents)
        return [position for position, name in enumerate(names) if name in self.resident_names]

    def _in_float64(self, shape: Shape, inputs: Sequence[HostArray]) -> list[Array]:
        """Run the module with float64 weights and casts, and return its output tensors."""
        import torch

        from breakeven.user import precision

        module = _converted(self.module, FLOAT64.storage)
        with torch.no_grad(), precision.InFloat64():
            return self.example(shape).call(module, map(torch.from_numpy, inputs))

    def exact(self, shape: Shape, inputs: Sequence[HostArray]) -> list[HostArray]:
        if not (outputs := self._in_float64(shape, inputs)):
            raise UserCodeError("it returns no tensor: return one, or tuples or dicts of them")
        return [each.numpy(force=True) for each in outputs]

    def flops(self, shape: Shape, inputs: Sequence[HostArray]) -> int | None:
        return counting.torch_call_flops(lambda: self._in_float64(shape, inputs)) or None

    def load(self, target: Target, impl: str, case: Case) -> None:
        self.example(case.shape)
        _converted(self.module, case.dtype.storage)

    def operation(self, backend: Any, impl: str, case: Case) -> Operation:
        from breakeven.user import precision

        module = _converted(self.module, case.dtype.storage)
        module = precision.map_tensors(module, lambda tensor: tensor.to(backend.device))
        example = self.example(case.shape)
        infer: Callable[..., Any] = backend.xp.inference_mode()(example.call)
        return lambda *arrays: infer(module, arrays[:-1])


def _parse_example(torch: Any, batch: int, given: Any) -> Example:
    """Parse one value of `inputs=` into the arguments of a call, with every tensor on the CPU."""
    if isinstance(given, Mapping):
        example = Example((), dict(given))
    else:
        example = Example(tuple(given) if isinstance(given, tuple | list) else (given,), {})
    if not tensors(example):
        raise BadInput(f"the batch of {batch} holds no tensor: give one, or a tuple or dict of arguments")
    return map_arrays(lambda each: torch.as_tensor(each).detach().cpu(), example)


def model(
    module: Any,
    inputs: Mapping[int, Any],
    *,
    resident: str | Iterable[str] = (),
    error_limit: float | Mapping[Any, float] | None = None,
    name: str | None = None,
) -> Model:
    """Make a workload of a torch.nn.Module, for inference. Its shape is the batch size.

    `inputs` maps each batch size to a tensor, a tuple of arguments or a dict of keywords. `resident`
    names arguments that stay on the device, as the weights do. `error_limit` is one number, or a dict by
    dtype. The module itself is never changed.
    """
    torch = sys.modules.get("torch")
    if not (torch and isinstance(module, torch.nn.Module)):
        raise BadInput(f"a model must be a torch.nn.Module, not {type(module).__name__}")
    if not (isinstance(inputs, Mapping) and inputs):
        sample = "{1: x[:1], 8: x[:8]}"
        raise BadInput(f"inputs must be a dict from each batch size to its example, such as {sample}")
    batches = {parse_count("a batch size", batch): given for batch, given in inputs.items()}
    examples = {batch: _parse_example(torch, batch, batches[batch]) for batch in sorted(batches)}
    input_shapes = {batch: [x.shape for x in tensors(example)] for batch, example in examples.items()}
    for small, large in itertools.pairwise(input_shapes):
        if input_shapes[small] == input_shapes[large]:
            raise BadInput(f"the batches of {small} and {large} have inputs of the same shapes")
    for each, example in itertools.product(resident_names := parse_resident(resident), examples.values()):
        if each not in example.argument_names(module):
            raise unknown("resident input", each, dict.fromkeys(example.argument_names(module)))
    code = getattr(inspect.unwrap(module.forward), "__code__", None)
    return Model(
        name=parse_name(type(module).__name__ if name is None else name),
        axes="BATCH",
        shapes=(shapes := tuple((batch,) for batch in examples)),
        allowed_shapes=shapes,
        implementations={("torch", "default"): "eager"},
        error_limits=parse_error_limits(error_limit),
        file=code.co_filename if code else "",
        module=Pickled(module),
        examples={batch: Pickled(example) for batch, example in examples.items()},
        resident_names=tuple(resident_names),
    ).declared()
