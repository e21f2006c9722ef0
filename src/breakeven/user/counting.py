"""Count the FLOPs of the user's code with jax or torch. Call this only in a worker that times nothing."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from breakeven.core.arrays import HostArray

# jax counts a loop's body only once, and does not count a call into LAPACK at all.
MISCOUNTED_BY_JAX = ("stablehlo.while", "stablehlo.custom_call")


def _by_jax(formula: Callable[..., Any], inputs: Sequence[HostArray]) -> int:
    """Return the FLOPs in jax's cost analysis of the function, or 0 if that would miss some of them."""
    import jax

    specs = [jax.ShapeDtypeStruct(each.shape, jax.dtypes.canonicalize_dtype(each.dtype)) for each in inputs]
    lowered = jax.jit(lambda *arrays: formula(jax.numpy, *arrays)).lower(*specs)
    if any(each in lowered.as_text() for each in MISCOUNTED_BY_JAX):
        return 0
    costs = lowered.cost_analysis()
    return round(costs.get("flops", 0) + costs.get("transcendentals", 0))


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


def torch_call_flops(call: Callable[[], object]) -> int:
    """Return the FLOPs of a torch call. Only its matrix products and convolutions are counted."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    counter = FlopCounterMode(display=False)
    with torch.no_grad(), unfused_attention(), sdpa_kernel(SDPBackend.MATH), counter:
        call()
    return counter.get_total_flops()


def _by_torch(formula: Callable[..., Any], inputs: Sequence[HostArray]) -> int:
    import torch

    from breakeven.backends.torch_namespace import Namespace

    xp = Namespace(torch.device("cpu"), torch.float64)
    return torch_call_flops(lambda: formula(xp, *map(torch.tensor, inputs)))


def function_flops(formula: Callable[..., Any], inputs: Sequence[HostArray]) -> int | None:
    """Return the FLOPs of an array function, or None if neither jax nor torch can count them."""
    for count in (_by_jax, _by_torch):
        with contextlib.suppress(Exception):  # the library is absent, or cannot run this function
            if (flops := count(formula, inputs)) > 0:
                return flops
    return None
