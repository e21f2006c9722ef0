"""Follows a model's call on tensors that have shapes and no values.

Whole numbers, such as masks and positions, keep their values, so that the model takes its real branches.
"""

import copy
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch
from torch._subclasses import fake_tensor
from torch.utils._python_dispatch import TorchDispatchMode

from breakeven.errors import BadInput
from breakeven.own import mapping
from breakeven.own.counting import unfused_attention
from breakeven.own.definition import located
from breakeven.own.model import Model, state, tensors
from breakeven.placement.traced import Call, Forward, Tensor, Trace, streaming

NEEDING_VALUES = (fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException)


def _is_cheap(tensor: Any) -> bool:
    has_values = not (isinstance(tensor, fake_tensor.FakeTensor) or tensor.is_meta)
    return has_values and (tensor.numel() <= 1 or not tensor.is_floating_point())


def _memory(tensor: Any) -> int:
    return tensor.untyped_storage()._cdata


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, fakes: Any, weights: Iterable[Any]) -> None:
        super().__init__()
        self.fakes, self.weights = fakes, set(map(_memory, weights))
        self.calls: Counter[Call] = Counter()
        self.views = 0

    def __torch_dispatch__(
        self, operation: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        keywords = {key: torch.device("cpu") if key == "device" else x for key, x in (keywords or {}).items()}
        inputs = tensors([arguments, {key: x for key, x in keywords.items() if key != "out"}])
        if all(map(_is_cheap, inputs)):
            result = operation(*arguments, **keywords)
        else:
            with self.fakes:
                result = operation(*arguments, **keywords)
        if outputs := tensors(result):
            self._record(operation, arguments, inputs, outputs)
        elif operation._schema.is_mutable and inputs:
            self._record(operation, arguments, inputs, inputs[:1])
        return result

    def _record(self, operation: Any, arguments: Any, inputs: list[Any], outputs: list[Any]) -> None:
        if mapping.moves_nothing(operation):
            self.views += 1
            return
        name = operation.overloadpacket.__name__
        pieces = mapping.pieces(operation, arguments, inputs, outputs[0])
        written = sum(each.numel() for each in outputs)
        weights = sum(mapping.distinct(each) for each in inputs if _memory(each) in self.weights)
        call = Call(
            operation=name,
            pieces=pieces or (streaming(sum(map(mapping.distinct, inputs)) + written),),
            is_mapped=bool(pieces),
            allocated=0 if operation._schema.is_mutable else written,
            weights=min(weights, written) if name in mapping.GATHERING.split() else weights,
            staged=mapping.staged(name, inputs, outputs[0]),
        )
        self.calls[call] += 1


def _hollow(fakes: Any, tensor: Any) -> Any:
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    if _is_cheap(tensor):
        return tensor.detach().to("cpu", dtype, copy=True)
    with fakes:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=dtype, device="cpu")


def _hollow_copy(fakes: Any, module: Any) -> Any:
    """So that neither eval() nor what a call keeps can change the user's own."""
    copies = {id(each): _hollow(fakes, each) for each in module.buffers()}
    copies |= {id(x): torch.nn.Parameter(_hollow(fakes, x), requires_grad=False) for x in module.parameters()}
    return copy.deepcopy(module, copies).eval()


def _sizes(found: Iterable[Any]) -> list[Tensor]:
    return [Tensor(x.numel(), None if x.is_floating_point() else x.element_size()) for x in found]


def _forward(model: Model, batch: int) -> Forward:
    fakes = fake_tensor.FakeTensorMode(allow_non_fake_inputs=True)
    module, example = _hollow_copy(fakes, model.module.contents), model.example((batch,))
    inputs, resident = [_hollow(fakes, each) for each in tensors(example)], model.resident((batch,))
    weights = [*state(module), *(inputs[position] for position in resident)]
    with torch.no_grad(), Recorder(fakes, weights) as recorder:
        outputs = example.call(module, inputs)
    if not recorder.calls:
        raise BadInput("it does no work")
    moving = _sizes(each for position, each in enumerate(inputs) if position not in resident)
    held = sum(each.numel() for each in weights)
    return Forward(batch, dict(recorder.calls), recorder.views, moving, _sizes(outputs), held)


def trace(model: Model, batches: Iterable[int]) -> Trace:
    try:
        # With oneDNN, a whole recurrent layer would be one operation.
        unfused_recurrence = torch.backends.mkldnn.flags(enabled=False)
        with warnings.catch_warnings(action="ignore"), unfused_attention(), unfused_recurrence:
            return Trace(model.name, [_forward(model, batch) for batch in batches])
    except NEEDING_VALUES as error:
        raise BadInput(
            f"{model.name} cannot be traced, as what it does depends on the values of its tensors "
            f"({located(error, model.file)}). Measure it instead, with breakeven run"
        ) from None
    except Exception as error:
        raise BadInput(f"{model.name} cannot be traced: {located(error, model.file)}") from None
