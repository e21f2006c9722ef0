"""Count the FLOPs of the user's code with jax or torch. Call this only in a worker that times nothing."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

from breakeven.core.arrays import HostArray
from breakeven.torch_models.calls import unfused_attention
from breakeven.user.skipped_work import shares_that_run
from breakeven.workloads.runnable import FlopCount

PARTIAL = "its count of FLOPs is partial, as it has only the matrix products and convolutions"
NOMINAL = "its count of FLOPs is nominal, as a library may do {} with more or fewer"
# A smaller share of skipped work changes no verdict. Work without a count, such as a sort, weighs this much.
MIN_SKIPPED_SHARE, UNCOUNTED_PER_ELEMENT = 0.05, 20
# These of jax's primitives count one FLOP per element of their output.
ELEMENTWISE = """abs acos acosh add add_any asin asinh atan atan2 atanh cbrt ceil clamp cos cosh div eq erf
    erf_inv erfc exp exp2 expm1 floor ge gt integer_pow le lgamma log log1p logistic lt max min mul ne neg pow
    rem round rsqrt sign sin sinh sqrt square sub tan tanh"""
# These combine the elements along some axes.
REDUCING = "argmax argmin reduce_max reduce_min reduce_prod reduce_sum"
SCANNING = "cumlogsumexp cummax cummin cumprod cumsum"
# These move, choose or reinterpret data. Any primitive that is in no list leaves the count empty.
MOVING = """and broadcast_in_dim complex concatenate conj convert_element_type copy copy_p device_put
    dynamic_slice dynamic_update_slice empty gather imag iota is_finite lu_pivots_to_permutation not
    optimization_barrier or pad real reduce_and reduce_or reshape rev scatter select_n slice split squeeze
    stack stop_gradient tile transpose unstack xor"""


class _Counter:
    """Adds up the floating-point operations of a program that jax has traced."""

    def __init__(self) -> None:
        self.nominal: dict[str, None] = {}  # the kinds of work that are counted by a convention

    def program(self, jaxpr: Any) -> float:
        sources: dict[int, int] = {}  # the variable that each transposed variable comes from, by their ids
        return sum(self.equation(each, sources) for each in getattr(jaxpr, "jaxpr", jaxpr).eqns)

    def _by_convention(self, work: str, flops: float) -> float:
        self.nominal[work] = None
        return flops

    def equation(self, equation: Any, sources: dict[int, int]) -> float:
        name, params = equation.primitive.name, equation.params
        inputs, output = [x.aval for x in equation.invars], equation.outvars[0].aval
        if name == "transpose":
            sources[id(equation.outvars[0])] = id(equation.invars[0])
        if name in ("jit", "scan", "custom_jvp_call", "closed_call"):
            return params.get("length", 1) * self.program(params.get("jaxpr") or params["call_jaxpr"])
        if name == "custom_linear_solve":
            return self.program(params["jaxprs"].solve)
        kinds = {each.dtype.kind for each in inputs}
        if name in MOVING.split() or (kinds <= set("biu") and name != "while"):
            return 0
        if "c" in kinds:
            self.nominal["complex arithmetic"] = None
        is_square = name == "dot_general" and len({sources.get(id(x), id(x)) for x in equation.invars}) == 1
        if is_square and output.ndim and any(id(x) in sources for x in equation.invars):
            self.nominal["a matrix times its own transpose"] = None
        return self._arithmetic(name, params, inputs, output, "c" in kinds)

    def _arithmetic(self, name: str, params: Any, inputs: Any, output: Any, is_complex: bool) -> float:
        first = inputs[0] if inputs else output
        if name in ELEMENTWISE.split():
            return output.size * ((6 if name == "mul" else 2) if is_complex else 1)
        if name in REDUCING.split():
            return first.size - output.size
        if name in SCANNING.split():
            return first.size - first.size // first.shape[params["axis"]]
        if name == "scatter-add":
            return inputs[2].size
        if name == "dot_general":
            terms = math.prod(first.shape[axis] for axis in params["dimension_numbers"][0][0])
            return (8 if is_complex else 2) * terms * output.size
        if name == "conv_general_dilated":
            filters = inputs[1].shape[params["dimension_numbers"].rhs_spec[0]]
            return self._by_convention("a convolution", 2 * output.size * inputs[1].size / filters)
        if name == "fft":
            per_element = 5 if first.dtype == output.dtype else 2.5
            elements = max(first.size, output.size)
            return self._by_convention(
                "an FFT", per_element * elements * math.log2(math.prod(params["fft_lengths"]))
            )
        factor = {"cholesky": 1 / 3, "lu": 2 / 3, "triangular_solve": 1}[name]
        return self._by_convention(
            "a factorisation", factor * output.size * first.shape[-1] * (4 if is_complex else 1)
        )


def _skipped_share(jaxpr: Any) -> float:
    """Return the share of a traced program's work that its compiler leaves out, or 0 if that is little."""

    def weight(equation: Any) -> float:
        with contextlib.suppress(KeyError):
            return _Counter().equation(equation, {})
        return UNCOUNTED_PER_ELEMENT * max((each.aval.size for each in equation.invars), default=0)

    fused = {*ELEMENTWISE.split(), "convert_element_type", "select_n", "reshape", "squeeze", "transpose"}
    pairs = [(weight(each), share) for each, share in shares_that_run(jaxpr, fused.__contains__)]
    skipped = sum(work * (1 - share) for work, share in pairs) / (sum(work for work, _ in pairs) or 1)
    return skipped if skipped >= MIN_SKIPPED_SHARE else 0.0


def jax_flops(program: Callable[..., Any], arrays: Sequence[HostArray]) -> FlopCount:
    """Return the FLOPs of an operation on jax's arrays. Raise an error if jax cannot trace it."""
    import jax

    from breakeven.translation.jax_numpy import limited_unrolling

    with jax.enable_x64(True), limited_unrolling():
        jaxpr = jax.make_jaxpr(program)(*arrays)
    counter, flops = _Counter(), 0
    with contextlib.suppress(KeyError):  # it does work that has no count
        flops = round(counter.program(jaxpr))
    note = NOMINAL.format(" or ".join(counter.nominal)) if flops and counter.nominal else ""
    return FlopCount(flops or None, note, _skipped_share(jaxpr))


def torch_flops(call: Callable[[], object]) -> FlopCount:
    """Return the FLOPs of the matrix products and the convolutions of a torch call."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    def of_input(position: int) -> Callable[..., int]:
        return lambda *shapes, **_: 2 * math.prod(shapes[position])

    aten = torch.ops.aten  # torch's counter knows no product with a vector
    with_vectors = {aten.mv: of_input(0), aten.dot: of_input(0), aten.addmv: of_input(1)}
    counter = FlopCounterMode(display=False, custom_mapping=with_vectors)
    with torch.no_grad(), unfused_attention(), sdpa_kernel(SDPBackend.MATH), counter:
        call()
    return FlopCount(flops, PARTIAL) if (flops := counter.get_total_flops()) else FlopCount()
