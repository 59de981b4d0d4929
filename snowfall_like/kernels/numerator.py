"""The fast path for one transcript under CTC's topology.

The graph is a chain of token nodes in topological order, which forks where a word has several
pronunciations. The CTC topology is applied on the fly: node `i` has a state `inside` its token and
a state in the blank `after` it. With `e` the frame's emissions and `w` an arc's weight,

    inside'[i] = e[token i] * (inside[i] + sum over arcs j->i of w * (after[j] + inside[j]))
    after'[i]  = e[blank] * (after[i] + inside[i])

where the standard topology leaves out `inside[j]` if both nodes have the same token.

The fast form uses probabilities, rescaled at every frame, and visits only the band of nodes near
the frame's best, so a long utterance costs time in step with its length. The two directions choose
their bands independently, and the result stands only if they agree: every frame's posteriors must
sum to 1. Otherwise the same code runs with a wider band, and at last on logarithms with no band,
which is exact for any scores.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from snowfall_like.kernels.logarithmic import log_add
from snowfall_like.kernels.pacing import paced_weights
from snowfall_like.kernels.simd import exp_nonpositive, shift_frames
from snowfall_like.kernels.trellis import COLUMNS, NEGLIGIBLE, Trellis, put, reserve

# (band in nats, widest spread of one frame's scores that it is tried on). Together they stay
# inside the 708 nats of a double.
_BANDS = ((120.0, 70.0), (500.0, 150.0))
# Scores within this many nats of each other do not show where in the transcript a frame lies.
_FLAT_SPREAD = 12.0
_SHORT_FRAMES = 100  # the band of a shorter utterance holds all its nodes anyway
_AGREEMENT = 1e-9
# Casts for compiled code, where their results serve as any other integer.
_signed: Any = np.int64
_unsigned: Any = np.uint64


class NumeratorSweep(NamedTuple):
    total: float  # -inf if the transcript does not fit the frames
    counts: np.ndarray  # posterior count of each arc, then of ending in each node
    trellis: Trellis  # its ORIGIN indexes `counts`; empty unless asked for


def numerator_sweep(
    scores: np.ndarray,
    sources: np.ndarray,
    destinations: np.ndarray,
    tokens: np.ndarray,
    weight: np.ndarray,
    modified: bool,
    occupancy: np.ndarray,
    keep_trellis: bool,
) -> NumeratorSweep:
    """Sum over all paths for (T, V) `scores`, and fill the zeroed (T, V) `occupancy`.

    Node 0 is the start, and the arcs are in order of destination. `weight` holds the log weight of
    each arc, then that of ending in each node.
    """
    columns, place, token, arc_splits = _nodes(destinations, tokens, len(weight), scores.shape[1])
    shifted, offset, lowest = shift_frames(scores, columns)
    source = sources.astype(np.uint32)
    flat = -lowest < _FLAT_SPREAD and len(scores) > _SHORT_FRAMES
    if flat and len(source) and weight[: len(source)].min() > -_BANDS[0][0]:
        weight, added = paced_weights(shifted, arc_splits, source, weight)
        offset -= added
    graph = place, token, arc_splits, source, weight
    total, counts, arcs, posterior, states = _sweep(
        shifted, offset, lowest, *graph, modified, occupancy, keep_trellis
    )
    return NumeratorSweep(total, counts, Trellis(arcs, posterior, states))


@njit(cache=True, nogil=True)
def _nodes(
    destinations: np.ndarray, tokens: np.ndarray, arcs_and_nodes: int, size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The columns that are read; each node's place among them, and its token; its arcs' splits."""
    nodes = arcs_and_nodes - len(tokens)
    token, place = np.zeros(nodes, np.uint32), np.zeros(nodes, np.uint32)
    arc_splits, places = np.zeros(nodes + 1, np.uint32), np.zeros(size, np.uint32)
    columns, used = np.zeros(size, np.uint32), 1
    for arc in range(len(tokens)):
        if places[tokens[arc]] == 0:
            places[tokens[arc]], columns[used], used = used, tokens[arc], used + 1
        node = destinations[arc]
        token[node], place[node], arc_splits[node + 1] = tokens[arc], places[tokens[arc]], arc + 1
    return columns[:used], place, token, arc_splits


@njit(cache=True, nogil=True, error_model="numpy")
def _sweep(
    shifted: np.ndarray,
    offset: float,
    lowest: float,
    place: np.ndarray,
    token: np.ndarray,
    arc_splits: np.ndarray,
    source: np.ndarray,
    weight: np.ndarray,
    modified: bool,
    occupancy: np.ndarray,
    keep: bool,
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray, int]:
    for attempt in range(len(_BANDS) + 1):
        log = attempt == len(_BANDS)
        if log:
            emission, factor, floor = shifted, weight, -np.inf
        elif -lowest > _BANDS[attempt][1]:
            continue
        else:
            emission, factor, floor = (
                exp_nonpositive(shifted),
                np.exp(weight),
                np.exp(-_BANDS[attempt][0]),
            )
        total, alpha, bands, scales = _forward(
            emission, place, arc_splits, source, factor, modified, log, floor
        )
        if total > -np.inf:
            agreed, counts, arcs, posterior = _backward(
                emission, place, token, arc_splits, source, factor, modified, log, floor,
                total, alpha, bands, scales, occupancy, keep,
            )  # fmt: skip
            if agreed:
                return total + offset, counts, arcs, posterior, len(alpha) + 1
            occupancy.fill(0.0)
    return -np.inf, np.zeros(len(weight)), np.empty((0, COLUMNS), np.int32), np.empty(0), 1


@njit(cache=True, nogil=True)
def _plus(a: float, b: float, log: bool) -> float:
    return log_add(a, b) if log else a + b


@njit(cache=True, nogil=True)
def _times(a: float, b: float, log: bool) -> float:
    return a + b if log else a * b


@njit(cache=True, nogil=True)
def _trim(
    inside: np.ndarray, after: np.ndarray, low: int, high: int, least: float, zero: float
) -> tuple[int, int]:
    """Narrow the band from both ends to the nodes above `least`."""
    while low < high - 1 and max(inside[low], after[low]) <= least:
        inside[low] = after[low] = zero
        low += 1
    while low < high - 1 and max(inside[high - 1], after[high - 1]) <= least:
        high -= 1
        inside[high] = after[high] = zero
    return low, high


@njit(cache=True, nogil=True, error_model="numpy")
def _forward(
    emission: np.ndarray,
    token: np.ndarray,
    arc_splits: np.ndarray,
    source: np.ndarray,
    weight: np.ndarray,
    modified: bool,
    log: bool,
    floor: float,
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """The total; the bands' (inside, after) pairs end to end; each frame's band; its log scale.

    `bands[t]` is (low, high, base): node `i` before frame `t` is at `alpha[base + 2 * i]`.
    """
    frames, nodes = len(emission), len(token)
    zero, one = (-np.inf, 0.0) if log else (0.0, 1.0)
    reach = np.arange(nodes)
    for i in range(nodes):
        for arc in range(arc_splits[i], arc_splits[i + 1]):
            reach[source[arc]] = i
    for i in range(1, nodes):
        reach[i] = max(reach[i], reach[i - 1])

    # Room for every node; the pages past what the bands fill are never touched.
    alpha = np.empty(2 * (frames + 1) * nodes)
    bands, scales = np.empty((frames + 1, 3), np.int64), np.zeros(frames + 1)
    inside, after = np.full(nodes, zero), np.full(nodes, zero)
    after[0] = peak = one
    low, high, used = 0, 1, 0
    for t in range(frames + 1):
        bands[t, 0], bands[t, 1], bands[t, 2] = low, high, used - 2 * low
        for i in range(low, high):
            alpha[np.uint64(used)], alpha[np.uint64(used + 1)] = (
                inside[np.uint64(i)],
                after[np.uint64(i)],
            )
            used += 2
        if t == frames:
            break
        rescale = -peak if log else 1.0 / peak
        scales[t + 1] = scales[t] + (peak if log else np.log(peak))
        blank = _times(emission[t, 0], rescale, log)
        high, peak = reach[high - 1] + 1, zero
        # Downwards, so that a node's sources still hold the last frame's values. Unsigned indices
        # spare numba its test for negative ones.
        for node in range(high - 1, low - 1, -1):
            i = _unsigned(node)
            mass = inside[i]
            after[i] = _times(_plus(after[i], mass, log), blank, log)
            for arc in range(arc_splits[i], arc_splits[i + np.uint64(1)]):
                j = source[arc]
                ready = (
                    _plus(after[j], inside[j], log)
                    if modified or token[j] != token[i]
                    else after[j]
                )
                mass = _plus(mass, _times(ready, weight[arc], log), log)
            inside[i] = _times(mass, _times(emission[t, token[i]], rescale, log), log)
            peak = max(peak, max(inside[i], after[i]))
        if not peak > zero:
            return -np.inf, alpha[:0], bands, scales
        low, high = _trim(inside, after, low, high, _times(peak, floor, log), zero)

    total = zero
    for i in range(low, high):
        total = _plus(
            total, _times(_plus(inside[i], after[i], log), weight[len(source) + i], log), log
        )
    return (total if log else np.log(total)) + scales[frames], alpha[:used], bands, scales


@njit(cache=True, nogil=True, error_model="numpy")
def _backward(
    emission: np.ndarray,
    place: np.ndarray,
    token: np.ndarray,
    arc_splits: np.ndarray,
    source: np.ndarray,
    weight: np.ndarray,
    modified: bool,
    log: bool,
    floor: float,
    total: float,
    alpha: np.ndarray,
    bands: np.ndarray,
    scales: np.ndarray,
    occupancy: np.ndarray,
    keep: bool,
) -> tuple[bool, np.ndarray, np.ndarray, np.ndarray]:
    """Whether both directions agreed, the counts, and the trellis, whose states index `alpha`."""
    frames, nodes, ends = len(emission), len(token), len(source)
    zero, one = (-np.inf, 0.0) if log else (0.0, 1.0)
    earliest = np.arange(nodes)
    for i in range(nodes - 1, -1, -1):
        for arc in range(arc_splits[i], arc_splits[i + 1]):
            earliest[i] = min(earliest[i], np.int64(source[arc]))
        earliest[i] = min(earliest[i], earliest[min(i + 1, nodes - 1)])

    counts = np.zeros(len(weight))
    most = 3 * nodes + 2 * ends  # arcs in one frame
    arcs, posterior, used = np.empty((most, COLUMNS), np.int32), np.empty(most), 0
    inside, after = weight[ends:].copy(), weight[ends:].copy()
    for state in range(2 * bands[frames, 0], 2 * bands[frames, 1]):
        at, i = bands[frames, 2] + state, state // 2
        mass = _times(alpha[at], inside[i], log)
        share = np.exp((mass if log else np.log(mass)) + scales[frames] - total)
        counts[ends + i] += share
        if keep and share > NEGLIGIBLE:
            put(arcs, used, frames, at, len(alpha), -1, 0, ends + i)
            posterior[used] = share
            used += 1

    low, high = _trim(inside, after, 0, nodes, zero, zero)
    peak, scale = one, 0.0
    # The forward values of this frame over all nodes, already divided by the total.
    came_inside, came_after = np.full(nodes, zero), np.full(nodes, zero)
    for t in range(frames - 1, -1, -1):
        rescale = -peak if log else 1.0 / peak
        scale += peak if log else np.log(peak)
        norm = scales[t] + scale - total if log else np.exp(scales[t] + scale - total)
        first, last, base = bands[t, 0], bands[t, 1], bands[t, 2]
        for i in range(first, last):
            came_inside[np.uint64(i)] = _times(alpha[np.uint64(base + 2 * i)], norm, log)
            came_after[np.uint64(i)] = _times(alpha[np.uint64(base + 2 * i + 1)], norm, log)
        if keep and used + most > len(posterior):
            arcs, posterior = reserve(arcs, posterior, used + most)

        blank = _times(emission[t, 0], rescale, log)
        blanks, tokens = 0.0, 0.0
        for node in range(low, high):
            i = _unsigned(node)
            to_token = _times(inside[i], _times(emission[t, place[i]], rescale, log), log)
            to_blank = _times(after[i], blank, log)
            inside[i], after[i] = _plus(to_token, to_blank, log), to_blank
            reading = _share(came_inside[i], to_token, log)
            closing, waiting = (
                _share(came_inside[i], to_blank, log),
                _share(came_after[i], to_blank, log),
            )
            blanks += closing + waiting
            recorded = keep and bands[t + 1, 0] <= node < bands[t + 1, 1]
            here, there = base + 2 * node, bands[t + 1, 2] + 2 * node
            if recorded:
                used = _record(arcs, posterior, used, reading, t, here, there, token[i], -1)
                used = _record(arcs, posterior, used, closing, t, here, there + 1, 0, -1)
                used = _record(arcs, posterior, used, waiting, t, here + 1, there + 1, 0, -1)
            for arc in range(arc_splits[i], arc_splits[i + np.uint64(1)]):
                j = source[arc]
                onward = _times(to_token, weight[arc], log)
                after[j] = _plus(after[j], onward, log)
                late, direct = _share(came_after[j], onward, log), 0.0
                if modified or token[j] != token[i]:
                    inside[j] = _plus(inside[j], onward, log)
                    direct = _share(came_inside[j], onward, log)
                counts[arc] += late + direct
                reading += late + direct
                if recorded:
                    here = base + 2 * np.int64(j)
                    used = _record(
                        arcs, posterior, used, direct, t, here, there, token[i], _signed(arc)
                    )
                    used = _record(
                        arcs, posterior, used, late, t, here + 1, there, token[i], _signed(arc)
                    )
            if reading > NEGLIGIBLE:
                occupancy[t, token[i]] += reading
                tokens += reading
        occupancy[t, 0] = blanks
        if not log and not abs(blanks + tokens - 1.0) < _AGREEMENT:
            return False, counts, arcs, posterior

        for i in range(first, last):
            came_inside[np.uint64(i)] = came_after[np.uint64(i)] = zero
        low, peak = earliest[low], zero
        for i in range(low, high):
            peak = max(peak, inside[np.uint64(i)], after[np.uint64(i)])
        low, high = _trim(inside, after, low, high, _times(peak, floor, log), zero)
    return True, counts, arcs[:used], posterior[:used]


@njit(cache=True, nogil=True)
def _share(came: float, going: float, log: bool) -> float:
    if not log:
        return came * going
    return np.exp(came + going) if came + going > -40.0 else 0.0


@njit(cache=True, nogil=True)
def _record(
    arcs: np.ndarray,
    posterior: np.ndarray,
    used: int,
    share: float,
    frame: int,
    source: int,
    target: int,
    token: int,
    origin: int,
) -> int:
    if share <= NEGLIGIBLE:
        return used
    put(arcs, used, frame, source, target, token, token if origin >= 0 else 0, origin)
    posterior[used] = share
    return used + 1
