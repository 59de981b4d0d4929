"""Viterbi beam search over a graph without epsilons, on plain arrays.

A hypothesis is a graph state with the best score that reaches it. A frame takes three steps:

1. Find the cutoff: the best score less the beam, moved so that the number of survivors lies
   between `min_active` and `max_active`.
2. Follow the arcs of the survivors, the best one first. That gives at once a good guess at the
   next frame's cutoff, so most arcs are dropped after one addition, with no write to memory.
3. Merge the arrivals at each state through a hash table sized by the number of survivors. An array
   over all states would miss the cache on nearly every write.

The history is a tree of (parent, arc, frame) rows. A survivor adds a row only if its last arc began
a token or changed the label, so blanks and repeats cost nothing however long they last. When the
rows run out, those that no hypothesis descends from are collected.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

PARENT, ARC, FRAME = 0, 1, 2
# As in Kaldi, a narrowed beam is this much wider than its frame needed, so that it can grow back.
BEAM_DELTA = 0.5
_SMALLEST_TABLE = 1 << 10
_SMALLEST_HISTORY = 1 << 10


class Beam(NamedTuple):
    """The hypotheses after some frames, not yet pruned."""

    states: np.ndarray
    scores: np.ndarray
    arcs: np.ndarray  # the last arc taken; -1 at the start
    rows: np.ndarray  # the history before that arc; -1 for none
    history: np.ndarray  # (capacity, 3), parents before their children
    used: int  # rows of the history
    frames: int
    stalled: bool  # some frame allowed no arc, and was passed over


def start() -> Beam:
    state, none = np.zeros(1, np.int32), np.full(1, -1, np.int32)
    history = np.empty((_SMALLEST_HISTORY, 3), np.int32)
    return Beam(state, np.zeros(1), none, none.copy(), history, 0, 0, False)


@njit(cache=True, nogil=True)
def advance(
    graph: tuple[np.ndarray, ...],
    log_probs: np.ndarray,
    beam: tuple,
    settings: tuple[float, float, float, int, int],
) -> tuple:
    """The fields of `beam` after the frames of `log_probs` (T, V). Its arrays may be reused.

    `graph` is (arc_starts, destinations, labels, onsets, words, scores), and `settings` is
    (lm_scale, word_penalty, search_beam, min_active, max_active).
    """
    arc_starts, _, labels, onsets, _, _ = graph
    states, scores, arcs, rows, history, used, frames, stalled = beam
    lm_scale, word_penalty, search_beam, min_active, max_active = settings
    for frame in log_probs:
        survivors, width = _prune(scores, search_beam, min_active, max_active)
        if used + len(survivors) > len(history):
            history, used = _collect(history, used, rows, len(survivors))
        most = 0
        for i in survivors:
            most += arc_starts[states[i] + 1] - arc_starts[states[i]]
            arc, row = arcs[i], rows[i]
            if arc < 0:
                continue
            # Without an onset, the label is that of the row above or blank.
            if onsets[arc] or (labels[arc] == 0 and row >= 0 and labels[history[row, ARC]] != 0):
                history[used, PARENT], history[used, ARC] = row, arc
                history[used, FRAME] = frames - 1
                rows[i] = used
                used += 1
            arcs[i] = -1
        found = _expand(
            graph, frame, states, scores, rows, survivors, most, width, lm_scale, word_penalty
        )
        if len(found[0]):
            states, scores, arcs, rows = found
        else:
            states, scores = states[survivors], scores[survivors]
            arcs, rows = arcs[survivors], rows[survivors]
            stalled = True
        frames += 1
    return states, scores, arcs, rows, history, used, frames, stalled


@njit(cache=True, nogil=True)
def ancestors(history: np.ndarray, row: int) -> np.ndarray:
    """The rows from the root down to `row`."""
    count, above = 0, row
    while above >= 0:
        count, above = count + 1, history[above, PARENT]
    chain = np.empty(count, np.int64)
    for i in range(count - 1, -1, -1):
        chain[i], row = row, history[row, PARENT]
    return chain


@njit(cache=True, nogil=True, inline="always")
def _prune(
    scores: np.ndarray, width: float, min_active: int, max_active: int
) -> tuple[np.ndarray, float]:
    """The survivors' indices, the best first, and the beam to apply to their arcs."""
    count, best = len(scores), 0
    for i in range(count):
        if scores[i] > scores[best]:
            best = i
    cutoff, inside = scores[best] - width, 0
    for i in range(count):
        inside += scores[i] >= cutoff
    if inside > max_active:
        cutoff = largest(scores, max_active)
        width = min(width, scores[best] - cutoff + BEAM_DELTA)
    elif inside < min_active:
        cutoff, width = largest(scores, min(min_active, count)), np.inf
    survivors = np.empty(count + 1, np.int32)
    survivors[0], kept = best, 1
    for i in range(count):
        survivors[kept] = i
        kept += (scores[i] >= cutoff) & (i != best)
    return survivors[:kept], width


@njit(cache=True, nogil=True)
def largest(scores: np.ndarray, rank: int) -> float:
    """The score in place `rank`, from 1. Quickselect, as `np.partition` is slow to compile."""
    values = scores.copy()
    low, high, place = 0, len(values) - 1, rank - 1
    while low < high:
        pivot, left, right = values[place], low, high
        while left <= right:
            while values[left] > pivot:
                left += 1
            while values[right] < pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        if right < place:
            low = left
        if place < left:
            high = right
    return values[place]


@njit(cache=True, nogil=True)
def _expand(
    graph: tuple[np.ndarray, ...],
    frame: np.ndarray,
    states: np.ndarray,
    scores: np.ndarray,
    rows: np.ndarray,
    survivors: np.ndarray,
    most: int,
    width: float,
    lm_scale: float,
    word_penalty: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """(states, scores, arcs, rows) one frame on. The survivors have `most` arcs in all."""
    arc_starts, destinations, labels, _, words, arc_scores = graph
    taken, taken_rows = np.empty(most, np.int32), np.empty(most, np.int32)
    taken_scores = np.empty(most)
    # The cutoff starts finite so that a score of -inf fails it, as NaN does.
    count, cutoff, bonus = 0, -1e300, max(0.0, -word_penalty)
    for i in survivors:
        base, row, state = scores[i], rows[i], np.uint32(states[i])
        # Unsigned indices spare numba's test for negative ones.
        for arc in range(np.uint32(arc_starts[state]), np.uint32(arc_starts[state + 1])):
            score = base + frame[np.uint16(labels[arc])] + lm_scale * arc_scores[arc]
            if score + bonus >= cutoff:
                if words[arc]:
                    score -= word_penalty
                if score < np.inf:
                    cutoff = max(cutoff, score - width)
                    taken[count], taken_rows[count], taken_scores[count] = arc, row, score
                    count += 1

    size = _SMALLEST_TABLE
    while size < 2 * count:
        size *= 2
    table = np.zeros(size, np.int32)  # a state's place in the result, plus one
    reached = np.empty(count, np.int32)
    mask, merged = np.uint64(size - 1), 0
    for i in range(count):
        score = taken_scores[i]
        if score < cutoff:
            continue
        target = destinations[taken[i]]
        slot = (np.uint64(target) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) & mask
        while table[slot] and reached[table[slot] - 1] != target:
            slot = (slot + np.uint64(1)) & mask
        place = table[slot] - 1
        if place < 0:
            place, merged = merged, merged + 1
            table[slot], reached[place] = merged, target
        elif score <= taken_scores[place]:
            continue
        # In place, which is safe since `place` is never past `i`.
        taken[place], taken_rows[place], taken_scores[place] = taken[i], taken_rows[i], score
    return reached[:merged], taken_scores[:merged], taken[:merged], taken_rows[:merged]


@njit(cache=True, nogil=True)
def _collect(
    history: np.ndarray, used: int, rows: np.ndarray, wanted: int
) -> tuple[np.ndarray, int]:
    """A history of only the ancestors of `rows`, which are renumbered, with `wanted` rows free."""
    places = np.zeros(used + 1, np.int32)  # the last cell serves the row -1
    for row in rows:
        places[row] = 1
    alive = 0
    for row in range(used - 1, -1, -1):
        if places[row]:
            places[history[row, PARENT]] = 1
            alive += 1
    places[used] = -1
    # With this much room to spare, collecting costs a constant amount for each row written.
    kept = np.empty((max(_SMALLEST_HISTORY, 8 * (alive + wanted)), 3), np.int32)
    count = 0
    for row in range(used):
        if places[row]:
            kept[count, PARENT] = places[history[row, PARENT]]
            kept[count, ARC], kept[count, FRAME] = history[row, ARC], history[row, FRAME]
            places[row] = count
            count += 1
    for i in range(len(rows)):
        rows[i] = places[rows[i]]
    return kept, count
