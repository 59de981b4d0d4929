"""Forward-backward over any graph without epsilons, in logarithms, with a beam or without.

It visits only the states that are reached, and is exact for any scores, but pays an exponential for
every arc. It serves searches with a beam, n-best lists, and what the quicker sweeps give up on.
"""

import numpy as np
from numba import njit

from snowfall_like.kernels.trellis import COLUMNS, NEGLIGIBLE, put, reserve


@njit(cache=True, nogil=True)
def log_add(a: float, b: float) -> float:
    low, high = min(a, b), max(a, b)
    return high + np.log1p(np.exp(low - high)) if low > high - 40.0 else high


@njit(cache=True, nogil=True)
def logarithmic_sweep(
    scores: np.ndarray,
    arc_starts: np.ndarray,
    destinations: np.ndarray,
    labels: np.ndarray,
    onsets: np.ndarray,
    weights: np.ndarray,
    beam: float,
    min_active: int,
    max_active: int,
) -> tuple[float, np.ndarray, np.ndarray, int]:
    """The total for (T, V) `scores`, and the fields of a `Trellis`.

    `weights` has each arc's score and then each state's final score. After every frame but the
    last, the states within `beam` of the best are kept, as far as the bounds on their number allow.
    """
    frames, states, ends = len(scores), len(arc_starts) - 1, len(labels)
    # The active states of all frames end to end, and their forward values.
    active, alpha = np.zeros((states + 1, 1), np.int32), np.zeros(states + 1)
    splits = np.zeros(frames + 2, np.int64)
    splits[1] = 1
    reached, touched = np.full(states, -np.inf), np.empty(states, np.int32)
    for t in range(frames):
        count = 0
        for slot in range(splits[t], splits[t + 1]):
            for arc in range(arc_starts[active[slot, 0]], arc_starts[active[slot, 0] + 1]):
                score, state = (
                    alpha[slot] + weights[arc] + scores[t, labels[arc]],
                    destinations[arc],
                )
                if score > -np.inf:
                    if reached[state] == -np.inf:
                        touched[count], count = state, count + 1
                    reached[state] = log_add(reached[state], score)
        cutoff, used = -np.inf, splits[t + 1]
        if beam < np.inf and count > min_active and t < frames - 1:
            cutoff = _cutoff(reached[touched[:count]], beam, min_active, max_active)
        if used + count > len(alpha):
            active, alpha = reserve(active, alpha, used + count)
        for state in touched[:count]:
            if reached[state] >= cutoff:
                active[used, 0], alpha[used], used = state, reached[state], used + 1
            reached[state] = -np.inf
        splits[t + 2] = used

    total, slots = -np.inf, splits[-1]
    for slot in range(splits[frames], slots):
        total = log_add(total, alpha[slot] + weights[ends + active[slot, 0]])
    arcs, posterior, used = np.empty((states, COLUMNS), np.int32), np.empty(states), 0
    if total == -np.inf:
        return total, arcs[:0], posterior[:0], 1
    # Backwards in probabilities: an arc takes the share of its destination's posterior that it gave
    # of its destination's forward value.
    visits, slot_of = np.zeros(slots), np.zeros(states, np.int64)
    for slot in range(splits[frames], slots):
        visits[slot] = np.exp(alpha[slot] + weights[ends + active[slot, 0]] - total)
        if visits[slot] > NEGLIGIBLE:
            put(arcs, used, frames, slot, slots, -1, 0, ends + active[slot, 0])
            posterior[used], used = visits[slot], used + 1
    for t in range(frames - 1, -1, -1):
        for slot in range(splits[t + 1], splits[t + 2]):
            slot_of[active[slot, 0]] = slot
        for slot in range(splits[t], splits[t + 1]):
            low, high = arc_starts[active[slot, 0]], arc_starts[active[slot, 0] + 1]
            if used + high - low > len(posterior):
                arcs, posterior = reserve(arcs, posterior, used + high - low)
            for arc in range(low, high):
                to, label = slot_of[destinations[arc]], labels[arc]
                if splits[t + 1] <= to < splits[t + 2] and visits[to] > NEGLIGIBLE:
                    score = alpha[slot] + weights[arc] + scores[t, label]
                    share = visits[to] * np.exp(score - alpha[to])
                    visits[slot] += share
                    if share > NEGLIGIBLE:
                        put(arcs, used, t, slot, to, label, label * onsets[arc], arc)
                        posterior[used], used = share, used + 1
    return total, arcs[:used], posterior[:used], slots + 1


@njit(cache=True, nogil=True)
def _cutoff(values: np.ndarray, beam: float, min_active: int, max_active: int) -> float:
    cutoff = values.max() - beam
    within = np.sum(values >= cutoff)
    wanted = min(max(within, min_active), max_active)
    return cutoff if wanted == within else -np.partition(-values, wanted - 1)[wanted - 1]
