"""Products with a matrix that is mostly zeros, as the output of a trained ReLU is.

With H the (frames, units) output of the ReLU, five of the six products in a block's forward and
backward pass need only H's nonzero places: H @ W, H.T @ G, the gradient G @ W.T at those places,
and that gradient's own two products. Each nonzero then costs one row of the dense factor, which
is read as a few vectors while the sums stay in registers. Sums and results are float32; the dense
factors are float32 or bfloat16, as in `tdnn_kernels`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from snowfall_like.models.cpu.tdnn_kernels import Array, kernel, load

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
_LANES = 16
_GROUP = 2 * _LANES  # columns: the bfloat16 of one vector
# Columns whose sums fit in twelve vector registers.
_MOST_COLUMNS = 192 if "+avx512f" in _FEATURES else 96
# The rows of a dense factor that are read at random must stay in the second-level cache.
_CACHE_BYTES = 2**19
_TILE_ROWS = 256
# Callers leave out an intrinsic's first argument, which its type does not say.
_intrinsic: Callable[[Any], Any] = intrinsic


def pays(nonzeros: int, hidden: Array, weight: Array) -> bool:
    """Whether these products beat dense ones, for `hidden` and its (units, width) `weight`."""
    if weight.shape[1] % _GROUP or weight.nbytes > _CACHE_BYTES:
        return False
    if weight.dtype == np.float32:
        return nonzeros < 0.4 * hidden.size
    return nonzeros < 0.28 * hidden.size and "+amx-bf16" not in _FEATURES


class Activations(NamedTuple):
    """H, whose row t has `values[k]` at `columns[k]`, for k from `starts[t]` to `starts[t + 1]`."""

    starts: Array
    columns: Array
    values: Array

    @classmethod
    def of(cls, hidden: Array, nonzeros: int) -> "Activations":
        return cls(*_compress(hidden, nonzeros))

    def times(self, weight: Array) -> Array:
        return _times(*self, weight, len(self.starts) - 1, _span(weight))

    def backward(
        self, grad: Array, inputs: Array, expand: Array, project: Array
    ) -> tuple[Array, ...]:
        """From the gradient of `relu(inputs @ expand.T + bias) @ project`, those of the four."""
        span, units = _span(project), len(project)
        grad_hidden = self._replace(values=_sample(self.starts, self.columns, grad, project, span))
        starts, entries, grad_bias = _transpose(*self, grad_hidden.values, units)
        rows = entries.view(np.uint32)[:, 0]
        grad_project = _times(starts, rows, entries[:, 1], grad, units, span)
        grad_expand = _times(starts, rows, entries[:, 2], inputs, units, span)
        return grad_hidden.times(expand), grad_expand, grad_bias, grad_project


def _span(dense: Array) -> tuple[int, ...]:
    """An item for each group that is done at once: a tuple's length is known in compiling."""
    groups = dense.shape[1] // _GROUP
    return (0,) * max(n for n in range(1, _MOST_COLUMNS // _GROUP + 1) if groups % n == 0)


@kernel
def _compress(dense: Array, nonzeros: int) -> tuple[Array, Array, Array]:
    starts = np.zeros(len(dense) + 1, np.int64)
    # One spare place, since each column is written and then kept or not: a branch would be a guess.
    columns, values = np.empty(nonzeros + 1, np.uint32), np.empty(nonzeros, np.float32)
    flags, count = np.empty(dense.shape[1], np.uint8), np.uint64(0)
    for t in range(len(dense)):
        row, first = dense[t], count
        for c in range(len(row)):
            flags[c] = load(row, c) != 0
        for c in range(len(row)):
            columns[count] = c
            count += flags[c]
        for k in range(first, count):
            values[k] = load(row, columns[k])
        starts[t + 1] = count
    return starts, columns[:nonzeros], values


@kernel
def _transpose(
    starts: Array, columns: Array, values: Array, grads: Array, units: int
) -> tuple[Array, Array, Array]:
    """Each tile of rows transposed, one below the other, and the sum of each column's `grads`.

    An entry is (row, value, grad) side by side, so that moving it touches one line of the cache.
    """
    count = len(starts) - 1
    ends = np.zeros(-(-count // _TILE_ROWS) * units + 1, np.int64)
    entries, sums = np.empty((len(columns), 3), np.float32), np.zeros(units, np.float32)
    words = entries.view(np.uint32)
    for tile, low in enumerate(range(0, count, _TILE_ROWS)):
        high, places = min(low + _TILE_ROWS, count), ends[tile * units + 1 : (tile + 1) * units + 1]
        for k in range(np.uint64(starts[low]), np.uint64(starts[high])):
            places[columns[k]] += 1
            sums[columns[k]] += grads[k]
        place = starts[low]
        for unit in range(units):
            places[unit], place = place, place + places[unit]
        for t in range(low, high):
            for k in range(np.uint64(starts[t]), np.uint64(starts[t + 1])):
                target = np.uint64(places[columns[k]])
                places[columns[k]] += 1
                words[target, 0], entries[target, 1], entries[target, 2] = t, values[k], grads[k]
    return ends, entries, sums


@kernel
def _times(
    starts: Array, columns: Array, values: Array, dense: Array, count: int, span: tuple[int, ...]
) -> Array:
    """Row r of the product is added to row r % `count` of the result."""
    out = np.zeros((count, dense.shape[1]), np.float32)
    for r in range(len(starts) - 1):
        for first in range(0, dense.shape[1], _GROUP * len(span)):
            _add_rows(span, first, starts[r], starts[r + 1], columns, values, dense, out, r % count)
    return out


@kernel
def _sample(
    starts: Array, columns: Array, left: Array, right: Array, span: tuple[int, ...]
) -> Array:
    values = np.zeros(len(columns), np.float32)
    for r in range(len(starts) - 1):
        for first in range(0, left.shape[1], _GROUP * len(span)):
            _add_dots(span, first, starts[r], starts[r + 1], columns, values, right, left, r)
    return values


class _Vectors:
    """Writes the two inner loops, whose sums LLVM's vectoriser would keep in memory.

    Both take `(span, first, start, end, columns, values, dense, other, row)`. They go over the
    entries from `start` to `end`, and over `span` groups of columns from `first`.
    """

    FLOATS, WORDS = ir.VectorType(ir.FloatType(), _LANES), ir.VectorType(ir.IntType(32), _LANES)

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.builder, self.count = builder, 2 * len(signature.args[0])
        _, self._first, self._start, self._end, *_, self.row = arguments
        self._columns, self._values, self._dense, self.other = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[4:8], arguments[4:8], strict=True)
        )
        self.paired = signature.args[6].dtype != types.float32

    @contextmanager
    def each_entry(self) -> Iterator[tuple[Any, list[Any]]]:
        """The loop, with the address of an entry's value and its row of `dense`."""
        builder = self.builder
        with cgutils.for_range(builder, self._end, start=self._start) as loop:
            column, value = (
                cgutils.pointer_add(
                    builder,
                    array.data,
                    builder.mul(loop.index, builder.extract_value(array.strides, 0)),
                )
                for array in (self._columns, self._values)
            )
            yield value, self.read(self._dense, builder.zext(builder.load(column), loop.index.type))

    def addresses(self, array: Any, row: Any, kind: Any, count: int) -> list[Any]:
        builder = self.builder
        index = builder.add(builder.mul(row, builder.extract_value(array.shape, 1)), self._first)
        start = builder.bitcast(builder.gep(array.data, [index]), kind.as_pointer())
        return [builder.gep(start, [index.type(n)]) for n in range(count)]

    def read(self, array: Any, row: Any) -> list[Any]:
        """As float32. A shift gives a group of bfloat16's even columns, and a mask its odd ones."""
        builder, vectors = self.builder, []
        if not self.paired:
            places = self.addresses(array, row, self.FLOATS, self.count)
            return [builder.load(place, align=4) for place in places]
        for place in self.addresses(array, row, self.WORDS, self.count // 2):
            words = builder.load(place, align=2)
            vectors += [builder.shl(words, self.WORDS([16] * _LANES))]
            vectors += [builder.and_(words, self.WORDS([-(2**16)] * _LANES))]
        return [builder.bitcast(vector, self.FLOATS) for vector in vectors]

    def pick(self, first: Any, second: Any, lanes: Any) -> Any:
        """`lanes` count on from the first vector into the second."""
        mask = ir.VectorType(ir.IntType(32), len(lanes))(list(lanes))
        return self.builder.shuffle_vector(first, second, mask)

    def add(self, left: Any, right: Any) -> Any:
        return self.builder.fadd(left, right, flags=["contract"])

    def multiply(self, left: Any, right: Any) -> Any:
        return self.builder.fmul(left, right, flags=["contract"])

    def add_to(self, place: Any, term: Any) -> None:
        self.builder.store(self.add(self.builder.load(place, align=4), term), place, align=4)


@_intrinsic
def _add_rows(context, span, first, start, end, columns, values, dense, out, row):  # type: ignore[no-untyped-def]
    """out[row] += the sum over the entries k of values[k] * dense[columns[k]]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        code = _Vectors(context, builder, signature, arguments)
        zeros = code.FLOATS(None)
        totals = [cgutils.alloca_once_value(builder, zeros) for _ in range(code.count)]
        with code.each_entry() as (value, vectors):
            factor = builder.insert_element(zeros, builder.load(value), ir.IntType(32)(0))
            factor = code.pick(factor, zeros, [0] * _LANES)
            for total, vector in zip(totals, vectors, strict=True):
                code.add_to(total, code.multiply(factor, vector))
        sums = [builder.load(total) for total in totals]
        if code.paired:
            order = [column // 2 + column % 2 * _LANES for column in range(_GROUP)]
            groups = zip(sums[::2], sums[1::2], strict=True)
            sums = [
                code.pick(*group, half)
                for group in groups
                for half in (order[:_LANES], order[_LANES:])
            ]
        places = code.addresses(code.other, code.row, code.FLOATS, code.count)
        for place, vector in zip(places, sums, strict=True):
            code.add_to(place, vector)
        return context.get_dummy_value()

    return types.void(span, first, start, end, columns, values, dense, out, row), generate


@_intrinsic
def _add_dots(context, span, first, start, end, columns, values, right, left, row):  # type: ignore[no-untyped-def]
    """values[k] += left[row] @ right[columns[k]], for each entry k."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        code = _Vectors(context, builder, signature, arguments)
        left_row = code.read(code.other, code.row)
        with code.each_entry() as (value, vectors):
            terms = list(map(code.multiply, left_row, vectors))
            # Two chains of additions, each of which would wait for its last result.
            total = code.add(reduce(code.add, terms[::2]), reduce(code.add, terms[1::2]))
            while half := total.type.count // 2:
                total = code.add(*(code.pick(total, total, range(n, n + half)) for n in (0, half)))
            code.add_to(value, builder.extract_element(total, ir.IntType(32)(0)))
        return context.get_dummy_value()

    return types.void(span, first, start, end, columns, values, right, left, row), generate
