"""This module computes 2ˣ in every lane of a vector.

`math.exp` would make one call per lane, and is six times slower. The result here reaches zero and infinity
half a binade early, and NaN stays NaN. The stages are separate functions so that a loop can work on several
vectors at once.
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
# By a lane's bits, the polynomial degree that errs by about one rounding. It is odd, so the terms pair up.
DEGREES = {32: 5, 64: 11}


class _Lanes:
    """This class writes LLVM instructions for vectors of one type."""

    def __init__(self, builder: Any, vector: Any) -> None:
        self.builder, self.vector = builder, vector
        self.finfo = np.finfo(np.float64 if vector.element == ir.DoubleType() else np.float32)
        self.bias = self.finfo.maxexp - 1

    def number(self, value: float) -> Any:
        return splat(self.vector.element, float(value), self.vector.count)

    def multiply_add(self, a: Any, b: Any, c: Any) -> Any:
        return self.builder.fadd(self.builder.fmul(a, b, flags=FUSABLE), c, flags=FUSABLE)

    @property
    def shift(self) -> Any:
        """Return a number that, added to x, rounds it and leaves its biased exponent in the lowest bits."""
        return self.number(1.5 * 2.0**self.finfo.nmant + self.bias)


def _stage(write: Callable[[_Lanes, Any], Any]) -> Any:
    """Turn a function that writes instructions into an intrinsic from one vector to another."""

    def stage(typer: Any, vector: Any) -> Any:
        return vector(vector), lambda context, builder, _, args: write(_Lanes(builder, vector.llvm), *args)

    return intrinsic(stage)


def _coefficients(degree: int) -> list[float]:
    """Return the coefficients of a polynomial for 2ˣ between -1/2 and 1/2, lowest power first.

    The polynomial is the Taylor series, with its highest Chebyshev terms on that interval cut off.
    """
    series = Polynomial([math.log(2) ** power / math.factorial(power) for power in range(2 * degree)])
    shortened = series.convert(kind=Chebyshev, domain=[-0.5, 0.5]).cutdeg(degree)
    return list(shortened.convert(kind=Polynomial).coef)


@_stage
def in_range(lanes: _Lanes, x: Any) -> Any:
    """Clamp x to the range of the float type's exponents."""
    for beyond, limit in ((">", lanes.number(-lanes.bias)), ("<", lanes.number(lanes.bias + 1))):
        x = lanes.builder.select(lanes.builder.fcmp_ordered(beyond, limit, x), limit, x)
    return x


@_stage
def fraction(lanes: _Lanes, x: Any) -> Any:
    """Return x minus the nearest integer."""
    builder = lanes.builder
    return builder.fsub(x, builder.fsub(builder.fadd(x, lanes.shift), lanes.shift))


@_stage
def whole_power(lanes: _Lanes, x: Any) -> Any:
    """Return 2 to the power of the integer nearest to x."""
    builder, count, integer = lanes.builder, lanes.vector.count, ir.IntType(lanes.finfo.bits)
    exponent = builder.bitcast(builder.fadd(x, lanes.shift), ir.VectorType(integer, count))
    return builder.bitcast(builder.shl(exponent, splat(integer, lanes.finfo.nmant, count)), lanes.vector)


@_stage
def fraction_power(lanes: _Lanes, x: Any) -> Any:
    """Return 2ˣ for x between -1/2 and 1/2. Pairing the terms halves the chain of dependent operations."""
    terms = list(map(lanes.number, _coefficients(DEGREES[lanes.finfo.bits])))
    pairs = [lanes.multiply_add(odd, x, even) for even, odd in zip(terms[::2], terms[1::2], strict=True)]
    square, result = lanes.builder.fmul(x, x), pairs.pop()
    while pairs:
        result = lanes.multiply_add(result, square, pairs.pop())
    return result


@inlined
def exp2(x: Any) -> Any:
    return fraction_power(fraction(in_range(x))) * whole_power(in_range(x))
