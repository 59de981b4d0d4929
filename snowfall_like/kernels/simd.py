"""Inner loops in a form that compiles to vector instructions: exp, and a matrix product."""

import math
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import extending, njit, types
from numba.core import cgutils

# Callers leave out an intrinsic's first argument, which its type does not say.
intrinsic: Any = extending.intrinsic
# A product keeps its sums for a few rows and a block of columns in registers.
_REGISTER_BYTES = 64 if binding.get_host_cpu_features().get("avx512f") else 32
_ROWS, _REGISTERS = 4, 3


def splat(builder: Any, value: Any, count: int) -> Any:
    """LLVM code for a vector of `count` copies of `value`."""
    one = builder.insert_element(ir.VectorType(value.type, count)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), count)(None))


@intrinsic
def count_bits(context: Any, word: Any) -> Any:
    """How many of an integer's bits are set."""
    return word(word), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


@intrinsic
def prefetch(context: Any, array: Any, index: Any) -> Any:
    """Begin to load `array[index]` into the cache, and do not wait for it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        whole = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, whole, whole, whole])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, whole(0), whole(3), whole(1)])  # read, keep, as data
        return context.get_dummy_value()

    return types.void(array, types.uint64), generate


@intrinsic
def _exp(context: Any, value: Any) -> Any:
    """exp of a value of at most 0, to its own precision and with no call, so that loops vectorise.

    It is 0 for a result near the denormal numbers, on which some processors are very slow.
    """
    degree, bias, fraction, least = (
        (7, 127, 23, -70) if value.bitwidth == 32 else (11, 1023, 52, -600)
    )

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        real, whole = arguments[0].type, ir.IntType(value.bitwidth)

        def multiply_add(a: Any, b: Any, c: Any) -> Any:
            return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])

        usable = builder.fcmp_ordered(">", arguments[0], real(least))
        x = builder.select(usable, arguments[0], real(least))
        power = builder.fptosi(multiply_add(x, real(1 / math.log(2)), real(-0.5)), ir.IntType(32))
        rest = multiply_add(builder.sitofp(power, real), real(-math.log(2)), x)
        series = real(1 / math.factorial(degree))
        for order in reversed(range(degree)):
            series = multiply_add(series, rest, real(1 / math.factorial(order)))
        bits = builder.shl(builder.add(builder.sext(power, whole), whole(bias)), whole(fraction))
        return builder.select(usable, builder.fmul(series, builder.bitcast(bits, real)), real(0))

    return value(value), generate


@njit(cache=True, nogil=True)
def exp_shifted(values: np.ndarray, shift: float, factor: float, out: np.ndarray) -> None:
    """`out = exp(values - shift) * factor`, in `out`'s precision. No value is above `shift`."""
    real = out.dtype.type
    for i in range(len(values)):
        out[i] = _exp(real(values[i]) - real(shift)) * real(factor)


@njit(cache=True, nogil=True)
def exp_nonpositive(values: np.ndarray) -> np.ndarray:
    result = np.empty_like(values)
    exp_shifted(values.reshape(-1), 0.0, 1.0, result.reshape(-1))
    return result


def zero_blocks(size: int, dtype: type) -> np.ndarray:
    """A square matrix for `multiply`, whose entry (r, c) is at `[c // width, r, c % width]`."""
    itemsize = np.dtype(dtype).itemsize
    width = _REGISTERS * _REGISTER_BYTES // itemsize
    return aligned_zeros((-(-size // width), size, width), dtype)


def aligned_zeros(shape: tuple[int, ...], dtype: type = np.float64) -> np.ndarray:
    """They start at a cache line, so that no vector lies across two."""
    room: np.ndarray = np.zeros(math.prod(shape) + 16, dtype)
    start = -room.ctypes.data % 64 // room.itemsize
    return room[start : start + math.prod(shape)].reshape(shape)


@njit(cache=True, nogil=True)
def multiply(vectors: np.ndarray, count: int, blocks: np.ndarray, out: np.ndarray) -> None:
    """`out[:count] = vectors[:count] @ matrix`. `out` has all the blocks' columns."""
    for block in range(len(blocks)):
        for row in range(0, count - _ROWS + 1, _ROWS):
            _multiply_rows(vectors, row, blocks, block, out, _ROWS)
        if count % _ROWS == 1:
            _multiply_rows(vectors, count - 1, blocks, block, out, 1)
        elif count % _ROWS == 2:
            _multiply_rows(vectors, count - 2, blocks, block, out, 2)
        elif count % _ROWS == 3:
            _multiply_rows(vectors, count - 3, blocks, block, out, 3)


@intrinsic(prefer_literal=True)
def _multiply_rows(
    context: Any, vectors: Any, first: Any, blocks: Any, block: Any, out: Any, count: Any
) -> Any:
    """`count` rows by one block. LLVM's own vectoriser would keep the sums in memory."""
    size = blocks.dtype.bitwidth // 8

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right, result = (
            context.make_array(signature.args[k])(context, builder, arguments[k]) for k in (0, 2, 4)
        )
        vector = ir.VectorType(context.get_value_type(blocks.dtype), _REGISTER_BYTES // size)
        block_count, length, _ = cgutils.unpack_tuple(builder, right.shape)
        rows = [builder.add(arguments[1], length.type(k)) for k in range(count.literal_value)]
        sums = [
            [cgutils.alloca_once_value(builder, vector(None)) for _ in range(_REGISTERS)]
            for _ in rows
        ]

        def flat(major: Any, stride: Any, minor: Any) -> Any:
            return builder.add(builder.mul(major, stride), minor)

        def registers(array: Any, index: Any) -> list[Any]:
            start, whole = builder.bitcast(array.data, vector.as_pointer()), index.type
            places = (flat(index, whole(_REGISTERS), whole(k)) for k in range(_REGISTERS))
            return [builder.gep(start, [place]) for place in places]

        with cgutils.for_range(builder, length) as step:
            places = registers(right, flat(arguments[3], length, step.index))
            entries = [builder.load(place, align=size) for place in places]
            for row, totals in zip(rows, sums, strict=True):
                factor = builder.load(builder.gep(left.data, [flat(row, length, step.index)]))
                factor = splat(builder, factor, vector.count)
                for entry, total in zip(entries, totals, strict=True):
                    term = builder.fmul(factor, entry, flags=["contract"])
                    builder.store(
                        builder.fadd(builder.load(total), term, flags=["contract"]), total
                    )
        for row, totals in zip(rows, sums, strict=True):
            places = registers(result, flat(row, block_count, arguments[3]))
            for place, total in zip(places, totals, strict=True):
                builder.store(builder.load(total), place, align=size)
        return context.get_dummy_value()

    return types.void(vectors, types.int64, blocks, types.int64, out, count), generate
