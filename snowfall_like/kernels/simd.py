"""Inner loops in a form that compiles to vector instructions: exp, and a matrix product."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import extending, njit, types
from numba.core import cgutils

# Callers leave out an intrinsic's first argument, which its type does not say.
intrinsic: Callable[[Any], Any] = extending.intrinsic
# A product keeps its sums for a few rows and a block of columns in registers: three to a row.
_BLOCK_BYTES = 3 * (64 if binding.get_host_cpu_features().get("avx512f") else 32)
_ROWS = 4


def splat(builder: Any, value: Any, count: int) -> Any:
    """LLVM code for a vector of `count` copies of `value`."""
    one = builder.insert_element(ir.VectorType(value.type, count)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), count)(None))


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


@njit(cache=True, nogil=True, fastmath={"contract", "nnan", "nsz", "reassoc"})
def shift_frames(scores: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, float, float]:
    """`columns` of finite scores less each frame's best, the sum of those, and the lowest left."""
    shifted = np.empty((len(scores), len(columns)))
    offset, lowest = 0.0, 0.0
    for t in range(len(scores)):
        best = worst = scores[t, columns[0]]
        for v in range(len(columns)):
            score = shifted[t, v] = scores[t, columns[v]]
            best, worst = max(best, score), min(worst, score)
        for v in range(len(columns)):
            shifted[t, v] -= best
        offset += best
        lowest = min(lowest, np.float64(worst) - best)
    return shifted, offset, lowest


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


def column_blocks(matrix: np.ndarray) -> np.ndarray:
    """A (V, V) matrix as the (blocks, V, columns) array that `multiply` takes."""
    size, width = len(matrix), _BLOCK_BYTES // matrix.itemsize
    count = -(-size // width)
    room = np.zeros(count * size * width + width, matrix.dtype)
    start = -room.ctypes.data % 64 // matrix.itemsize  # no vector lies across two cache lines
    blocks = room[start : start + count * size * width].reshape(count, size, width)
    for block in range(count):
        part = matrix[:, block * width : (block + 1) * width]
        blocks[block, :, : part.shape[1]] = part
    return blocks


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


@extending.intrinsic(prefer_literal=True)
def _multiply_rows(
    context: Any, vectors: Any, first: Any, blocks: Any, block: Any, out: Any, count: Any
) -> Any:
    """`count` rows by one block. LLVM's own vectoriser would keep the sums in memory."""
    size = blocks.dtype.bitwidth // 8

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right, result = (
            context.make_array(signature.args[k])(context, builder, arguments[k]) for k in (0, 2, 4)
        )
        columns = ir.VectorType(context.get_value_type(blocks.dtype), _BLOCK_BYTES // size)
        block_count, length, _ = cgutils.unpack_tuple(builder, right.shape)
        rows = [builder.add(arguments[1], length.type(k)) for k in range(count.literal_value)]
        sums = [cgutils.alloca_once_value(builder, columns(None)) for _ in rows]

        def at(array: Any, major: Any, stride: Any, minor: Any, width: int = 1) -> Any:
            index = builder.add(builder.mul(major, stride), minor)
            pointer = builder.gep(array.data, [builder.mul(index, index.type(width))])
            return pointer if width == 1 else builder.bitcast(pointer, columns.as_pointer())

        with cgutils.for_range(builder, length) as step:
            entries = at(right, arguments[3], length, step.index, columns.count)
            entries = builder.load(entries, align=size)
            for row, total in zip(rows, sums, strict=True):
                factor = splat(
                    builder, builder.load(at(left, row, length, step.index)), columns.count
                )
                product = builder.fmul(factor, entries, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for row, total in zip(rows, sums, strict=True):
            place = at(result, row, block_count, arguments[3], columns.count)
            builder.store(builder.load(total), place, align=size)
        return context.get_dummy_value()

    return types.void(vectors, types.int64, blocks, types.int64, out, count), generate
