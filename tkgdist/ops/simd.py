"""A numba type for a SIMD vector of 16 float32 lanes, with the operators of a tensor.

numba vectorises neither `sin` and `exp` nor a loop that writes to several arrays. A formula made
of operators and `.sin()` runs unchanged on tensors and on vectors, so it is written once.

This module imports numba: kernels use it through the lazy proxy `tkgdist.ops.compile.simd`.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    intrinsic,
    models,
    overload,
    overload_method,
    register_jitable,
    register_model,
)

inline = register_jitable(forceinline=True, error_model="numpy")


WIDTH = 16
_INT = ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), WIDTH), ir.VectorType(_INT, WIDTH)
_LANE_INDICES = np.arange(WIDTH, dtype=np.float32)


class _VectorType(types.Type):
    pass


_vector_type = _VectorType("float32x16")
register_model(_VectorType)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _FLOATS)
)


def _emit_call(builder: Any, name: str, return_type: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, arguments)


def _emit_broadcast(builder: Any, value: Any) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, WIDTH), ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, value, _INT(0)), empty, _INTS(0))


def _define_intrinsic(
    generate: Callable[..., Any], arity: int, return_type: Any = _vector_type
) -> Any:
    """Return a numba intrinsic of `arity` vectors. Scalar arguments are broadcast."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = [
            value
            if value_type == _vector_type
            else _emit_broadcast(builder, context.cast(builder, value, value_type, types.float32))
            for value, value_type in zip(arguments, signature.args, strict=True)
        ]
        return generate(builder, *vectors)

    typers = [
        lambda _, a: (return_type(a), lower),
        lambda _, a, b: (return_type(a, b), lower),
        lambda _, a, b, c: (return_type(a, b, c), lower),
        lambda _, a, b, c, d: (return_type(a, b, c, d), lower),
    ]
    return intrinsic(typers[arity - 1])


def _define_operator(instruction: str, *operators: Any) -> None:
    apply = _define_intrinsic(lambda b, x, y: getattr(b, instruction)(x, y, flags=["contract"]), 2)
    for symbol in operators:
        overload(symbol)(
            lambda x, y: (lambda x, y: apply(x, y)) if _vector_type in (x, y) else None
        )


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul)
_define_operator("fdiv", operator.truediv)


def _emit_reduction(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    for distance in (8, 4, 2, 1):
        permutation = _INTS([lane ^ distance for lane in range(WIDTH)])
        vector = combine(vector, builder.shuffle_vector(vector, vector, permutation))
    return builder.extract_element(vector, _INT(0))


def _emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _emit_exp2(builder: Any, integers: Any) -> Any:
    exponents = builder.add(builder.fptosi(integers, _INTS), _INTS(127))
    return builder.bitcast(builder.shl(exponents, _INTS(23)), _FLOATS)


broadcast = _define_intrinsic(lambda _, x: x, 1)
maximum = _define_intrinsic(_emit_maximum, 2)
reduce_sum = _define_intrinsic(
    lambda b, x: _emit_reduction(b, x, lambda p, q: b.fadd(p, q, flags=["contract"])),
    1,
    types.float32,
)
reduce_max = _define_intrinsic(
    lambda b, x: _emit_reduction(b, x, lambda p, q: _emit_maximum(b, p, q)), 1, types.float32
)
# select_less(x, y, p, q) is p in the lanes where x < y, and q in the others.
select_less = _define_intrinsic(lambda b, x, y, p, q: b.select(b.fcmp_ordered("<", x, y), p, q), 4)
_round = _define_intrinsic(lambda b, x: _emit_call(b, "llvm.rint.v16f32", _FLOATS, x), 1)
_abs = _define_intrinsic(lambda b, x: _emit_call(b, "llvm.fabs.v16f32", _FLOATS, x), 1)
_exp2 = _define_intrinsic(_emit_exp2, 1)


def _emit_address(
    context: Any, builder: Any, argument_types: Any, arguments: Any
) -> tuple[Any, Any, Any]:
    """For (row, start, stop), return the pointer, whether all lanes are valid, and their mask."""
    data = context.make_array(argument_types[0])(context, builder, arguments[0]).data
    start, stop = (
        context.cast(builder, arguments[n], argument_types[n], types.intp) for n in (1, 2)
    )
    vector = ir.VectorType(data.type.pointee, WIDTH)
    pointer = builder.bitcast(builder.gep(data, [start]), vector.as_pointer())
    count = builder.trunc(builder.sub(stop, start), _INT)
    mask = builder.icmp_signed("<", _INTS(list(range(WIDTH))), _emit_broadcast(builder, count))
    return pointer, builder.icmp_signed(">=", count, _INT(WIDTH)), mask


_LLVM_TYPE_SUFFIXES = {types.float32: "v16f32", types.int16: "v16i16"}


@intrinsic
def load(_: Any, row: Any, start: Any, stop: Any, fill: Any) -> Any:
    """Return row[start : start + WIDTH] of a contiguous `row`, with `fill` from `stop` on."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, is_full, mask = _emit_address(context, builder, signature.args, arguments)
        fill_vector = _emit_broadcast(
            builder, context.cast(builder, arguments[3], fill, types.float32)
        )

        def widen(stored: Any) -> Any:
            if row.dtype == types.float32:
                return stored
            return builder.bitcast(builder.shl(builder.zext(stored, _INTS), _INTS(16)), _FLOATS)

        result = cgutils.alloca_once(builder, _FLOATS)
        with builder.if_else(is_full) as (full_access, masked_access):
            with full_access:
                builder.store(widen(builder.load(pointer, align=2)), result)
            with masked_access:
                name = f"llvm.masked.load.{_LLVM_TYPE_SUFFIXES[row.dtype]}"
                stored_type = pointer.type.pointee
                operands = pointer, _INT(2), mask, stored_type(None)
                loaded = _emit_call(builder, name, stored_type, *operands)
                builder.store(builder.select(mask, widen(loaded), fill_vector), result)
        return builder.load(result)

    return (_vector_type(row, start, stop, fill), lower) if row.layout == "C" else None


@intrinsic
def store(_: Any, row: Any, start: Any, stop: Any, value: Any) -> Any:
    """Set row[start : min(start + WIDTH, stop)] to the leading lanes of `value`."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, is_full, mask = _emit_address(context, builder, signature.args, arguments)
        stored = arguments[3]
        if row.dtype == types.int16:
            rounded = builder.add(builder.bitcast(stored, _INTS), _INTS(0x8000))
            stored = builder.trunc(builder.lshr(rounded, _INTS(16)), pointer.type.pointee)
        with builder.if_else(is_full) as (full_access, masked_access):
            with full_access:
                builder.store(stored, pointer, align=2)
            with masked_access:
                name = f"llvm.masked.store.{_LLVM_TYPE_SUFFIXES[row.dtype]}"
                _emit_call(builder, name, ir.VoidType(), stored, pointer, _INT(2), mask)

    return (types.void(row, start, stop, value), lower) if row.layout == "C" else None


@inline
def get_lane_indices() -> Any:
    return load(_LANE_INDICES, 0, WIDTH, 0)


@inline
def accumulate(row: Any, start: int, stop: int, value: Any) -> None:
    """Add the leading lanes of `value` to row[start : min(start + WIDTH, stop)]."""
    store(row, start, stop, load(row, start, stop, 0) + value)


@inline
def exp(x: Any) -> Any:
    """Return exp(x) for x ≤ 0, or 0 for x < -40: denormals would slow later products down."""
    exponent = _round(maximum(x, -40) * (1 / math.log(2)))
    # ln 2 is split in two parts, of which the first is exact in float32.
    r = x - exponent * 0.693359375 + exponent * 2.12194440e-4
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return select_less(x, -40, 0, series * _exp2(exponent))


@inline
def _reduce_angle(x: Any) -> tuple[Any, Any]:
    """Return r and (-1)^k, where x = kπ + r and |r| ≤ π/2."""
    k = _round(x * (1 / math.pi))
    r = x - k * 3.140625 - k * (math.pi - 3.140625)
    return r, 1 - 4 * _abs(k * 0.5 - _round(k * 0.5))


def _sin(x: Any) -> Any:
    r, sign = _reduce_angle(x)
    s = r * r
    high_order_terms = 1 / 120 - s * (1 / 5040 - s * (1 / 362880 - s * (1 / 39916800)))
    return sign * r * (1 - s * (1 / 6 - s * high_order_terms))


def _cos(x: Any) -> Any:
    r, sign = _reduce_angle(x)
    s = r * r
    high_order_terms = 1 / 720 - s * (1 / 40320 - s * (1 / 3628800 - s * (1 / 479001600)))
    return sign * (1 - s * (1 / 2 - s * (1 / 24 - s * high_order_terms)))


for _name, _series in [("sin", _sin), ("cos", _cos)]:
    overload_method(_VectorType, _name, strict=False, jit_options={"forceinline": True})(
        (lambda series: lambda x: series)(_series)
    )
