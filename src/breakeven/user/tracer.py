"""Follows a model's call on tensors that have shapes and no values.

Whole numbers, such as masks and positions, keep their values, so that the model takes its real branches.
"""

import copy
import functools
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch._subclasses import fake_tensor
from torch.utils._python_dispatch import TorchDispatchMode

from breakeven.core.dtypes import FLOAT32, DType
from breakeven.core.errors import BadInput
from breakeven.user import mapping
from breakeven.user.counting import unfused_attention
from breakeven.user.errors import UserCodeError, located
from breakeven.user.model import Model, state, tensors
from breakeven.user.precision import attributes
from breakeven.user.trace import Call, Forward, Tensor, Trace, streaming

NEEDING_VALUES = (fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException)


def _is_cheap(tensor: Any) -> bool:
    has_values = not (isinstance(tensor, fake_tensor.FakeTensor) or tensor.is_meta)
    return has_values and (tensor.numel() <= 1 or not tensor.is_floating_point())


def _memory(tensor: Any) -> int:
    return tensor.untyped_storage()._cdata


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, fakes: Any, weights: Iterable[Any], itemsize: int) -> None:
        super().__init__()
        self.fakes, self.weights, self.itemsize = fakes, set(map(_memory, weights)), itemsize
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
        charged = pieces or (streaming(sum(map(mapping.distinct, inputs)) + written),)
        # Where a model works in float32 within a narrower dtype, that many more bytes move.
        width = max(1, outputs[0].element_size() // self.itemsize) if outputs[0].is_floating_point() else 1
        call = Call(
            operation=name,
            pieces=tuple(each._replace(shape=(each.shape[0] * width, *each.shape[1:])) for each in charged),
            is_mapped=bool(pieces),
            allocated=0 if operation._schema.is_mutable else written * width,
            weights=min(weights, written) if name in mapping.GATHERING.split() else weights,
            staged=mapping.staged(name, inputs, outputs[0]),
        )
        self.calls[call] += 1


def _hollow(fakes: Any, fractions: Any, tensor: Any) -> Any:
    dtype = fractions if tensor.is_floating_point() else tensor.dtype
    if _is_cheap(tensor):
        return tensor.detach().to("cpu", dtype, copy=True)
    with fakes:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=dtype, device="cpu")


def _hollow_copy(hollow: Callable[[Any], Any], module: Any) -> Any:
    """So that neither eval() nor what a call keeps can change the user's own."""
    copies = {id(x): hollow(x) for x in [*module.buffers(), *(x for *_, x in attributes(module))]}
    copies |= {id(x): torch.nn.Parameter(hollow(x), requires_grad=False) for x in module.parameters()}
    return copy.deepcopy(module, copies).eval()


def _sizes(found: Iterable[Any]) -> list[Tensor]:
    return [Tensor(x.numel(), None if x.is_floating_point() else x.element_size()) for x in found]


def _forward(model: Model, batch: int, dtype: DType) -> Forward:
    fakes = fake_tensor.FakeTensorMode(allow_non_fake_inputs=True)
    hollow = functools.partial(_hollow, fakes, getattr(torch, dtype.storage))
    module, example = _hollow_copy(hollow, model.module.contents), model.example((batch,))
    inputs, resident = [hollow(each) for each in tensors(example)], model.resident((batch,))
    weights = [*state(module), *(inputs[position] for position in resident)]
    with torch.no_grad(), Recorder(fakes, weights, dtype.itemsize) as recorder:
        outputs = example.call(module, inputs)
    if not (recorder.calls and outputs):
        raise UserCodeError("it does no work" if outputs else "it returns no tensor")
    moving = _sizes(each for position, each in enumerate(inputs) if position not in resident)
    held = sum(each.numel() for each in weights)
    return Forward(batch, dict(recorder.calls), recorder.views, moving, _sizes(outputs), held)


def trace(model: Model, batches: Iterable[int], dtype: DType = FLOAT32) -> Trace:
    try:
        # With oneDNN, a whole recurrent layer would be one operation.
        unfused_recurrence = torch.backends.mkldnn.flags(enabled=False)
        with warnings.catch_warnings(action="ignore"), unfused_attention(), unfused_recurrence:
            forwards = [_forward(model, batch, dtype) for batch in batches]
    except NEEDING_VALUES as error:
        raise BadInput(
            f"{model.name} cannot be traced, as what it does depends on the values of its tensors "
            f"({located(error, model.file)}). Measure it instead, with breakeven run"
        ) from None
    except Exception as error:
        raise BadInput(f"{model.name} cannot be traced: {located(error, model.file)}") from None
    is_recurrent = any(isinstance(each, torch.nn.RNNBase) for each in model.module.contents.modules())
    return Trace(model.name, dtype.name, forwards, is_recurrent)
