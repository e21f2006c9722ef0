"""Run one training step of a model: forward, backward and, if there is an optimizer, its update."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from breakeven.core.errors import UserCodeError
from breakeven.torch_models.calls import OPTIMIZERS, Example, tensors

# At this rate, dropout still draws and applies its mask, but drops nothing, so that the step can be checked.
NEGLIGIBLE_DROPOUT = 1e-30


def with_negligible_dropout(module: Any) -> Any:
    """Set every dropout rate that the module's layers hold as an attribute to almost zero. Return it."""
    for layer in module.modules():
        for name, value in list(vars(layer).items()):
            is_rate = "drop" in name.lower() or (name == "p" and "drop" in type(layer).__name__.lower())
            if is_rate and isinstance(value, float) and 0 < value < 1:
                setattr(layer, name, NEGLIGIBLE_DROPOUT)
    return module


class AsOnAccelerator(TorchFunctionMode):  # type: ignore[misc]
    """Makes a CPU trace use the fused dropout that a GPU has, by itself and within attention."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords, functional = keywords or {}, torch.nn.functional
        if function is functional.dropout and keywords["training"] and keywords["p"]:
            return torch.native_dropout(arguments[0], keywords["p"], True)[0]
        if function is functional.scaled_dot_product_attention and "dropout_p" in keywords:
            keywords = keywords | {"dropout_p": 0.0}
        if function is functional.multi_head_attention_forward:
            arguments = (*arguments[:10], 0.0, *arguments[11:])  # its dropout rate
        return function(*arguments, **keywords)


def _loss(result: Any) -> Any:
    """Return the model's own loss if it gives one, or else the mean square of its first output."""
    if isinstance(result, Mapping) and result.get("loss") is not None:
        return result["loss"]
    if not (outputs := [each for each in tensors(result) if each.requires_grad]):
        raise UserCodeError("no output depends on a trainable parameter, so there is nothing to train")
    return outputs[0] if outputs[0].numel() == 1 else outputs[0].square().mean()


class TrainingStep:
    """Trains a module on one batch per call, and returns the loss and the norm of all the gradients.

    The learning rate is 0. The update does all its work, and yet every call gives the same answer.
    """

    def __init__(self, module: Any, optimizer: str | None, is_accelerator: bool) -> None:
        self.module = module.train()
        self.parameters = [each for each in module.parameters() if each.requires_grad]
        # On an accelerator, torch updates all the parameters with a few kernels.
        make: Callable[..., Any] | None = getattr(torch.optim, OPTIMIZERS[optimizer]) if optimizer else None
        self.optimizer = (
            make(self.parameters, lr=0.0, foreach=is_accelerator) if make and self.parameters else None
        )

    def create_state(self) -> None:
        """Let the optimizer allocate its state, which it holds from the first step on."""
        if self.optimizer:
            for each in self.parameters:
                each.grad = torch.zeros_like(each)
            self.optimizer.step()
            self.module.zero_grad()

    def __call__(self, example: Example, inputs: Iterable[Any]) -> list[Any]:
        self.module.zero_grad()
        with torch.enable_grad():
            loss = _loss(example.result(self.module, inputs))
            loss.backward()
        gradients = [each.grad for each in self.parameters if each.grad is not None]
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
        if self.optimizer:
            self.optimizer.step()
        return [loss.detach(), norm]
