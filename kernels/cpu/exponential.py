"""2ˣ in every lane of a vector. `math.exp` is a call for each lane, and six times slower.

It goes to zero and to infinity half a binade early, and NaN stays NaN. The stages are apart so that a
loop can work on several vectors at once.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.polynomial import Chebyshev, Polynomial

from .arithmetic import FUSABLE
from .common import inlined
from .simd import splat

LOG2_E = 1 / math.log(2)
# Of a polynomial that errs by about one rounding, by the width of a lane. Odd, so that its terms pair up.
DEGREES = {32: 5, 64: 11}


class _Lanes:
    """Writes instructions for vectors of one type."""

    def __init__(self, builder: Any, vector: Any) -> None:
        self.builder, self.vector = builder, vector
        self.form = np.finfo(np.float64 if vector.element == ir.DoubleType() else np.float32)
        self.bias = self.form.maxexp - 1

    def number(self, value: float) -> Any:
        return splat(self.vector.element, float(value), self.vector.count)

    def times_plus(self, a: Any, b: Any, c: Any) -> Any:
        return self.builder.fadd(self.builder.fmul(a, b, flags=FUSABLE), c, flags=FUSABLE)

    @property
    def shift(self) -> Any:
        """Adding this rounds to a whole number, and leaves its biased exponent in the lowest bits."""
        return self.number(1.5 * 2.0**self.form.nmant + self.bias)


def _stage(write: Callable[[_Lanes, Any], Any]) -> Any:
    def stage(typer: Any, vector: Any) -> Any:
        return vector(vector), lambda context, builder, _, given: write(_Lanes(builder, vector.llvm), *given)

    return intrinsic(stage)


def _coefficients(degree: int) -> list[float]:
    """Lowest first: the series, with its last Chebyshev terms between -1/2 and 1/2 cut off."""
    series = Polynomial([math.log(2) ** power / math.factorial(power) for power in range(2 * degree)])
    shortened = series.convert(kind=Chebyshev, domain=[-0.5, 0.5]).cutdeg(degree)
    return list(shortened.convert(kind=Polynomial).coef)


@_stage
def in_range(lanes: _Lanes, x: Any) -> Any:
    for beyond, limit in ((">", lanes.number(-lanes.bias)), ("<", lanes.number(lanes.bias + 1))):
        x = lanes.builder.select(lanes.builder.fcmp_ordered(beyond, limit, x), limit, x)
    return x


@_stage
def fraction(lanes: _Lanes, x: Any) -> Any:
    """What x is beyond the nearest whole number."""
    builder = lanes.builder
    return builder.fsub(x, builder.fsub(builder.fadd(x, lanes.shift), lanes.shift))


@_stage
def whole_power(lanes: _Lanes, x: Any) -> Any:
    """2 to the nearest whole number."""
    builder, count, whole = lanes.builder, lanes.vector.count, ir.IntType(lanes.form.bits)
    exponent = builder.bitcast(builder.fadd(x, lanes.shift), ir.VectorType(whole, count))
    return builder.bitcast(builder.shl(exponent, splat(whole, lanes.form.nmant, count)), lanes.vector)


@_stage
def fraction_power(lanes: _Lanes, x: Any) -> Any:
    """The terms go in pairs, which halves the chain that the core must wait on."""
    terms = list(map(lanes.number, _coefficients(DEGREES[lanes.form.bits])))
    pairs = [lanes.times_plus(odd, x, even) for even, odd in zip(terms[::2], terms[1::2], strict=True)]
    square, result = lanes.builder.fmul(x, x), pairs.pop()
    while pairs:
        result = lanes.times_plus(result, square, pairs.pop())
    return result


@inlined
def exp2(x: Any) -> Any:
    return fraction_power(fraction(in_range(x))) * whole_power(in_range(x))
