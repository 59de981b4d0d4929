"""Eight numbers, one for each utterance or state, which compiled code adds and multiplies as one.

In an array of shape (rows, WIDTH) a row is eight plain numbers. In one of shape (rows, 2, WIDTH) it
is eight dual numbers: a value and its derivative, multiplied by the product rule. The same kernel
thus gives a result or, exactly, its derivative along one direction. In a flat array, the "row"
`i` is the eight numbers from `i` on.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import models, overload, register_model

from snowfall_like.kernels.simd import intrinsic, splat

WIDTH = 8
LEAST_SINGLE = 1e-36  # clear of the denormal numbers, on which some processors are very slow
_VALUES, _DERIVATIVES = list(range(WIDTH)), list(range(WIDTH, 2 * WIDTH))


class _Lanes(types.Type):
    def __init__(self, channels: int) -> None:
        self.channels, self.vector = channels, ir.VectorType(ir.DoubleType(), channels * WIDTH)
        super().__init__(f"Lanes({channels})")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, kind.vector)


def _held(array: Any) -> _Lanes:
    return _Lanes(max(array.ndim - 1, 1))


def _row(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    row = context.cast(builder, arguments[1], signature.args[1], types.int64)
    vector = _held(signature.args[0]).vector
    stride = vector.count if signature.args[0].ndim > 1 else 1
    start = builder.gep(array.data, [builder.mul(row, row.type(stride))])
    return builder.bitcast(start, vector.as_pointer())


def _shuffled(builder: Any, vector: Any, indices: list[int]) -> Any:
    """Indices past the vector's end give zeros."""
    mask = ir.VectorType(ir.IntType(32), len(indices))(indices)
    return builder.shuffle_vector(vector, vector.type(None), mask)


def _as_derivatives(builder: Any, vector: Any) -> Any:
    return _shuffled(builder, vector, [2 * WIDTH] * WIDTH + _DERIVATIVES)


def _narrowed(builder: Any, vector: Any) -> Any:
    sides = (">", LEAST_SINGLE), ("<", -LEAST_SINGLE)
    above, below = (builder.fcmp_ordered(o, vector, vector.type([x] * WIDTH)) for o, x in sides)
    flushed = builder.select(builder.or_(above, below), vector, vector.type(None))
    return builder.fptrunc(flushed, ir.VectorType(ir.FloatType(), WIDTH))


@intrinsic
def load(context: Any, array: Any, row: Any) -> Any:
    """A row of a contiguous array of doubles. The index is not checked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_row(context, builder, signature, arguments), align=8)

    return _held(array)(array, row), generate


@intrinsic
def store(context: Any, array: Any, row: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _row(context, builder, signature, arguments), align=8)
        return context.get_dummy_value()

    return types.void(array, row, _held(array)), generate


@intrinsic
def constant(context: Any, array: Any, value: Any) -> Any:
    """`value` in every lane of the kind that `array` holds, with no derivative."""
    kind = _held(array)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        indices = [0] * WIDTH + [WIDTH] * WIDTH * (kind.channels - 1)
        return _shuffled(builder, splat(builder, arguments[1], WIDTH), indices)

    return kind(array, types.float64), generate


@intrinsic
def gather(context: Any, values: Any, indices: Any, first: Any) -> Any:
    """`values[indices[first : first + WIDTH]]`, for flat arrays and unsigned indices."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        table, places = (
            context.make_array(signature.args[k])(context, builder, arguments[k]).data
            for k in range(2)
        )
        lanes, whole = _Lanes(1).vector(None), arguments[2].type
        for k in range(WIDTH):
            place = builder.load(builder.gep(places, [builder.add(arguments[2], whole(k))]))
            value = builder.load(builder.gep(table, [builder.zext(place, whole)]))
            lanes = builder.insert_element(lanes, value, whole(k))
        return lanes

    return _Lanes(1)(values, indices, types.int64), generate


@intrinsic
def summed(context: Any, lanes: Any) -> Any:
    """The sum of the eight values."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (vector,) = arguments
        for half in (4, 2, 1):
            parts = (_shuffled(builder, vector, _VALUES[k : k + half]) for k in (0, half))
            vector = builder.fadd(*parts)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float64(lanes), generate


@intrinsic
def value_of(context: Any, lanes: Any) -> Any:
    """The same values, with no derivative."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _shuffled(
            builder, arguments[0], _VALUES + [2 * WIDTH] * WIDTH * (lanes.channels - 1)
        )

    return lanes(lanes), generate


@intrinsic
def transpose(context: Any, source: Any, read: Any, target: Any, write: Any) -> Any:
    """Copy a square of eight rows between flat arrays, turned over.

    `read` and `write` are each the place of the first row and the distance between rows. One array
    may be in single precision, and gets 0 for what would be denormal there.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kinds = [context.get_value_type(array.dtype) for array in (source, target)]

        def places(k: int) -> list[Any]:
            data = context.make_array(signature.args[k])(context, builder, arguments[k]).data
            first, step = (builder.extract_value(arguments[k + 1], i) for i in range(2))
            starts = (builder.add(first, builder.mul(step, step.type(i))) for i in _VALUES)
            pointer = ir.VectorType(kinds[k // 2], WIDTH).as_pointer()
            return [builder.bitcast(builder.gep(data, [start]), pointer) for start in starts]

        rows = [builder.load(place, align=4) for place in places(0)]
        if source.dtype.bitwidth > target.dtype.bitwidth:
            rows = [_narrowed(builder, row) for row in rows]
        # Each round swaps one bit of the row's number with the same bit of the column's.
        for bit in (1, 2, 4):
            low = [WIDTH + (k ^ bit) if k & bit else k for k in _VALUES]
            high = [WIDTH + k if k & bit else k ^ bit for k in _VALUES]
            masks = [ir.VectorType(ir.IntType(32), WIDTH)(mask) for mask in (low, high)]
            rows = [
                builder.shuffle_vector(rows[i & ~bit], rows[i | bit], masks[bool(i & bit)])
                for i in _VALUES
            ]
        for row, place in zip(rows, places(2), strict=True):
            is_wider = target.dtype.bitwidth > source.dtype.bitwidth
            builder.store(builder.fpext(row, _Lanes(1).vector) if is_wider else row, place, align=4)
        return context.get_dummy_value()

    pair = types.UniTuple(types.int64, 2)
    return types.void(source, pair, target, pair), generate


@intrinsic
def inverse(context: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (given,) = arguments
        values = _shuffled(builder, given, _VALUES * lanes.channels)
        result = builder.fdiv(given.type([1.0] * given.type.count), values)
        if lanes.channels == 1:
            return result
        slopes = builder.fmul(builder.fmul(_as_derivatives(builder, given), result), result)
        return builder.fsub(_shuffled(builder, result, _VALUES + [2 * WIDTH] * WIDTH), slopes)

    return lanes(lanes), generate


@intrinsic
def _add(context: Any, left: Any, right: Any) -> Any:
    return left(left, left), lambda _, builder, __, pair: builder.fadd(*pair, flags=["contract"])


@intrinsic
def _multiply(context: Any, left: Any, right: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b = arguments
        if right != left:
            return builder.fmul(a, splat(builder, b, a.type.count), flags=["contract"])
        if left.channels == 1:
            return builder.fmul(a, b, flags=["contract"])
        first = builder.fmul(_shuffled(builder, a, _VALUES * 2), b)
        second = builder.fmul(_as_derivatives(builder, a), _shuffled(builder, b, _VALUES * 2))
        return builder.fadd(first, second)

    return left(left, right if right == left else types.float64), generate


@overload(operator.add, strict=False)
@overload(operator.iadd, strict=False)
def _plus(left: Any, right: Any) -> Any:
    return (lambda left, right: _add(left, right)) if isinstance(left, _Lanes) else None


@overload(operator.mul, strict=False)
def _times(left: Any, right: Any) -> Any:
    return (lambda left, right: _multiply(left, right)) if isinstance(left, _Lanes) else None


@njit(cache=True, nogil=True, fastmath=True)
def largest(values: np.ndarray) -> float:
    best = values[0]
    for v in range(len(values)):
        best = _larger(best, values[v])
    return best


@intrinsic
def _larger(context: Any, left: Any, right: Any) -> Any:
    """Unlike `max`, this lets LLVM vectorise the loop around it."""

    def generate(context: Any, builder: Any, signature: Any, pair: Any) -> Any:
        is_larger = builder.fcmp_ordered(">", *pair, flags=["fast"])
        return builder.select(is_larger, *pair, flags=["fast"])

    return left(left, left), generate
