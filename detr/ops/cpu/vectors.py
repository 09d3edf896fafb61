"""Sixteen float32 lanes as one numba value, which LLVM maps to the registers that the processor has.

Numba vectorises only long, simple loops; sums that stay in registers have to be spelled out.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from detr.ops.cpu.runtime import helper

intrinsic: Any = extending.intrinsic  # its own type hints count the context as an argument

LANES = 16
_LLVM = ir.VectorType(ir.FloatType(), LANES)
_WORDS = ir.VectorType(ir.IntType(32), LANES)
_FLOATS = types.Array(types.float32, 1, "C")


class Vector(types.Type):
    def __init__(self) -> None:
        super().__init__("detr.Vector")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, _LLVM)


_VECTOR = Vector()


@helper
def aligned_zeros(size: int) -> np.ndarray:
    """Zeros that begin on a cache line."""
    memory = np.zeros(size + LANES, np.float32)
    return memory[-np.int64(memory.ctypes.data) // 4 % LANES :]


def _pointer(context: Any, builder: Any, array: Any, start: Any) -> Any:
    data = context.make_array(_FLOATS)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [start]), _LLVM.as_pointer())


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


def _spread(builder: Any, number: Any) -> Any:
    return _shuffle(
        builder, builder.insert_element(_LLVM(ir.Undefined), number, ir.IntType(32)(0)), [0] * LANES
    )


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """`array[start : start + LANES]`, unchecked."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, *arguments), align=4)

    return _VECTOR(_FLOATS, types.intp), emit


@intrinsic
def store(_: Any, array: Any, start: Any, vector: Any) -> Any:
    """`array[start : start + LANES] = vector`, unchecked."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _pointer(context, builder, *arguments[:2]), align=4)

    return types.void(_FLOATS, types.intp, _VECTOR), emit


@intrinsic
def prefetch(_: Any, array: Any, start: Any) -> Any:
    """Ask for the cache line of `array[start]`, which need not exist."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        word = ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        address = builder.bitcast(_pointer(context, builder, *arguments), cgutils.voidptr_t)
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(3), word(1)])  # to read, into every cache, as data

    return types.void(_FLOATS, types.intp), emit


@intrinsic
def spread(_: Any, number: Any) -> Any:
    """A number in every lane."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return _spread(builder, arguments[0])

    return _VECTOR(types.float32), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        vector = arguments[0]
        while half := vector.type.count // 2:
            low, high = list(range(half)), list(range(half, 2 * half))
            vector = builder.fadd(_shuffle(builder, vector, low), _shuffle(builder, vector, high))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float32(_VECTOR), emit


@intrinsic
def larger(_: Any, a: Any, b: Any) -> Any:
    """In each lane; `b` where either is not a number."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments), *arguments)

    return _VECTOR(_VECTOR, _VECTOR), emit


@intrinsic
def power_of_two(_: Any, exponents: Any) -> Any:
    """For whole numbers from -126 to 127."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        biased = builder.add(builder.fptosi(arguments[0], _WORDS), _WORDS([127] * LANES))
        return builder.bitcast(builder.shl(biased, _WORDS([23] * LANES)), _LLVM)

    return _VECTOR(_VECTOR), emit


@intrinsic
def pairs_of(_: Any, first: Any, second: Any) -> Any:
    """Each lane holds the bits of two numbers, rounded to bf16."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        low, high = (builder.add(builder.bitcast(x, _WORDS), _WORDS([0x8000] * LANES)) for x in arguments)
        both = builder.lshr(low, _WORDS([16] * LANES)), builder.and_(high, _WORDS([-0x10000] * LANES))
        return builder.bitcast(builder.or_(*both), _LLVM)

    return _VECTOR(_VECTOR, _VECTOR), emit


@intrinsic
def multiply_add(_: Any, sums: Any, vector: Any, factor: Any) -> Any:
    """sums + vector · factor. An int32 factor is a pair, as the lanes then are; that needs AVX512-BF16."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        start, lanes, number = arguments
        spread = _spread(builder, builder.bitcast(number, ir.FloatType()))
        if factor == types.int32:  # as assembly, since LLVM's name for it has changed its types
            binding.initialize_native_asmparser()
            signature = ir.FunctionType(_LLVM, [_LLVM] * 3)
            return builder.asm(signature, "vdpbf16ps $3, $2, $0", "=v,0,v,v", [start, lanes, spread], False)
        return builder.fadd(start, builder.fmul(lanes, spread, flags=["contract"]), flags=["contract"])

    return _VECTOR(_VECTOR, _VECTOR, factor), emit


@helper
def nearest_whole(x: Any) -> Any:
    return x + 1.5 * 2**23 - 1.5 * 2**23  # at that size a float32 has no fraction


def _define(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=["contract"])

        return _VECTOR(_VECTOR, _VECTOR), emit

    @overload(operation, jit_options={"forceinline": True})
    def choose(a, b):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202 (numba compares the signatures)
        if a == b == _VECTOR:
            return lambda a, b: apply(a, b)
        if a == _VECTOR and isinstance(b, types.Number):
            return lambda a, b: apply(a, spread(b))
        return None


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
