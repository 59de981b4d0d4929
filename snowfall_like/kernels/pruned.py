"""Pruned forward-backward over a large graph, such as the decoding graph of the risk term.

It prunes as k2's `intersect_dense_pruned` does, so that both engines see the same competitors:

1. A Viterbi pass forwards keeps the arcs within the search beam of each frame's best. The beam
   adapts to hold the number of active states between two bounds.
2. A Viterbi pass backwards keeps the arcs on paths within the output beam of the best path.
3. The few survivors get their posteriors, in probabilities relative to the Viterbi scores, which
   keeps them in range for any input.
"""

import numpy as np
from numba import njit

from snowfall_like.kernels.simd import shift_frames
from snowfall_like.kernels.trellis import COLUMNS, FRAME, SOURCE, TARGET, Trellis, put, reserve

# Over the last frames the beam opens towards the upper bound, so that some word is finished.
_CLOSING_FRAMES = 4


def pruned_sweep(
    scores: np.ndarray,
    graph: tuple[np.ndarray, ...],
    search_beam: float,
    output_beam: float,
    min_active: int,
    max_active: int,
) -> tuple[float, Trellis]:
    """The total (-inf if no path survives) and the trellis for (T, V) `scores`.

    `graph` is (arc_splits, target, token, onset, weight, final), with arcs grouped by source.
    """
    shifted, offset, _ = shift_frames(scores)
    arc_splits, target, token, onset, weight, final = graph
    searched = _search(
        shifted, arc_splits, target, token, weight, search_beam, min_active, max_active
    )
    best, arcs, relative, states = _survivors(
        shifted, arc_splits, target, token, onset, weight, final, *searched, output_beam
    )
    if not np.isfinite(best):
        return -np.inf, Trellis(arcs, relative, states)
    total, posterior = _posteriors(arcs, relative, states)
    return offset + best + total, Trellis(arcs, posterior, states)


@njit(cache=True, nogil=True)
def _search(
    scores: np.ndarray,
    arc_splits: np.ndarray,
    target: np.ndarray,
    token: np.ndarray,
    weight: np.ndarray,
    search_beam: float,
    min_active: int,
    max_active: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The active states of all frames end to end, their scores, the frames' splits and cutoffs."""
    frames, size = len(scores), len(arc_splits) - 1
    active, value = np.zeros((size + 1, 1), np.uint32), np.zeros(size + 1)
    splits, cutoffs = np.zeros(frames + 2, np.int64), np.empty(frames)
    splits[1] = 1
    reached, touched = np.full(size, -np.inf), np.empty(size + 1, np.uint32)
    beam, leader = search_beam, 0
    for t in range(frames):
        first, last = splits[t], splits[t + 1]
        closing = t + _CLOSING_FRAMES >= frames
        if last - first > max_active:
            beam = beam if closing else 0.8 * min(beam, search_beam)
        elif last - first < (max(min_active, max_active // 2) if closing else min_active):
            beam = min(1.25 * max(beam, search_beam), 1e30)
        else:
            beam = 0.8 * beam + 0.2 * search_beam

        # The best state's arcs give a first cutoff, which spares most writes.
        best, row, count = -np.inf, scores[t], np.uint64(0)
        state = active[leader, 0]
        for arc in range(arc_splits[state], arc_splits[state + np.uint32(1)]):
            best = max(best, value[leader] + weight[arc] + row[token[arc]])
        for slot in range(np.uint64(first), np.uint64(last)):
            state, here = active[slot, 0], value[slot]
            for arc in range(arc_splits[state], arc_splits[state + np.uint32(1)]):
                score = here + weight[arc] + row[token[arc]]
                if score > best - beam:
                    best = max(best, score)
                    known = reached[target[arc]]
                    touched[count] = target[arc]
                    count += np.uint64(known == -np.inf)
                    reached[target[arc]] = max(known, score)

        cutoffs[t] = best - beam
        if last + np.int64(count) > len(value):
            active, value = reserve(active, value, last + np.int64(count))
        for i in range(count):
            state = touched[i]
            active[last, 0], value[last] = state, reached[state]
            if reached[state] == best:
                leader = last
            last += reached[state] > cutoffs[t]
            reached[state] = -np.inf
        splits[t + 2] = last
    return active, value, splits, cutoffs


@njit(cache=True, nogil=True)
def _survivors(
    scores: np.ndarray,
    arc_splits: np.ndarray,
    target: np.ndarray,
    token: np.ndarray,
    onset: np.ndarray,
    weight: np.ndarray,
    final: np.ndarray,
    active: np.ndarray,
    value: np.ndarray,
    splits: np.ndarray,
    cutoffs: np.ndarray,
    output_beam: float,
) -> tuple[float, np.ndarray, np.ndarray, int]:
    """The best score, the surviving arcs, their probabilities relative to the best way into their
    targets, and the number of states. State 0 is the end."""
    frames, size = len(scores), len(final)
    best = -np.inf
    for slot in range(splits[frames], splits[frames + 1]):
        best = max(best, value[slot] + final[active[slot, 0]])
    arcs, relative = np.empty((size, COLUMNS), np.int32), np.empty(size)
    if best == -np.inf:
        return best, arcs[:0], relative[:0], 1
    # The slack keeps rounding from cutting the best path itself.
    least = best - output_beam - 1e-9 * abs(best)

    # For the survivors of two frames in turn: best score to the end, from the start, and number.
    rest, came = np.full((2, size), -np.inf), np.empty((2, size))
    number = np.empty((2, size), np.int32)
    used, states, side = 0, 1, frames % 2
    for slot in range(splits[frames], splits[frames + 1]):
        state = active[slot, 0]
        if value[slot] + final[state] >= least and final[state] > -np.inf:
            rest[side, state], came[side, state], number[side, state] = (
                final[state],
                value[slot],
                states,
            )
            put(arcs, used, frames, states, 0, -1, 0, -1)
            relative[used] = np.exp(value[slot] + final[state] - best)
            used, states = used + 1, states + 1

    for t in range(frames - 1, -1, -1):
        side, row = t % 2, scores[t]
        later = rest[1 - side]
        # No arc gains score, so a state this far under the next frame's survivors has none.
        promise = -np.inf
        for slot in range(splits[t + 1], splits[t + 2]):
            promise = max(promise, later[active[slot, 0]])
        for slot in range(np.uint64(splits[t]), np.uint64(splits[t + 1])):
            state, here, onward = active[slot, 0], value[slot], -np.inf
            if here + promise < least:
                continue
            for arc in range(arc_splits[state], arc_splits[state + np.uint32(1)]):
                to = target[arc]
                if later[to] == -np.inf:
                    continue
                score = here + weight[arc] + row[token[arc]]
                if score + later[to] >= least and score > cutoffs[t]:
                    if used == len(relative):
                        arcs, relative = reserve(arcs, relative, used)
                    put(arcs, used, t, states, number[1 - side, to], token[arc], onset[arc], arc)
                    relative[used] = np.exp(score - came[1 - side, to])
                    used += 1
                    onward = max(onward, score - here + later[to])
            if onward > -np.inf:
                rest[side, state], came[side, state], number[side, state] = onward, here, states
                states += 1
        for slot in range(splits[t + 1], splits[t + 2]):
            later[active[slot, 0]] = -np.inf
    return best, arcs[:used], relative[:used], states


@njit(cache=True, nogil=True, error_model="numpy")
def _posteriors(arcs: np.ndarray, relative: np.ndarray, states: int) -> tuple[float, np.ndarray]:
    """The log of the summed path probabilities, and each arc's posterior."""
    alpha, posterior = np.zeros(states), np.empty(len(relative))
    alpha[arcs[-1, SOURCE]] = 1.0
    total, norm, mass = 0.0, 1.0, 0.0
    for i in range(len(relative) - 1, -1, -1):
        posterior[i] = alpha[arcs[i, SOURCE]] * norm * relative[i]
        alpha[arcs[i, TARGET]] += posterior[i]
        mass += posterior[i]
        if i == 0 or arcs[i - 1, FRAME] != arcs[i, FRAME]:
            total, norm, mass = total + np.log(mass), 1.0 / mass, 0.0

    # An arc takes the share of its target's posterior that it gave of its target's forward mass.
    visits = np.zeros(states)
    visits[0] = 1.0
    for i in range(len(relative)):
        if posterior[i] > 0.0:
            posterior[i] *= visits[arcs[i, TARGET]] / alpha[arcs[i, TARGET]]
            visits[arcs[i, SOURCE]] += posterior[i]
    return total, posterior
