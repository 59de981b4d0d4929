"""The denominator for any vocabulary: CTC's topology over a bigram with back-off.

The states are those of `denominator.py`. P is split into what the listed pairs have in excess and
a product, `P[u, v] = excess[u, v] + backoff[u] * unigram[v]`, so a frame costs one step for each
token and each listed pair. With `either = inside + after` and `e` the frame's emissions:

    enter[v]   = sum over u of either[u] * excess[u, v]
                 + unigram[v] * (sum over u of either[u] * backoff[u]) - P[v, v] * inside[v]
    inside'[v] = e[v] * (inside[v] + enter[v])
    either'[v] = e[blank] * either[v] + inside'[v]

The last term of `enter` is the standard topology's ban on entering `v` from inside `v`. It costs
no precision, as `inside[v]` is added beside it. Nor can rescaling lose a path that matters: every
token can follow every state, so a state that falls far behind never catches up.

Eight utterances run as the lanes of `lanes.py`. Past its end, an utterance reads certain blanks,
which change nothing. The forward values are kept in the result's own memory. As in `general.py`,
the same code on dual numbers gives the gradient of an expected cost.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from snowfall_like.kernels.lanes import (
    LEAST_SINGLE,
    WIDTH,
    constant,
    inverse,
    largest,
    load,
    store,
    transpose,
    value_of,
)
from snowfall_like.kernels.simd import aligned_zeros, exp_shifted

_ABREAST = 4


class Rows(NamedTuple):
    """A sparse matrix, whose rows go four abreast so that no sum waits for its last addition.

    They are sorted by length, which the processor can then foresee, and empty ones are left out.
    Rows `numbers[k]` have the entries from `starts[k]` up to the next start, padded with zeros.
    """

    numbers: np.ndarray  # (groups, 4)
    starts: np.ndarray
    others: np.ndarray  # (entries, 4), like the values
    values: np.ndarray


class SparseTransitions(NamedTuple):
    """P as probabilities, by the network's columns. The blank's stands for the start."""

    into: Rows  # the excess, by the later token
    out_of: Rows  # and by the earlier
    backoff: np.ndarray
    unigram: np.ndarray
    barred: np.ndarray  # minus P's diagonal, or 0 if a token may follow itself with no blank
    end: np.ndarray
    blank: int


class Group(NamedTuple):
    """Up to eight utterances. Frame `t` of the `n`-th is row `firsts[n] + t * step`."""

    firsts: np.ndarray
    step: int
    lengths: np.ndarray


@njit(cache=True, nogil=True)
def sparse_transitions(
    pairs: np.ndarray, probabilities: np.ndarray, columns: np.ndarray, modified: bool
) -> SparseTransitions:
    """From the pairs and the exponentiated weights of a `SparseBigram`."""
    count, size, blank = len(pairs), len(columns), columns[0]
    backoff, unigram, end, barred = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    for v in range(size):
        leave, enter, column = probabilities[count + v], probabilities[count + size + v], columns[v]
        backoff[column], unigram[column] = leave, enter
        end[column], barred[column] = leave * probabilities[count + size], -leave * enter
    earlier, later = np.empty(count, np.uint32), np.empty(count, np.uint32)
    excess, used, first = np.empty(count), 0, 0
    for k in range(count):
        while pairs[k] >= (first + 1) * size:
            first += 1
        u, v = columns[first], columns[pairs[k] - first * size]
        if v == blank:
            end[u] = probabilities[k]
            continue
        if u == v:
            barred[v] = -probabilities[k]
        earlier[used], later[used] = u, v
        excess[used], used = max(probabilities[k] - backoff[u] * unigram[v], 0.0), used + 1
    if modified:
        barred.fill(0.0)
    into, out_of = (
        _rows(later, earlier, excess[:used], size),
        _rows(earlier, later, excess[:used], size),
    )
    return SparseTransitions(into, out_of, backoff, unigram, barred, end, blank)


@njit(cache=True, nogil=True)
def _rows(rows: np.ndarray, others: np.ndarray, values: np.ndarray, size: int) -> Rows:
    lengths, tally = np.zeros(size, np.int64), np.zeros(size + 2, np.int64)
    for k in range(len(values)):
        lengths[rows[k]] += 1
    for v in range(size):
        tally[size - lengths[v] + 1] += 1
    for length in range(size + 1):
        tally[length + 1] += tally[length]
    groups = (tally[size] + _ABREAST - 1) // _ABREAST
    # Spare places in the last group write to the row after the vector's end.
    numbers, ranks = np.full((groups, _ABREAST), size, np.uint32), np.empty(size, np.int64)
    for v in range(size):
        if lengths[v]:
            ranks[v] = tally[size - lengths[v]]
            numbers[ranks[v] // _ABREAST, ranks[v] % _ABREAST] = v
            tally[size - lengths[v]] += 1
    starts = np.zeros(groups + 1, np.uint32)
    for group in range(groups):
        starts[group + 1] = starts[group] + lengths[numbers[group, 0]]
    shape = np.int64(starts[-1]), _ABREAST
    matrix = Rows(numbers, starts, np.zeros(shape, np.uint16), np.zeros(shape))
    for k in range(len(values) - 1, -1, -1):
        lengths[rows[k]] -= 1
        place = starts[ranks[rows[k]] // _ABREAST] + lengths[rows[k]], ranks[rows[k]] % _ABREAST
        matrix.others[place], matrix.values[place] = others[k], values[k]
    return matrix


def sparse_sweep(
    frames: np.ndarray,
    transitions: SparseTransitions,
    onsets: bool,
    costs: np.ndarray | None,
    out: np.ndarray,
    group: Group,
) -> np.ndarray:
    """The totals of `group` in the (rows, V) scores `frames`. It fills its rows of `out[-1]`.

    Without `costs`, `out` is (1, rows, V) and gets the posteriors, by token or by onset. With
    (rows, V) `costs` for those labels, it is (2, rows, V) and gets the expected cost's gradient.
    """
    # An odd number of cache lines keeps the eight rows of a square out of each other's cache sets.
    width = ((frames.shape[1] // WIDTH + 1) | 1) * WIDTH
    lanes = (WIDTH,) if costs is None else (2, WIDTH)
    states = aligned_zeros((4, width, *lanes))
    scales = aligned_zeros((int(group.lengths.max()) + 2, *lanes))
    rows = aligned_zeros((len(out), WIDTH, width), frames.dtype.type)
    costs = frames if costs is None else costs
    return _sweep(frames, costs, group, transitions, onsets, states, scales, rows, out)


@njit(cache=True, nogil=True, error_model="numpy")
def _sweep(
    frames: np.ndarray,
    costs: np.ndarray,
    group: Group,
    transitions: SparseTransitions,
    onsets: bool,
    states: np.ndarray,
    scales: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
) -> np.ndarray:
    """`scales[t]` is one over the mass before frame `t`, and its last row one over the total."""
    into, out_of, backoff, unigram, barred, end, blank = transitions
    inside, either, listed, emission = states[0], states[1], states[2], states[3]
    size, length, count = len(end), len(scales) - 2, len(group.lengths)
    zero, one, keeps_onsets = constant(inside, 0.0), constant(inside, 1.0), onsets and len(out) == 1
    factors, bests = scales.reshape(length + 2, -1), np.zeros((length, count), frames.dtype)
    store(either, blank, one)
    scale, backed = one, one * backoff[blank]
    store(scales, 0, scale)
    for t in range(length):
        for n in range(count):
            if t < group.lengths[n]:
                bests[t, n] = largest(frames[group.firsts[n] + t * group.step])
        _emissions(frames, costs, group, t, bests[t], blank, rows, emission.reshape(-1))
        resting, mass, backing = load(emission, blank) * scale, zero, zero
        store(emission, blank, zero)
        _multiply(into, either, listed)
        for v in range(size):
            held, read = load(inside, v), load(emission, v)
            entered = (load(listed, v) + backed * unigram[v] + held * barred[v]) * (read * scale)
            held = entered + held * ((value_of(read) if onsets else read) * scale)
            both = held + load(either, v) * resting
            store(inside, v, held)
            store(emission, v, entered if keeps_onsets else held)
            store(either, v, both)
            mass, backing = mass + both, backing + both * backoff[v]
        backed, scale = backing, inverse(mass)
        store(scales, t + 1, scale)
        _turn(emission.reshape(-1), rows, False)
        _keep(rows, group, t, out)

    closing, after = zero, either
    for v in range(size):
        closing += load(either, v) * end[v]
    scale = inverse(closing)
    store(scales, length + 1, scale)
    for v in range(size):
        store(inside, v, scale * end[v])
        store(after, v, scale * end[v])
        store(listed, v, zero)
    for t in range(length - 1, -1, -1):
        _turn(inside.reshape(-1), rows, False)
        _finish(rows, group, t, blank, out)
        _emissions(frames, costs, group, t, bests[t], blank, rows, emission.reshape(-1))
        scale = load(scales, t)
        resting, backed = load(emission, blank) * scale, zero
        store(emission, blank, zero)
        for v in range(size):
            ahead, read = load(inside, v) * scale, load(emission, v)
            going = ahead * read
            store(inside, v, ahead * (value_of(read) if onsets else read) + going * barred[v])
            store(emission, v, going)
            backed += going * unigram[v]
        _multiply(out_of, emission, listed)
        for v in range(size):
            idle = load(listed, v) + backed * backoff[v] + load(after, v) * resting
            store(after, v, idle)
            store(inside, v, load(inside, v) + idle)

    totals = np.empty(count)
    for n in range(count):
        totals[n] = -np.log(factors[length + 1, n])
        for t in range(length):
            totals[n] += bests[t, n] - np.log(factors[t, n])
    return totals


@njit(cache=True, nogil=True)
def _multiply(matrix: Rows, vector: np.ndarray, out: np.ndarray) -> None:
    numbers, starts, others, values = matrix
    for group in range(len(numbers)):
        a = b = c = d = constant(vector, 0.0)
        for k in range(starts[group], starts[group + 1]):
            row = np.uint64(k)
            a += load(vector, others[row, 0]) * values[row, 0]
            b += load(vector, others[row, 1]) * values[row, 1]
            c += load(vector, others[row, 2]) * values[row, 2]
            d += load(vector, others[row, 3]) * values[row, 3]
        store(out, numbers[group, 0], a)
        store(out, numbers[group, 1], b)
        store(out, numbers[group, 2], c)
        store(out, numbers[group, 3], d)


@njit(cache=True, nogil=True, fastmath={"contract"})
def _emissions(
    frames: np.ndarray,
    costs: np.ndarray,
    group: Group,
    t: int,
    bests: np.ndarray,
    blank: int,
    rows: np.ndarray,
    lanes: np.ndarray,
) -> None:
    """Frame `t` as `lanes`. Costs count from the blank's, which leaves their gradient as it is."""
    for n in range(WIDTH):
        if n >= len(bests) or t >= group.lengths[n]:
            for channel in range(len(rows)):
                rows[channel, n].fill(0.0)
            rows[0, n, blank] = 1.0
            continue
        row = group.firsts[n] + t * group.step
        exp_shifted(frames[row], bests[n], frames.dtype.type(1), rows[0, n])
        if len(rows) == 2:
            for v in range(frames.shape[1]):
                rows[1, n, v] = rows[0, n, v] * (costs[row, v] - costs[row, blank])
    _turn(lanes, rows, True)


@njit(cache=True, nogil=True)
def _turn(lanes: np.ndarray, rows: np.ndarray, to_lanes: bool) -> None:
    """Copy between flat (V, channels, WIDTH) `lanes` and (channels, WIDTH, V) `rows`."""
    (channels, _, width), flat = rows.shape, rows.reshape(-1)
    for channel in range(channels):
        for v in range(0, width, WIDTH):
            in_rows = channel * WIDTH * width + v, width
            in_lanes = (v * channels + channel) * WIDTH, channels * WIDTH
            if to_lanes:
                transpose(flat, in_rows, lanes, in_lanes)
            else:
                transpose(lanes, in_lanes, flat, in_rows)


@njit(cache=True, nogil=True)
def _keep(rows: np.ndarray, group: Group, t: int, out: np.ndarray) -> None:
    for channel in range(len(out)):
        for n in range(len(group.lengths)):
            if t < group.lengths[n]:
                kept = out[channel, group.firsts[n] + t * group.step]
                for v in range(len(kept)):
                    kept[v] = rows[channel, n, v]


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz"})
def _finish(rows: np.ndarray, group: Group, t: int, blank: int, out: np.ndarray) -> None:
    """Multiply what `_keep` kept by the backward values. The blank gets the frame's remainder."""
    for n in range(len(group.lengths)):
        if t >= group.lengths[n]:
            continue
        row, total = group.firsts[n] + t * group.step, 0.0
        kept, result = out[0, row], out[-1, row]
        if len(out) == 1:
            for v in range(len(kept)):
                share = np.float64(kept[v]) * rows[0, n, v]
                kept[v], total = share if share > LEAST_SINGLE else 0.0, total + share
            kept[blank] = max(1.0 - total, 0.0)
        else:
            for v in range(len(kept)):
                slope = np.float64(kept[v]) * rows[1, n, v] + np.float64(result[v]) * rows[0, n, v]
                result[v], total = slope if abs(slope) > LEAST_SINGLE else 0.0, total + slope
            result[blank] = -total
