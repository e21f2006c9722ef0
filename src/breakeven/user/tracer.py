"""Trace a model's call on fake tensors, which have shapes but no values.

Integer tensors, such as masks and positions, keep their values, so that the model takes its real branches.
"""

import contextlib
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
from breakeven.user.errors import UserCodeError, describe_with_line
from breakeven.user.model import Model, tensors, weight_tensors
from breakeven.user.precision import unregistered_tensors
from breakeven.user.trace import ForwardPass, Tensor, Trace, TracedOperation, streaming

DATA_DEPENDENT_ERRORS = (fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException)


def _keeps_values(tensor: Any) -> bool:
    """Return whether the tensor is cheap enough to compute for real: a scalar or non-float with values."""
    has_values = not (isinstance(tensor, fake_tensor.FakeTensor) or tensor.is_meta)
    return has_values and (tensor.numel() <= 1 or not tensor.is_floating_point())


def _storage_id(tensor: Any) -> int:
    """Return a number that a tensor shares with its views."""
    return tensor.untyped_storage()._cdata


class OperationRecorder(TorchDispatchMode):  # type: ignore[misc]
    """Counts the torch operations that run within its `with` block, and notes what each one is charged as."""

    def __init__(self, fake_mode: Any, weights: Iterable[Any], itemsize: int) -> None:
        super().__init__()
        self.fake_mode, self.weights, self.itemsize = fake_mode, set(map(_storage_id, weights)), itemsize
        self.calls: Counter[TracedOperation] = Counter()
        self.views = 0

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = {key: torch.device("cpu") if key == "device" else x for key, x in (kwargs or {}).items()}
        inputs = tensors([args, {key: x for key, x in kwargs.items() if key != "out"}])
        with contextlib.nullcontext() if all(map(_keeps_values, inputs)) else self.fake_mode:
            result = operation(*args, **kwargs)
        if outputs := tensors(result):
            self._record(operation, args, inputs, outputs)
        elif operation._schema.is_mutable and inputs:
            self._record(operation, args, inputs, inputs[:1])
        return result

    def _record(self, operation: Any, arguments: Any, inputs: list[Any], outputs: list[Any]) -> None:
        if mapping.moves_nothing(operation):
            self.views += 1
            return
        name = operation.overloadpacket.__name__
        pieces = mapping.pieces(operation, arguments, inputs, outputs[0])
        written = sum(each.numel() for each in outputs)
        weights = sum(mapping.stored_elements(each) for each in inputs if _storage_id(each) in self.weights)
        charged = pieces or (streaming(sum(map(mapping.stored_elements, inputs)) + written),)
        # A step that works in float32 within a narrower model moves `width` times as many bytes.
        width = max(1, outputs[0].element_size() // self.itemsize) if outputs[0].is_floating_point() else 1
        call = TracedOperation(
            operation=name,
            pieces=tuple(each._replace(shape=(each.shape[0] * width, *each.shape[1:])) for each in charged),
            is_mapped=bool(pieces),
            allocated=0 if operation._schema.is_mutable else written * width,
            weights=min(weights, written) if name in mapping.GATHERING.split() else weights,
            staged=mapping.staged_elements(name, inputs, outputs[0]),
        )
        self.calls[call] += 1


def _stand_in(fake_mode: Any, float_dtype: Any, tensor: Any) -> Any:
    """Return a CPU tensor to trace in this one's place. It is a copy if it keeps its values, or else fake."""
    dtype = float_dtype if tensor.is_floating_point() else tensor.dtype
    if _keeps_values(tensor):
        return tensor.detach().to("cpu", dtype, copy=True)
    with fake_mode:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=dtype, device="cpu")


def _stand_in_module(stand_in: Callable[[Any], Any], module: Any) -> Any:
    """Copy the module with stand-in tensors, so that neither eval() nor a call can change the user's."""
    buffers = [*module.buffers(), *(tensor for *_, tensor in unregistered_tensors(module))]
    copies = {id(x): stand_in(x) for x in buffers}
    copies |= {id(x): torch.nn.Parameter(stand_in(x), requires_grad=False) for x in module.parameters()}
    return copy.deepcopy(module, copies).eval()


def _sizes(found: Iterable[Any]) -> list[Tensor]:
    return [Tensor(x.numel(), None if x.is_floating_point() else x.element_size()) for x in found]


def _forward(model: Model, batch: int, dtype: DType) -> ForwardPass:
    """Trace one call of the model, at one batch size."""
    fake_mode = fake_tensor.FakeTensorMode(allow_non_fake_inputs=True)
    stand_in = functools.partial(_stand_in, fake_mode, getattr(torch, dtype.storage))
    module, example = _stand_in_module(stand_in, model.module.contents), model.example((batch,))
    inputs, resident = [stand_in(each) for each in tensors(example)], model.resident((batch,))
    weights = [*weight_tensors(module), *(inputs[position] for position in resident)]
    with torch.no_grad(), OperationRecorder(fake_mode, weights, dtype.itemsize) as recorder:
        outputs = example.call(module, inputs)
    if not (recorder.calls and outputs):
        raise UserCodeError("it does no work" if outputs else "it returns no tensor")
    uploaded = _sizes(each for position, each in enumerate(inputs) if position not in resident)
    elements = sum(each.numel() for each in weights)
    return ForwardPass(batch, dict(recorder.calls), recorder.views, uploaded, _sizes(outputs), elements)


def trace(model: Model, batches: Iterable[int], dtype: DType = FLOAT32) -> Trace:
    """Trace the model at each batch size. Raise BadInput, with the cause, if it cannot be traced."""
    try:
        # With oneDNN, a whole recurrent layer would be one operation.
        unfused_recurrence = torch.backends.mkldnn.flags(enabled=False)
        with warnings.catch_warnings(action="ignore"), unfused_attention(), unfused_recurrence:
            forwards = [_forward(model, batch, dtype) for batch in batches]
    except DATA_DEPENDENT_ERRORS as error:
        raise BadInput(
            f"{model.name} cannot be traced, as what it does depends on the values of its tensors "
            f"({describe_with_line(error, model.file)}). Measure it instead, with breakeven run"
        ) from None
    except Exception as error:
        raise BadInput(f"{model.name} cannot be traced: {describe_with_line(error, model.file)}") from None
    is_recurrent = any(isinstance(each, torch.nn.RNNBase) for each in model.module.contents.modules())
    return Trace(model.name, dtype.name, forwards, is_recurrent)
