"""Pruned forward-backward over a large graph, such as the decoding graph of the risk term.

It prunes as k2's `intersect_dense_pruned` does, so that both engines see the same competitors:

1. A Viterbi pass forwards keeps the arcs within the search beam of each frame's best. The beam
   adapts to hold the number of active states between two bounds.
2. A Viterbi pass backwards keeps the arcs on paths within the output beam of the best path.
3. The few survivors get their posteriors, in probabilities relative to the Viterbi scores, which
   keeps them in range for any input.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from snowfall_like.kernels.simd import shift_frames
from snowfall_like.kernels.trellis import COLUMNS, FRAME, SOURCE, TARGET, Trellis, put, reserve

# Over the last frames the beam opens towards the upper bound, so that some word is finished.
_CLOSING_FRAMES = 4
_FIRST_ROOM = 1 << 23


class PrunedGraph(NamedTuple):
    """H composed with a graph of nodes, laid out for both passes.

    State `n` is the blank at node `n`: it has all the node's token arcs, and then its own loop. The
    later states each hold a token.
    """

    arc_splits: np.ndarray  # arcs are grouped by source
    source: np.ndarray
    target: np.ndarray
    token: np.ndarray
    onset: np.ndarray
    weight: np.ndarray
    final: np.ndarray
    node: np.ndarray  # of each state
    held: np.ndarray  # each state's token, or 0
    incoming: np.ndarray  # the arcs, grouped by target
    incoming_splits: np.ndarray
    modified: bool  # a token may follow itself with no blank between

    @classmethod
    def of(cls, graph: Any, modified: bool) -> "PrunedGraph":
        """From a `Graph` that CTC's topology made."""
        token, target = graph.labels.astype(np.uint16), graph.destinations.astype(np.uint32)
        held = np.zeros(graph.num_states, np.uint16)
        held[target] = token
        incoming = np.argsort(target, kind="stable").astype(np.uint32)
        splits = np.searchsorted(target[incoming], np.arange(graph.num_states + 1))
        arcs = graph.arc_starts.astype(np.uint32), graph.sources().astype(np.uint32), target, token
        weights = (scores.astype(np.float64) for scores in (graph.scores, graph.final_scores))
        states = target[token == 0], held, incoming, splits
        return cls._make((*arcs, token * graph.onsets, *weights, *states, modified))


def pruned_sweep(
    scores: np.ndarray,
    graph: PrunedGraph,
    search_beam: float,
    output_beam: float,
    min_active: int,
    max_active: int,
) -> tuple[float, Trellis]:
    """The total (-inf if no path survives) and the trellis for (T, V) `scores`."""
    shifted, offset, _ = shift_frames(scores, np.arange(scores.shape[1], dtype=np.uint32))
    searched = _search(shifted, graph, float(search_beam), min_active, max_active)
    best, arcs, relative, states = _survivors(shifted, graph, *searched, float(output_beam))
    if not np.isfinite(best):
        return -np.inf, Trellis(arcs, relative, states)
    total, posterior = _posteriors(arcs, relative, states)
    return offset + best + total, Trellis(arcs, posterior, states)


@njit(cache=True, nogil=True, fastmath={"nnan", "nsz"})
def _search(
    scores: np.ndarray, graph: PrunedGraph, search_beam: float, min_active: int, max_active: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The active states of all frames end to end, their scores, the frames' splits and cutoffs.

    A node's states share its token arcs, so each arc is followed once: from the best state, or from
    the second best if the best holds the arc's own token.
    """
    arc_splits, target, token, weight = graph.arc_splits, graph.target, graph.token, graph.weight
    node_of, held, frames, size = graph.node, graph.held, len(scores), len(graph.final)
    # Pages that are never filled cost nothing, and growing costs a copy.
    room = size + min(frames * min(size, max_active), _FIRST_ROOM)
    active, value = np.empty((room, 1), np.uint32), np.empty(room)
    splits, cutoffs = np.zeros(frames + 2, np.int64), np.empty(frames)
    active[0, 0], value[0], splits[1] = 0, 0.0, 1
    reached, touched = np.full(size, -np.inf), np.empty(size + 1, np.uint32)
    # The nodes with an active state get places from 1 on. A place has the two best scores of its
    # node's states, and in `barred[place, 0]` the token that the best one holds, which cannot be
    # begun again from there. Column 1 of `barred` is a bin for the other states' tokens.
    place, nodes = np.zeros(size, np.uint32), np.empty(size + 1, np.uint32)
    tops, barred = np.full((size + 1, 2), -np.inf), np.zeros((size + 1, 2), held.dtype)
    beam, one, modified = search_beam, np.uint32(1), graph.modified
    for t in range(frames):
        first, last = splits[t], splits[t + 1]
        closing = t + _CLOSING_FRAMES >= frames
        if last - first > max_active:
            beam = beam if closing else 0.8 * min(beam, search_beam)
        elif last - first < (max(min_active, max_active // 2) if closing else min_active):
            beam = min(1.25 * max(beam, search_beam), 1e30)
        else:
            beam = 0.8 * beam + 0.2 * search_beam

        # A branch here would be hard to predict. So each list gets an entry in any case, and its
        # count goes up only if the entry is wanted.
        best, row, count, found = -np.inf, scores[t], np.uint64(0), np.uint64(0)
        for slot in range(np.uint64(first), np.uint64(last)):
            state, here = active[slot, 0], value[slot]
            node, own = node_of[state], held[state]
            is_new = place[node] == 0
            found += np.uint64(is_new)
            at = found if is_new else np.uint64(place[node])
            place[node], nodes[at], top = at, node, tops[at, 0]
            barred[at, np.uint64(here <= top)] = own
            tops[at, 0], tops[at, 1] = max(top, here), max(tops[at, 1], min(top, here))
            # A repeat. A blank state's loop is among its node's ways into the blank, below.
            reached[state], touched[count] = here + row[own], state
            count += np.uint64(own != 0)
            best = max(best, reached[state])
        for k in range(np.uint64(1), found + np.uint64(1)):
            node = nodes[k]
            reached[node], touched[count], place[node] = tops[k, 0] + row[0], node, 0
            count += np.uint64(1)
            best = max(best, reached[node])

        for k in range(np.uint64(1), found + np.uint64(1)):
            node, own = nodes[k], np.uint16(0) if modified else barred[k, 0]
            for arc in range(arc_splits[node], np.uint32(arc_splits[node + one] - one)):
                score = tops[k, np.uint64(token[arc] == own)] + weight[arc] + row[token[arc]]
                if score > best - beam:
                    best, known = max(best, score), reached[target[arc]]
                    reached[target[arc]], touched[count] = max(known, score), target[arc]
                    count += np.uint64(known == -np.inf)
            tops[k, 0] = tops[k, 1] = -np.inf

        cutoff = cutoffs[t] = best - beam
        if last + np.int64(count) > len(value):
            active, value = reserve(active, value, last + np.int64(count))
        kept = np.uint64(last)
        for i in range(count):
            state = touched[i]
            active[kept, 0], value[kept] = state, reached[state]
            kept += np.uint64(reached[state] > cutoff)
            reached[state] = -np.inf
        splits[t + 2] = kept
    return active, value, splits, cutoffs


@njit(cache=True, nogil=True)
def _survivors(
    scores: np.ndarray,
    graph: PrunedGraph,
    active: np.ndarray,
    value: np.ndarray,
    splits: np.ndarray,
    cutoffs: np.ndarray,
    output_beam: float,
) -> tuple[float, np.ndarray, np.ndarray, int]:
    """The best score, the surviving arcs, their probabilities relative to the best way into their
    targets, and the number of states. State 0 is the end."""
    token, weight, final, incoming = graph.token, graph.weight, graph.final, graph.incoming
    source_of, onset, incoming_splits = graph.source, graph.onset, graph.incoming_splits
    frames, size = len(scores), len(final)
    best = -np.inf
    for slot in range(splits[frames], splits[frames + 1]):
        best = max(best, value[slot] + final[active[slot, 0]])
    arcs, relative = np.empty((size, COLUMNS), np.int32), np.empty(size)
    if best == -np.inf:
        return best, arcs[:0], relative[:0], 1
    # The slack keeps rounding from cutting the best path itself.
    least = best - output_beam - 1e-9 * abs(best)

    # Each trellis state's slot, and its best score to the end.
    slots, rest = np.empty((size + 1, 1), np.int64), np.empty(size + 1)
    used, states = 0, 1
    for slot in range(splits[frames], splits[frames + 1]):
        ending = final[active[slot, 0]]
        if value[slot] + ending >= least and ending > -np.inf:
            put(arcs, used, frames, states, 0, -1, 0, -1)
            relative[used] = np.exp(value[slot] + ending - best)
            slots[states, 0], rest[states] = slot, ending
            used, states = used + 1, states + 1

    # A graph state's latest slot and trellis state. Those left from later frames are out of range.
    slot_of, number = np.full(size, splits[-1]), np.zeros(size, np.int64)
    later = 1
    for t in range(frames - 1, -1, -1):
        row, earlier = scores[t], states
        for own in range(np.uint64(splits[t]), np.uint64(splits[t + 1])):
            slot_of[active[own, 0]] = own
        if states + size > len(rest):
            slots, rest = reserve(slots, rest, states + size)
        for to in range(later, earlier):
            came, state = value[slots[to, 0]], active[slots[to, 0], 0]
            low, high = incoming_splits[state], incoming_splits[state + 1]
            if used + high - low > len(relative):
                arcs, relative = reserve(arcs, relative, used + high - low)
            for index in range(np.uint64(low), np.uint64(high)):
                arc = incoming[index]
                source = source_of[arc]
                if slot_of[source] >= splits[t + 1]:
                    continue
                here = value[slot_of[source]]
                score = here + weight[arc] + row[token[arc]]
                if score + rest[to] >= least and score > cutoffs[t]:
                    if number[source] < earlier:
                        number[source], slots[states, 0] = states, slot_of[source]
                        rest[states], states = -np.inf, states + 1
                    start = number[source]
                    put(arcs, used, t, start, to, token[arc], onset[arc], arc)
                    relative[used], used = np.exp(score - came), used + 1
                    rest[start] = max(rest[start], score - here + rest[to])
        later = earlier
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
