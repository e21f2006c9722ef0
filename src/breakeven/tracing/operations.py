"""Record the torch operations of a call on fake tensors, and the memory that its tensors hold."""

import contextlib
import weakref
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch._subclasses import fake_tensor
from torch.utils._python_dispatch import TorchDispatchMode

from breakeven.torch_models.calls import tensors
from breakeven.tracing import mapping
from breakeven.tracing.trace import PRODUCTS, ForwardPass, Tensor, TracedOperation, WorkloadCall

DATA_DEPENDENT_ERRORS = (fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException)
# A larger mask loses its values, because computing it for real would take the memory that tracing saves.
MAX_REAL_ELEMENTS = 2**27


def keeps_values(tensor: Any) -> bool:
    """Return whether the tensor is cheap enough to compute for real: a scalar or non-float with values."""
    has_values = not (isinstance(tensor, fake_tensor.FakeTensor) or tensor.is_meta)
    return has_values and (tensor.numel() <= 1 or not tensor.is_floating_point())


def _storage_id(tensor: Any) -> int:
    """Return a number that a tensor shares with its views."""
    return tensor.untyped_storage()._cdata


def _sizes(found: Iterable[Any]) -> list[Tensor]:
    return [Tensor(x.numel(), None if x.is_floating_point() else x.element_size()) for x in found]


class LiveMemory:
    """Adds up the bytes of the tensors that are alive, and keeps the peak."""

    def __init__(self) -> None:
        self.bytes = self.peak = 0
        self._sizes: dict[int, int] = {}

    def add(self, found: Iterable[Any]) -> None:
        for storage in (each.untyped_storage() for each in found):
            if storage._cdata not in self._sizes:
                self._sizes[storage._cdata] = storage.nbytes()
                self.bytes += storage.nbytes()
                weakref.finalize(storage, self._free, storage._cdata)
        self.peak = max(self.peak, self.bytes)

    def _free(self, key: int) -> None:
        self.bytes -= self._sizes.pop(key)


class OperationRecorder(TorchDispatchMode):  # type: ignore[misc]
    """Counts the torch operations that run within its `with` block, and notes what each one is charged as.

    With `merges_products`, layers that multiply the same input become one product, as in a serving engine.
    """

    def __init__(
        self,
        fake_mode: Any,
        weights: Sequence[Any],
        itemsize: int,
        merges_products: bool = False,
        window: int | None = None,
    ) -> None:
        """With a `window`, masked attention is taken to skip all but that many earlier tokens."""
        super().__init__()
        self.window = window
        self.fake_mode, self.itemsize, self.merges_products = fake_mode, itemsize, merges_products
        self.weights, self.weight_elements = set(map(_storage_id, weights)), sum(x.numel() for x in weights)
        self.memory = LiveMemory()
        self.memory.add(weights)
        self._last_product: tuple[weakref.ref[Any], TracedOperation] | None = None
        self.restart()

    def restart(self) -> None:
        """Forget the operations and the peak so far. The tensors that are alive still count."""
        self.calls: Counter[TracedOperation] = Counter()
        self.dispatches: Counter[str] = Counter()
        self.views, self.memory.peak = 0, self.memory.bytes

    def finish(self, batch: int, uploaded: Iterable[Any], outputs: Iterable[Any]) -> ForwardPass:
        """Return what was recorded since the last restart, and restart."""
        recorded = ForwardPass(
            batch=batch,
            calls=dict(+self.calls),
            views=self.views,
            dispatches=dict(self.dispatches),
            inputs=_sizes(uploaded),
            outputs=_sizes(outputs),
            weights=self.weight_elements,
            peak_bytes=self.memory.peak,
            held_bytes=self.memory.bytes,
        )
        self.restart()
        return recorded

    def _is_too_large(self, inputs: Sequence[Any]) -> bool:
        """Return whether these inputs could broadcast to a tensor that is too large to compute."""
        with contextlib.suppress(RuntimeError):
            return torch.broadcast_shapes(*(each.shape for each in inputs)).numel() > MAX_REAL_ELEMENTS
        return False

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operation.namespace == "prim":  # a question about a fake tensor, such as its device
            return operation(*args, **kwargs or {})
        kwargs = {key: torch.device("cpu") if key == "device" else x for key, x in (kwargs or {}).items()}
        inputs = tensors([args, {key: x for key, x in kwargs.items() if key != "out"}])
        is_real = all(map(keeps_values, inputs)) and not self._is_too_large(inputs)
        with contextlib.nullcontext() if is_real else self.fake_mode:
            result = operation(*args, **kwargs)
        outputs = tensors(result)
        self.memory.add(outputs)
        if not outputs and operation._schema.is_mutable:
            outputs = tensors(args[0])
        if outputs:
            self._record(operation, args, inputs, outputs)
        return result

    def _record(self, operation: Any, arguments: Any, inputs: list[Any], outputs: list[Any]) -> None:
        # The backward pass is driven from C++, where only the kernels cost the host much.
        is_backward = torch._C._current_graph_task_id() != -1
        if mapping.moves_nothing(operation):
            self.views += 1
            self.dispatches["view"] += not is_backward
            return
        name = operation.overloadpacket.__name__
        pieces = mapping.pieces(operation, arguments, inputs, outputs)
        if self.window and pieces and name == mapping.FUSED_ATTENTION and inputs[3:]:
            pieces = mapping.within_window(pieces, self.window)
        written = sum(each.numel() for each in outputs)
        weights = sum(mapping.stored_elements(each) for each in inputs if _storage_id(each) in self.weights)
        if name == "_grouped_mm":
            weights = 0  # only some experts are read, which its pieces allow for
        charged = pieces or mapping.traffic(inputs, outputs)
        # A step that works in float32 within a narrower model moves `width` times as many bytes.
        width = outputs[0].element_size() / self.itemsize
        call = TracedOperation(
            operation=name,
            pieces=tuple(
                each._replace(shape=(max(1, round(each.shape[0] * width)), *each.shape[1:]))
                for each in charged
            ),
            is_mapped=bool(pieces),
            allocated=0 if operation._schema.is_mutable else round(written * width),
            weights=min(weights, written) if name in mapping.GATHERING.split() else weights,
            staged=mapping.staged_elements(name, inputs, outputs[0]),
            strided=mapping.strided_elements(operation, inputs, outputs[0]),
        )
        if self.merges_products and weights and name in ("mm", "addmm"):
            call = self._merged(call, inputs[-2].untyped_storage())
        self.calls[call] += 1
        self.dispatches["product" if charged[0].workload in PRODUCTS and not is_backward else "kernel"] += 1

    def _merged(self, call: TracedOperation, factor: Any) -> TracedOperation:
        """Join a product with the one before it, if both have the storage `factor` as their first factor."""
        if self._last_product and self._last_product[0]() is factor:
            earlier, (m, k, n) = self._last_product[1], call.pieces[0].shape
            self.calls[earlier] -= 1
            call = call._replace(
                pieces=(WorkloadCall("gemm", (m, k, n + earlier.pieces[0].shape[2])),),
                allocated=call.allocated + earlier.allocated,
                weights=call.weights + earlier.weights,
            )
        self._last_product = weakref.ref(factor), call
        return call
