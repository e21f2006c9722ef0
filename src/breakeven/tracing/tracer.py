"""Trace a model's call on fake tensors, which have shapes but no values.

Integer tensors, such as masks and positions, keep their values, so that the model takes its real branches.
"""

import contextlib
import functools
import logging
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch._subclasses import fake_tensor

from breakeven.core.dtypes import FLOAT32, DType
from breakeven.core.errors import BadInput, UserCodeError, describe_with_line
from breakeven.torch_models import training
from breakeven.torch_models.calls import Example, tensors, unfused_attention, weight_tensors
from breakeven.torch_models.precision import copied
from breakeven.tracing.operations import DATA_DEPENDENT_ERRORS, OperationRecorder, keeps_values
from breakeven.tracing.trace import ForwardPass, Trace


class Model(NamedTuple):
    """Holds a module with its example calls, and the positions of their resident inputs, by batch size."""

    name: str
    file: str
    module: Any
    examples: dict[int, Example]
    resident: dict[int, list[int]]
    is_trained: bool
    optimizer: str | None


def _stand_in(fake_mode: Any, float_dtype: Any, tensor: Any) -> Any:
    """Return a CPU tensor to trace in this one's place. It is a copy if it keeps its values, or else fake."""
    dtype = float_dtype if tensor.is_floating_point() else tensor.dtype
    if keeps_values(tensor):
        return tensor.detach().to("cpu", dtype, copy=True)
    with fake_mode:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=dtype, device="cpu")


def fake_copy(module: Any, dtype: DType) -> tuple[Any, Any, Callable[[Any], Any]]:
    """Return a copy of the module with stand-in tensors, their mode, and a function that makes further ones.

    Neither eval() nor a call of the copy can change the user's module.
    """
    fake_mode = fake_tensor.FakeTensorMode(allow_non_fake_inputs=True)
    stand_in = functools.partial(_stand_in, fake_mode, getattr(torch, dtype.storage))

    def like(x: Any) -> Any:
        is_parameter = isinstance(x, torch.nn.Parameter)
        return torch.nn.Parameter(stand_in(x), x.requires_grad) if is_parameter else stand_in(x)

    return copied(module, like).eval(), fake_mode, stand_in


def _forward(model: Model, batch: int, dtype: DType, is_accelerator: bool = False) -> ForwardPass:
    """Trace one call of the model, or one training step, at one batch size."""
    (module, fake_mode, stand_in), example = fake_copy(model.module, dtype), model.examples[batch]
    inputs, resident = [stand_in(each) for each in tensors(example)], model.resident[batch]
    weights = [*weight_tensors(module), *(inputs[position] for position in resident)]
    as_on_device = training.AsOnAccelerator() if is_accelerator else contextlib.nullcontext()
    with torch.no_grad(), as_on_device, OperationRecorder(fake_mode, weights, dtype.itemsize) as recorder:
        recorder.memory.add(inputs)
        if model.is_trained:
            step = training.TrainingStep(module, model.optimizer, is_accelerator)
            step.create_state()
            recorder.restart()
            outputs = step(example, inputs)
        else:
            outputs = example.call(module.requires_grad_(False), inputs)
    if not (recorder.calls and outputs):
        raise UserCodeError("it does no work" if outputs else "it returns no tensor")
    uploaded = (each for position, each in enumerate(inputs) if position not in resident)
    return recorder.finish(batch, uploaded, outputs)._replace(is_training=model.is_trained)


@contextlib.contextmanager
def tracing(name: str, file: str, advice: str = "") -> Iterator[None]:
    """Set torch up for tracing, and turn any failure in the block into a BadInput that names the cause."""
    # torch would print a traceback for every operation that fails, and transformers advice on running it.
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        # With oneDNN, a whole recurrent layer would be one operation.
        unfused_recurrence = torch.backends.mkldnn.flags(enabled=False)
        with warnings.catch_warnings(action="ignore"), unfused_attention(), unfused_recurrence:
            yield
    except BadInput:
        raise
    except DATA_DEPENDENT_ERRORS as error:
        raise BadInput(
            f"{name} cannot be traced, as what it does depends on the values of its tensors "
            f"({describe_with_line(error, file)}){advice}"
        ) from None
    except Exception as error:
        raise BadInput(f"{name} cannot be traced: {describe_with_line(error, file)}") from None
    finally:
        logging.disable(disabled)


def trace(model: Model, dtype: DType = FLOAT32) -> Trace:
    """Trace the model at each batch size. Raise BadInput, with the cause, if it cannot be traced."""
    with tracing(model.name, model.file, ". Measure it instead, with breakeven run"):
        forwards = [_forward(model, batch, dtype) for batch in model.examples]
        fused = [_forward(model, x.batch, dtype, True) for x in forwards] if model.is_trained else None
    is_recurrent = any(isinstance(each, torch.nn.RNNBase) for each in model.module.modules())
    return Trace(model.name, dtype.name, forwards, is_recurrent, fused)
