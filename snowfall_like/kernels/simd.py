"""Two inner loops in a form that compiles to vector instructions: exp, and vector times matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

# Columns whose sums stay in registers. 48 holds the usual phone set in one block.
LANES = 48
# Callers leave out an intrinsic's first argument, which its type does not say.
_intrinsic: Callable[[Any], Any] = intrinsic


@njit(cache=True, nogil=True, fastmath={"contract", "nnan", "nsz", "reassoc"})
def shift_frames(scores: np.ndarray) -> tuple[np.ndarray, float, float]:
    """Finite (T, V) scores less each frame's best, the sum of those bests, and the lowest left."""
    shifted = np.empty(scores.shape, np.float64)
    offset, lowest = 0.0, 0.0
    for t in range(scores.shape[0]):
        best = worst = scores[t, 0]
        for v in range(scores.shape[1]):
            best = max(best, scores[t, v])
            worst = min(worst, scores[t, v])
        for v in range(scores.shape[1]):
            shifted[t, v] = np.float64(scores[t, v]) - best
        offset += best
        lowest = min(lowest, np.float64(worst) - best)
    return shifted, offset, lowest


@_intrinsic
def _power_of_two(context: Any, exponent: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        biased = builder.add(arguments[0], ir.IntType(64)(1023))
        return builder.bitcast(builder.shl(biased, ir.IntType(64)(52)), ir.DoubleType())

    return types.float64(types.int64), generate


@njit(cache=True, nogil=True, fastmath={"contract"})
def exp_nonpositive(values: np.ndarray) -> np.ndarray:
    """exp of contiguous doubles that are at most 0, to 1e-13 relative. Under -600 it gives 0."""
    result = np.empty_like(values)
    source, target = values.reshape(-1), result.reshape(-1)
    for i in range(source.size):
        x = source[i] if source[i] > -600.0 else -600.0
        k = np.floor(x * 1.4426950408889634 + 0.5)
        r = x - k * 0.6931471805599453
        p = 1.0
        for degree in range(11, 0, -1):
            p = 1.0 + p * (r * (1.0 / degree))
        target[i] = p * _power_of_two(np.int64(np.int32(k))) if x > -600.0 else 0.0
    return result


def column_blocks(matrix: np.ndarray, dtype: type) -> np.ndarray:
    """A (V, V) matrix as the (blocks, V, LANES) array that `multiply` takes."""
    rows, columns = matrix.shape
    padded: np.ndarray = np.zeros((rows, -(-columns // LANES) * LANES), dtype)
    padded[:, :columns] = matrix
    return np.ascontiguousarray(padded.reshape(rows, -1, LANES).transpose(1, 0, 2))


@_intrinsic
def multiply(context: Any, vector: Any, blocks: Any, out: Any) -> Any:
    """`out = vector @ matrix` on contiguous arrays of one type; `out` has blocks * LANES entries.

    LLVM's vectoriser would keep the sums in memory and finish every row with scalar code.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right, result = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        lanes = ir.VectorType(context.get_value_type(blocks.dtype), LANES)
        alignment = blocks.dtype.bitwidth // 8
        first_lane = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)
        block_count, row_count, _ = cgutils.unpack_tuple(builder, right.shape)
        total = cgutils.alloca_once(builder, lanes)

        def lanes_at(array: Any, index: Any) -> Any:
            start = builder.gep(array.data, [builder.mul(index, index.type(LANES))])
            return builder.bitcast(start, lanes.as_pointer())

        with cgutils.for_range(builder, block_count) as block:
            builder.store(lanes(None), total)
            with cgutils.for_range(builder, row_count) as row:
                factor = builder.load(builder.gep(left.data, [row.index]))
                spread = builder.insert_element(lanes(None), factor, ir.IntType(32)(0))
                spread = builder.shuffle_vector(spread, spread, first_lane)
                index = builder.add(builder.mul(block.index, row_count), row.index)
                entries = builder.load(lanes_at(right, index), align=alignment)
                product = builder.fmul(spread, entries, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
            builder.store(builder.load(total), lanes_at(result, block.index), align=alignment)
        return context.get_dummy_value()

    return types.void(vector, blocks, out), generate
