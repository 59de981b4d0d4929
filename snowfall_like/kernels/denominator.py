"""Forward-backward over every token sequence, weighted by the bigram P.

H∘P has two states for each token `v`: `inside` it, and in the blank `after` it; `after[0]` is the
start. With `e` the frame's emissions, a frame is one product with P:

    enter[v]   = sum over u of (inside[u] + after[u]) * P[u, v]
    inside'[v] = e[v] * (inside[v] + enter[v])
    after'[v]  = e[blank] * (inside[v] + after[v])

The standard topology forbids entering `v` from inside `v`, so P's diagonal is kept apart.

Probabilities are rescaled at every frame, and that is enough for any scores: each frame's best
token can be read from every state, so a state too small to represent can never catch up.

For the gradient of an expected cost, a second channel carries probability times cost through the
same recursion. That is the formula of `trellis.py`, without listing the V² arcs of each frame.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from snowfall_like.kernels.simd import LANES, column_blocks, exp_nonpositive, multiply, shift_frames

# From this many tokens P outgrows the cache as doubles, and single precision halves the time.
_SINGLE_PRECISION_TOKENS = 128
# Under this share of pairs, gathering the entries beats reading the zeros.
_SPARSE_SHARE = 0.15
_ENTER, _STAY, _BLANK = range(3)


class Matrix(NamedTuple):
    """Dense `blocks`, or else no blocks and the entries other than zero, column by column."""

    blocks: np.ndarray
    splits: np.ndarray
    rows: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, matrix: np.ndarray, dtype: type) -> "Matrix":
        size, present = len(matrix), matrix != 0
        sparse = np.count_nonzero(present) < _SPARSE_SHARE * matrix.size
        columns, rows = np.divmod(np.flatnonzero(present.T if sparse else ()), size)
        splits = np.searchsorted(columns, np.arange(size + 1)).astype(np.uint32)
        blocks = np.empty((0, size, LANES), dtype) if sparse else column_blocks(matrix, dtype)
        return cls(blocks, splits, rows.astype(np.uint32), matrix[rows, columns].astype(dtype))


class Transitions(NamedTuple):
    """P, laid out for the kernel."""

    onward: Matrix  # P without its diagonal and its end column
    backward: Matrix  # the same, transposed
    again: np.ndarray  # the diagonal
    end: np.ndarray
    direct: float  # 1 if a token may follow itself with no blank between, else 0
    tiny: float  # mass under this counts as 0 in the product, which keeps it off slow denormals

    @classmethod
    def of(cls, log_probs: np.ndarray, modified: bool, exact: bool) -> "Transitions":
        matrix = np.exp(log_probs, dtype=np.float64)
        end = matrix[:, 0].copy()
        matrix[:, 0] = 0.0
        again = matrix.diagonal().copy()
        np.fill_diagonal(matrix, 0.0)
        single = not exact and len(matrix) >= _SINGLE_PRECISION_TOKENS
        dtype, tiny = (np.float32, 1e-28) if single else (np.float64, 1e-280)
        onward, backward = Matrix.of(matrix, dtype), Matrix.of(matrix.T, dtype)
        return cls(onward, backward, again, end, float(modified), tiny)


def denominator_sweep(
    scores: np.ndarray, transitions: Transitions, occupancy: np.ndarray, onsets: np.ndarray | None
) -> float:
    """The total for (T, V) `scores`. Fills the posteriors by token, and by onset if given."""
    shifted, offset, _ = shift_frames(scores)
    none = occupancy[:0]
    wanted = none if onsets is None else onsets
    return offset + _sweep(exp_nonpositive(shifted), *transitions, none, False, occupancy, wanted)


def denominator_cost_gradient(
    scores: np.ndarray, transitions: Transitions, cost: np.ndarray, by_onset: bool, out: np.ndarray
) -> None:
    """Fill `out` with the gradient to `scores` of the expected `cost[frame, label]`."""
    emission = exp_nonpositive(shift_frames(scores)[0])
    _sweep(emission, *transitions, cost, by_onset, out, out[:0])


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})
def _sweep(
    emission: np.ndarray,
    onward: Matrix,
    backward: Matrix,
    again: np.ndarray,
    end: np.ndarray,
    direct: float,
    tiny: float,
    cost: np.ndarray,
    by_onset: bool,
    out: np.ndarray,
    onsets: np.ndarray,
) -> float:
    """`out` gets the occupancy, or the gradient when there is a cost."""
    frames, size = emission.shape
    channels = 2 if len(cost) else 1
    vector = np.empty(size, onward.values.dtype)
    product = np.empty(size + LANES, vector.dtype)
    inside, after = np.zeros((channels, size)), np.zeros((channels, size))
    after[0, 0] = 1.0
    # The forward mass on each frame's three kinds of arc, before the emission.
    came = np.empty((frames, channels, 3, size))
    total, norm = 0.0, 1.0
    for t in range(frames):
        for k in range(channels):
            for v in range(size):
                either = (inside[k, v] + after[k, v]) * norm
                came[t, k, _BLANK, v] = either
                vector[v] = either if abs(either) > tiny else 0.0
            _multiply(vector, onward, product)
            for v in range(size):
                came[t, k, _STAY, v] = inside[k, v] * norm
            for v in range(size):
                came[t, k, _ENTER, v] = (
                    product[v] + again[v] * (after[k, v] + direct * inside[k, v]) * norm
                )
        if channels == 2:
            _charge(came, t, cost, t, by_onset)
        mass = 0.0
        for k in range(channels - 1, -1, -1):
            blank = emission[t, 0]
            for v in range(size):
                inside[k, v] = (came[t, k, _ENTER, v] + came[t, k, _STAY, v]) * emission[t, v]
            for v in range(size):
                after[k, v] = came[t, k, _BLANK, v] * blank
        for v in range(size):
            mass += inside[0, v] + after[0, v]
        norm = 1.0 / mass
        total += np.log(mass)
    mass = 0.0
    for v in range(size):
        mass += (inside[0, v] + after[0, v]) * end[v] * norm
    if not mass > 0.0:
        return -np.inf
    total += np.log(mass)

    for k in range(channels):
        for v in range(size):
            inside[k, v] = after[k, v] = end[v] if k == 0 else 0.0
    going = np.empty((1, channels, 3, size))
    plain, weighted = np.empty(size), np.empty(size)
    for t in range(frames - 1, -1, -1):
        inside[:, 0] = 0.0  # blank has no `inside` state
        mass, blank = 0.0, emission[t, 0]
        for v in range(size):
            mass += inside[0, v] * emission[t, v] + after[0, v] * blank
        norm = 1.0 / mass
        for k in range(channels):
            for v in range(size):
                going[0, k, _ENTER, v] = going[0, k, _STAY, v] = (
                    inside[k, v] * emission[t, v] * norm
                )
            for v in range(size):
                going[0, k, _BLANK, v] = after[k, v] * blank * norm

        norm = 1.0 / _meet(came, t, 0, going, 0, plain)
        if channels == 1:
            for v in range(size):
                out[t, v] = plain[v] * norm
        else:
            expected = _meet(came, t, 1, going, 0, weighted) * norm
            for v in range(size):
                plain[v] = weighted[v] - expected * plain[v]
            expected = _meet(came, t, 0, going, 1, weighted) * norm
            for v in range(size):
                plain[v] += weighted[v]
            _meet(came, t, 0, going, 0, weighted)
            for v in range(size):
                out[t, v] = (plain[v] - expected * weighted[v]) * norm
            _charge(going, 0, cost, t, by_onset)
        if len(onsets):
            mass = 0.0
            for v in range(size):
                weighted[v] = came[t, 0, _ENTER, v] * going[0, 0, _ENTER, v] * norm
                mass += weighted[v]
            weighted[0] = 1.0 - mass
            for v in range(size):
                onsets[t, v] = weighted[v]

        for k in range(channels):
            for v in range(size):
                entering = going[0, k, _ENTER, v]
                vector[v] = entering if abs(entering) > tiny else 0.0
            _multiply(vector, backward, product)
            for v in range(size):
                after[k, v] = (
                    product[v] + going[0, k, _BLANK, v] + again[v] * going[0, k, _ENTER, v]
                )
            for v in range(size):
                repeat = going[0, k, _STAY, v] + direct * again[v] * going[0, k, _ENTER, v]
                inside[k, v] = product[v] + going[0, k, _BLANK, v] + repeat
    return total


@njit(cache=True, nogil=True, inline="always")
def _multiply(vector: np.ndarray, matrix: Matrix, out: np.ndarray) -> None:
    blocks, splits, rows, values = matrix
    if len(blocks):
        multiply(vector, blocks, out)
    else:
        for column in range(len(vector)):
            total = vector.dtype.type(0)
            for entry in range(splits[column], splits[column + 1]):
                total += vector[rows[entry]] * values[entry]
            out[column] = total


@njit(cache=True, nogil=True, inline="always")
def _charge(mass: np.ndarray, row: int, cost: np.ndarray, t: int, by_onset: bool) -> None:
    """Add frame `t`'s cost, times the mass that pays it, to the second channel."""
    idle = cost[t, 0]
    for v in range(cost.shape[1]):
        mass[row, 1, _ENTER, v] += mass[row, 0, _ENTER, v] * cost[t, v]
    for v in range(cost.shape[1]):
        mass[row, 1, _STAY, v] += mass[row, 0, _STAY, v] * (idle if by_onset else cost[t, v])
    for v in range(cost.shape[1]):
        mass[row, 1, _BLANK, v] += mass[row, 0, _BLANK, v] * idle


@njit(cache=True, nogil=True, inline="always")
def _meet(
    came: np.ndarray, t: int, left: int, going: np.ndarray, right: int, out: np.ndarray
) -> float:
    """Forward channel `left` times backward channel `right`, summed by token; returns the total."""
    blanks, tokens = 0.0, 0.0
    for v in range(len(out)):
        out[v] = (came[t, left, _ENTER, v] + came[t, left, _STAY, v]) * going[0, right, _ENTER, v]
        tokens += out[v]
        blanks += came[t, left, _BLANK, v] * going[0, right, _BLANK, v]
    out[0] = blanks
    return blanks + tokens
