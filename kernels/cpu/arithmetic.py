"""This module defines arithmetic on the vectors of `simd`. A scalar operand is broadcast to every lane."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

from .simd import I32, Vector, splat

FUSABLE = ("contract",)


def _in_every_lane(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.Constant(ir.VectorType(value.type, lanes), None), value, I32(0))
    return builder.shuffle_vector(first, first, splat(I32, 0, lanes))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    lane = types.float64 if vector.llvm.element == ir.DoubleType() else types.float32
    return _in_every_lane(builder, context.cast(builder, value, kind, lane), vector.lanes)


def _lanewise(combine: Callable[[Any, Any, Any], Any]) -> Any:
    """Return an intrinsic that combines two operands lane by lane."""

    def apply(typer: Any, left: Any, right: Any) -> Any:
        vector = left if isinstance(left, Vector) else right

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            operands = zip(arguments, signature.args, strict=True)
            return combine(builder, *(_as_vector(context, builder, *each, vector) for each in operands))

        return vector(left, right), generate

    return intrinsic(apply)


def _define(python_operator: Any, instruction: str) -> None:
    """Make a Python operator work on vectors, with the LLVM instruction of this name."""
    apply = _lanewise(lambda builder, left, right: getattr(builder, instruction)(left, right, flags=FUSABLE))

    @overload(python_operator)
    def _(left, right):  # type: ignore[no-untyped-def]  # numba needs both signatures to match
        if isinstance(left, Vector) or isinstance(right, Vector):
            return lambda left, right: apply(left, right)
        return None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


def _greater(builder: Any, left: Any, right: Any) -> Any:
    """Select the greater value in each lane, or `right` where either is NaN, like x86's max instruction."""
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


maximum = _lanewise(_greater)


@intrinsic
def filled(typer: Any, array: Any, value: Any) -> Any:
    """Return a vector for this array's type, with the value in every lane."""
    vector = Vector(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _as_vector(context, builder, arguments[1], value, vector)

    return vector(array, value), generate


@intrinsic
def padded(typer: Any, vector: Any, count: Any, value: Any) -> Any:
    """Return the vector with its first `count` lanes kept, and the value in all the others."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        numbers = ir.Constant(ir.VectorType(I32, vector.lanes), list(range(vector.lanes)))
        limit = _in_every_lane(builder, builder.trunc(arguments[1], I32), vector.lanes)
        padding = _as_vector(context, builder, arguments[2], value, vector)
        return builder.select(builder.icmp_signed("<", numbers, limit), arguments[0], padding)

    return vector(vector, types.intp, value), generate


def _across_lanes(combine: Callable[[Any, Any, Any], Any]) -> Any:
    """Return an intrinsic that reduces a vector to one float64, by combining its halves repeatedly."""

    def fold(typer: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            (value,), count = arguments, vector.lanes
            while count := count // 2:
                picks = (ir.Constant(ir.VectorType(I32, count), [*range(x, x + count)]) for x in (0, count))
                low, high = (builder.shuffle_vector(value, value, each) for each in picks)
                value = combine(builder, low, high)
            result = builder.extract_element(value, I32(0))
            return result if result.type == ir.DoubleType() else builder.fpext(result, ir.DoubleType())

        return types.float64(vector), generate

    return intrinsic(fold)


total = _across_lanes(lambda builder, left, right: builder.fadd(left, right))
greatest = _across_lanes(_greater)
