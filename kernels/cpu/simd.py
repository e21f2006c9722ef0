"""This module gives numba explicit vectors, each one cache line of an array.

LLVM splits them to fit the CPU. numba has no 16-bit floats, so a uint16 array stands for bfloat16 and an
int16 array for float16. Their vectors are float32 from load to store.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from breakeven.core.arrays import CACHE_LINE

I32 = ir.IntType(32)
BFLOAT16_BITS, FLOAT16_BITS = types.uint16, types.int16


class Vector(types.Type):  # type: ignore[misc]
    """This is the numba type of one cache line of `stored` elements, held as float32 or float64 lanes."""

    def __init__(self, stored: Any) -> None:
        self.lanes = CACHE_LINE * 8 // stored.bitwidth
        self.llvm = ir.VectorType(ir.DoubleType() if stored == types.float64 else ir.FloatType(), self.lanes)
        super().__init__(f"Vector({stored})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    """This model tells numba to represent a Vector as an LLVM vector."""

    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def splat(element: Any, value: float, lanes: int) -> Any:
    """Return a constant vector with the value in every lane."""
    return ir.Constant(ir.VectorType(element, lanes), [value] * lanes)


def _widen(builder: Any, bits: Any, stored: Any) -> Any:
    """Convert a line as it is stored into float32 or float64 lanes."""
    vector = Vector(stored)
    if stored == BFLOAT16_BITS:
        words = builder.zext(bits, ir.VectorType(I32, vector.lanes))
        return builder.bitcast(builder.shl(words, splat(I32, 16, vector.lanes)), vector.llvm)
    if stored == FLOAT16_BITS:
        return builder.fpext(builder.bitcast(bits, ir.VectorType(ir.HalfType(), vector.lanes)), vector.llvm)
    return bits


def _narrow(builder: Any, value: Any, stored: Any) -> Any:
    """Round a vector to the type in which it is stored."""
    lanes = value.type.count
    halves = ir.VectorType(ir.IntType(16), lanes)
    if stored == BFLOAT16_BITS:
        # Round to nearest, ties to even.
        words, sixteen = builder.bitcast(value, ir.VectorType(I32, lanes)), splat(I32, 16, lanes)
        odd = builder.and_(builder.lshr(words, sixteen), splat(I32, 1, lanes))
        rounded = builder.add(builder.add(words, odd), splat(I32, 0x7FFF, lanes))
        return builder.trunc(builder.lshr(rounded, sixteen), halves)
    if stored == FLOAT16_BITS:
        return builder.bitcast(builder.fptrunc(value, ir.VectorType(ir.HalfType(), lanes)), halves)
    return value


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> tuple[Any, Any]:
    """Return the address of the line that starts at `index`, and its type in memory."""
    line = ir.VectorType(context.get_data_type(array_type.dtype), Vector(array_type.dtype).lanes)
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), line.as_pointer()), line


def _load_first(
    context: Any, builder: Any, array_type: Any, array: Any, index: Any, count: Any | None
) -> Any:
    """Load the first `count` lanes of a line, or all of them if `count` is None."""
    address, line = _address(context, builder, array_type, array, index)
    if count is not None:
        padded = cgutils.alloca_once_value(builder, ir.Constant(line, None))
        cgutils.raw_memcpy(builder, padded, address, count, array_type.dtype.bitwidth // 8)
        address = padded
    return _widen(builder, builder.load(address, align=1), array_type.dtype)


@intrinsic
def load(typer: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _load_first(context, builder, array, *arguments, None)  # type: ignore[call-arg]

    return Vector(array.dtype)(array, types.intp), generate


@intrinsic
def load_part(typer: Any, array: Any, index: Any, count: Any) -> Any:
    """Load the first `count` lanes. The others are zero, and their memory is not touched."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _load_first(context, builder, array, *arguments)

    return Vector(array.dtype)(array, types.intp, types.intp), generate


def _storing(write: Callable[[Any, Any, Any], object]) -> Any:
    """Return an intrinsic that rounds a vector to its array's type, and stores it with `write`."""

    def store(typer: Any, array: Any, index: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            address, _ = _address(context, builder, array, *arguments[:2])
            write(builder, _narrow(builder, arguments[2], array.dtype), address)

        return types.void(array, types.intp, vector), generate

    return intrinsic(store)


def _write_past_cache(builder: Any, bits: Any, address: Any) -> None:
    hint = builder.module.add_metadata([I32(1)])
    builder.store(bits, address, align=CACHE_LINE).set_metadata("nontemporal", hint)


store = _storing(lambda builder, bits, address: builder.store(bits, address, align=1))
# This store does not read the line first. Its address must start a cache line, and `fence` must follow.
stream = _storing(_write_past_cache)


@intrinsic
def store_part(typer: Any, array: Any, index: Any, count: Any, vector: Any) -> Any:
    """Store the first `count` lanes, and leave the memory of the others untouched."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, _ = _address(context, builder, array, *arguments[:2])
        line = cgutils.alloca_once_value(builder, _narrow(builder, arguments[3], array.dtype))
        cgutils.raw_memcpy(builder, address, line, arguments[2], array.dtype.bitwidth // 8)

    return types.void(array, types.intp, types.intp, vector), generate


def _scratch_address(context: Any, builder: Any, array_type: Any, array: Any, index: Any, vector: Any) -> Any:
    return builder.bitcast(_address(context, builder, array_type, array, index)[0], vector.llvm.as_pointer())


@intrinsic
def spill(typer: Any, scratch: Any, index: Any, vector: Any) -> Any:
    """Store a vector without rounding, in a scratch array of the lanes' own type."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _scratch_address(context, builder, scratch, arguments[0], arguments[1], vector)
        builder.store(arguments[2], address, align=1)

    return types.void(scratch, types.intp, vector), generate


@intrinsic
def reload(typer: Any, array: Any, scratch: Any, index: Any) -> Any:
    """Load what `spill` stored, as a vector for `array`."""
    vector = Vector(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _scratch_address(context, builder, scratch, arguments[1], arguments[2], vector)
        return builder.load(address, align=1)

    return vector(array, scratch, types.intp), generate


@intrinsic
def prefetch(typer: Any, array: Any, index: Any) -> Any:
    """Ask the CPU to fetch the line at `index`. As a mere hint, it is harmless past the array's end."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, *arguments)[0], cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, I32, I32, I32])
        for_reading, every_level, data = I32(0), I32(3), I32(1)
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, for_reading, every_level, data])

    return types.void(array, types.intp), generate


@intrinsic
def fence(typer: Any) -> Any:
    """Make the stores that bypassed the cache visible to other threads."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


@intrinsic
def claim(typer: Any, counter: Any) -> Any:
    """Add 1 to the array's only element atomically, and return its earlier value."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = context.make_array(counter)(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", address, context.get_constant(counter.dtype, 1), "monotonic")

    return counter.dtype(counter), generate


@intrinsic
def forget_memory(typer: Any) -> Any:
    """Make the compiler load again whatever it loaded before. This emits no instruction."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)

    return types.void(), generate


@intrinsic
def lanes_of(typer: Any, array: Any) -> Any:
    """Return how many elements of this array one vector holds."""
    lanes = Vector(array.dtype).lanes
    return types.intp(array), lambda context, builder, signature, _: context.get_constant(types.intp, lanes)
