"""Vectors of 16 floats for Numba, which LLVM lowers to AVX-512, AVX2 or NEON.

Numba's own vectoriser gives up on interleaved 8-bit pixels, and is six times slower there. Nothing
here checks bounds: an index counts elements from the start of a C-contiguous array.
"""

from __future__ import annotations

import operator
from typing import Any, Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

LANES = 16
# Never "nnan": the clamps that keep reads inside an image must also catch NaN.
_OPTIONS: Any = {"fastmath": {"contract"}, "error_model": "numpy", "nogil": True}
_NO_WRAPPER: Any = {"no_cpython_wrapper": True, "_nrt": False}  # which compiles far sooner
intrinsic: Any = extending.intrinsic
kernel: Any = njit(cache=True, **_OPTIONS)
inline: Any = njit(forceinline=True, **_OPTIONS, **_NO_WRAPPER)

_FLOATS, _INTS = (ir.VectorType(kind, LANES) for kind in (ir.FloatType(), ir.IntType(32)))


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__("float32x16")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, _FLOATS)


vector = _Vector()


def dense(array: np.ndarray, dtype: Any = np.float32) -> np.ndarray:
    """As kernels take it. Numba would compile them again for an array that is read-only."""
    return np.require(array, dtype, ["C", "W"])


def _all(value: float, kind: ir.VectorType = _FLOATS) -> ir.Constant:
    return ir.Constant(kind, [value] * LANES)


def _spread(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), None)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, _all(0, _INTS))


def _lanewise(emit: Callable[[Any, Any, Any], Any]) -> Any:
    """An operation on two vectors, of which either may be a number."""

    def operation(typing: Any, a: Any, b: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = [
                value
                if kind == vector
                else _spread(builder, context.cast(builder, value, kind, types.float32))
                for value, kind in zip(values, signature.args)
            ]
            return emit(builder, *operands)

        return vector(a, b), lower

    return intrinsic(operation)


def _overload(symbols: Sequence[Any], instruction: str) -> None:
    operation = _lanewise(lambda ir, a, b: getattr(ir, instruction)(a, b, flags=["contract"]))
    for symbol in symbols:
        overload(symbol)(lambda a, b: (lambda a, b: operation(a, b)) if vector in (a, b) else None)


_overload([operator.add, operator.iadd], "fadd")
_overload([operator.sub, operator.isub], "fsub")
_overload([operator.mul, operator.imul], "fmul")
_overload([operator.truediv], "fdiv")
# Where the first operand is NaN, these two give the second.
maximum = _lanewise(lambda ir, a, b: ir.select(ir.fcmp_ordered(">", a, b), a, b))
minimum = _lanewise(lambda ir, a, b: ir.select(ir.fcmp_ordered("<", a, b), a, b))
less = _lanewise(lambda ir, a, b: ir.select(ir.fcmp_ordered("<", a, b), _all(1), _all(0)))


@intrinsic
def zeros(typing: Any) -> Any:
    return vector(), lambda *_: _all(0)


@intrinsic
def lane_numbers(typing: Any) -> Any:
    return vector(), lambda *_: ir.Constant(_FLOATS, list(range(LANES)))


@intrinsic
def truncate(typing: Any, value: Any) -> Any:
    return vector(vector), lambda _, ir, __, x: ir.sitofp(ir.fptosi(x[0], _INTS), _FLOATS)


def shuffle(lanes: Sequence[int]) -> Any:
    """A function that picks these lanes of two vectors. The second's are numbered from 16."""
    picks = ir.Constant(_INTS, [*lanes, *[0] * (LANES - len(lanes))])
    return _lanewise(lambda ir, a, b: ir.shuffle_vector(a, b, picks))


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    assert kind.layout == "C" and kind.dtype in (types.uint8, types.float32)
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


def _stored(context: Any, array: Any) -> ir.VectorType:
    return ir.VectorType(context.get_data_type(array.dtype), LANES)


def _is_whole(builder: Any, count: Any) -> Any:
    return builder.icmp_signed(">=", count, count.type(LANES))


@intrinsic
def load(typing: Any, array: Any, index: Any, count: Any) -> Any:
    """From bytes or floats. No more than `count` elements are read, and further lanes are 0."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, source = _stored(context, array), _address(context, builder, array, *values[:2])
        part, result = (cgutils.alloca_once(builder, kind) for _ in range(2))
        with builder.if_else(_is_whole(builder, values[2]), likely=True) as (whole, partial):
            with whole:
                pointer = builder.bitcast(source, kind.as_pointer())
                builder.store(builder.load(pointer, align=1), result)
            with partial:
                builder.store(ir.Constant(kind, None), part)
                cgutils.raw_memcpy(builder, part, source, values[2], array.dtype.bitwidth // 8)
                builder.store(builder.load(part), result)
        raw = builder.load(result)
        return raw if kind == _FLOATS else builder.sitofp(builder.zext(raw, _INTS), _FLOATS)

    return vector(array, types.int64, types.int64), lower


@intrinsic
def store(typing: Any, array: Any, index: Any, count: Any, value: Any) -> Any:
    """To floats or, rounded and clipped, to bytes. No more than `count` elements are written."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind, target = _stored(context, array), _address(context, builder, array, *values[:2])
        result, part = values[3], cgutils.alloca_once(builder, kind)
        if kind != _FLOATS:
            result = builder.fadd(result, _all(0.5))
            for within, level in (">", _all(0)), ("<", _all(255)):
                result = builder.select(builder.fcmp_ordered(within, result, level), result, level)
            result = builder.trunc(builder.fptosi(result, _INTS), kind)
        with builder.if_else(_is_whole(builder, values[2]), likely=True) as (whole, partial):
            with whole:
                builder.store(result, builder.bitcast(target, kind.as_pointer()), align=1)
            with partial:
                builder.store(result, part)
                cgutils.raw_memcpy(builder, target, part, values[2], array.dtype.bitwidth // 8)

    return types.void(array, types.int64, types.int64, vector), lower


@intrinsic
def gather_squares(typing: Any, image: Any, row: Any, column: Any) -> Any:
    """For each lane, the four bytes from that row and column on, of an h x w x 2 image."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        shape = context.make_array(image)(context, builder, values[0]).shape
        width = _spread(builder, builder.trunc(builder.extract_value(shape, 1), _INTS.element))
        rows, columns = (builder.fptosi(each, _INTS) for each in values[1:])
        indices = builder.shl(builder.add(builder.mul(rows, width), columns), _all(1, _INTS))
        start = _address(context, builder, image, values[0], ir.IntType(64)(0))
        longs = ir.VectorType(ir.IntType(64), LANES)
        addresses = builder.add(
            _spread(builder, builder.ptrtoint(start, longs.element)), builder.sext(indices, longs)
        )
        pointers = builder.inttoptr(addresses, ir.VectorType(_INTS.element.as_pointer(), LANES))
        arguments = [
            pointers,
            _INTS.element(1),
            _all(1, ir.VectorType(ir.IntType(1), LANES)),
            _all(0, _INTS),
        ]
        kind = ir.FunctionType(_INTS, [each.type for each in arguments])
        words = builder.call(
            cgutils.get_or_insert_function(
                builder.module, kind, "llvm.masked.gather.v16i32.v16p0i32"
            ),
            arguments,
        )
        shifted = (builder.lshr(words, _all(8 * n, _INTS)) for n in range(4))
        floats = [builder.sitofp(builder.and_(x, _all(255, _INTS)), _FLOATS) for x in shifted]
        return context.make_tuple(builder, signature.return_type, floats)

    return types.UniTuple(vector, 4)(image, vector, vector), lower
