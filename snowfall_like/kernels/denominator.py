"""The fast path for every token sequence under CTC's topology, weighted by a bigram P.

H∘P has two states for each token `v`: `inside` it, and in the blank `after` it; `after[0]` is the
start. With `e` the frame's emissions, a frame of several utterances is one matrix product:

    enter[v]   = sum over u of (inside[u] + after[u]) * P[u, v]
    inside'[v] = e[v] * (inside[v] + enter[v])
    after'[v]  = e[blank] * (inside[v] + after[v])

The standard topology forbids entering `v` from inside `v`, so P's diagonal is kept apart. The
rescaling, and the leak that shows whether it lost anything, are those of `general.py`.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from snowfall_like.kernels.lanes import largest
from snowfall_like.kernels.simd import exp_shifted, multiply, zero_blocks

# From this many tokens P outgrows the cache as doubles, and single precision halves the time.
_SINGLE_PRECISION_TOKENS = 128
# The leak, and the share of the total that it may make up.
_LEAKS = {np.float32: (1e-26, 1e-6), np.float64: (1e-140, 1e-12)}


class Transitions(NamedTuple):
    """P, laid out for the kernel."""

    onward: np.ndarray  # P without its diagonal
    backward: np.ndarray  # the same, transposed
    again: np.ndarray  # the diagonal
    direct: np.ndarray  # the diagonal, if a token may follow itself with no blank between
    end: np.ndarray
    leak: np.ndarray

    @classmethod
    def of(
        cls,
        sources: np.ndarray,
        tokens: np.ndarray,
        weights: np.ndarray,
        modified: bool,
        exact: bool,
    ) -> "Transitions":
        """From P's arcs. `weights` has their scores and then those of ending, none above 0."""
        size = len(weights) - len(tokens)
        dtype = np.float32 if not exact and size >= _SINGLE_PRECISION_TOKENS else np.float64
        probabilities: np.ndarray = np.empty(len(weights), dtype)
        exp_shifted(weights, 0.0, 1.0, probabilities)
        matrices = zero_blocks(size, dtype), zero_blocks(size, dtype), np.zeros(size, dtype)
        _fill(sources, tokens, probabilities, *matrices)
        direct = matrices[2] if modified else np.zeros(size, dtype)
        end = probabilities[len(tokens) :]
        return cls(*matrices, direct, end, np.array(_LEAKS[dtype], dtype))


@njit(cache=True, nogil=True, error_model="numpy")
def _fill(
    sources: np.ndarray,
    tokens: np.ndarray,
    probabilities: np.ndarray,
    onward: np.ndarray,
    backward: np.ndarray,
    again: np.ndarray,
) -> None:
    block, column = np.divmod(np.arange(len(again)), onward.shape[2])
    for arc in range(len(tokens)):
        u, v = sources[arc], tokens[arc]
        if u == v:
            again[u] = probabilities[arc]
        else:
            onward[block[v], u, column[v]] = backward[block[u], v, column[u]] = probabilities[arc]


def denominator_sweep(
    scores: np.ndarray,
    rows: np.ndarray,
    lengths: np.ndarray,
    transitions: Transitions,
    occupancy: np.ndarray,
) -> np.ndarray:
    """The totals for `rows` of (N, T, V) `scores`, longest first; NaN where a sum is not certain.

    The same rows of `occupancy` are filled.
    """
    if occupancy.dtype == transitions.end.dtype:
        return _sweep(scores, rows, lengths, *transitions, occupancy, rows)
    wider = np.zeros((len(rows), *scores.shape[1:]), transitions.end.dtype)
    totals = _sweep(scores, rows, lengths, *transitions, wider, np.arange(len(rows)))
    occupancy[rows] = wider
    return totals


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz"})
def _sweep(
    scores: np.ndarray,
    rows: np.ndarray,
    lengths: np.ndarray,
    onward: np.ndarray,
    backward: np.ndarray,
    again: np.ndarray,
    direct: np.ndarray,
    end: np.ndarray,
    leaks: np.ndarray,
    out: np.ndarray,
    out_rows: np.ndarray,
) -> np.ndarray:
    """`out` holds the forward values of `inside` until the posteriors take their place."""
    count, frames, size, real = len(rows), lengths[0], len(end), end.dtype.type
    leak, width = leaks[0], onward.shape[0] * onward.shape[2]
    inside, after = np.zeros((count, size), end.dtype), np.zeros((count, size), end.dtype)
    vectors, products = np.zeros((count, size), end.dtype), np.zeros((count, width), end.dtype)
    blanks, emission = np.zeros(count, end.dtype), np.empty(size, end.dtype)
    mass, best = np.ones((frames + 1, count), end.dtype), np.empty((frames, count), scores.dtype)
    totals, closing, leaked = np.zeros(count), np.zeros(count), np.zeros(count)
    after[:, 0] = vectors[:, 0] = 1.0
    active = count
    for t in range(frames):
        while lengths[active - 1] <= t:
            active -= 1
        multiply(vectors, active, onward, products)
        for n in range(active):
            best[t, n] = largest(scores[rows[n], t])
            exp_shifted(scores[rows[n], t], best[t, n], real(1) / mass[t, n], emission)
            blank, emission[0], total = emission[0], 0.0, real(0)
            held, idle, entering, either = inside[n], after[n], products[n], vectors[n]
            for v in range(size):
                came = entering[v] + again[v] * idle[v] + direct[v] * held[v] + held[v]
                held[v] = came * emission[v] + leak
            kept = out[out_rows[n], t]
            for v in range(size):
                idle[v], kept[v] = either[v] * blank + leak, held[v]
            for v in range(size):
                either[v] = held[v] + idle[v]
                total += either[v]
            mass[t + 1, n] = total
            totals[n] += best[t, n] + np.log(np.float64(mass[t, n]))
    for n in range(count):
        for v in range(size):
            closing[n] += np.float64(vectors[n, v]) * end[v]
        for v in range(size):
            inside[n, v] = after[n, v] = end[v] / closing[n]

    active = 0
    for t in range(frames - 1, -1, -1):
        while active < count and lengths[active] > t:
            active += 1
        for n in range(active):
            exp_shifted(scores[rows[n], t], best[t, n], real(1) / mass[t, n], emission)
            blanks[n], emission[0], tokens, total = emission[0], 0.0, real(0), real(0)
            held, idle, going, kept = inside[n], after[n], vectors[n], out[out_rows[n], t]
            kept[0] = 0.0
            for v in range(size):
                share = kept[v] * held[v]
                kept[v] = share if share > leak else real(0)
                tokens += share
            for v in range(size):
                total += held[v] + idle[v]
                going[v] = held[v] * emission[v] + leak
            kept[0] = max(1.0 - tokens, 0.0)
            leaked[n] += total
        multiply(vectors, active, backward, products)
        for n in range(active):
            held, idle, going, onwards, blank = (
                inside[n],
                after[n],
                vectors[n],
                products[n],
                blanks[n],
            )
            for v in range(size):
                held[v] = onwards[v] + idle[v] * blank + going[v] + direct[v] * going[v]
            for v in range(size):
                idle[v] = onwards[v] + idle[v] * blank + again[v] * going[v]
    for n in range(count):
        certain = leaked[n] * leak < leaks[1]
        totals[n] = totals[n] + np.log(closing[n]) if certain else np.nan
    return totals
