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

A confident model leaves only a few hypotheses, and then allocating arrays would cost more than
the search. So the loop over frames allocates nothing: it returns when it runs out of room.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

PARENT, ARC, FRAME = 0, 1, 2
# As in Kaldi, a narrowed beam is this much wider than its frame needed, so that it can grow back.
BEAM_DELTA = 0.5
_SMALLEST_TABLE = 1 << 4
_SMALLEST_ROOM = _SMALLEST_HISTORY = 1 << 10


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
    states, scores, arcs, rows, history, used, frames, stalled = beam
    count, room, done = len(states), 0, 0
    needed = count
    while True:
        if needed > room:
            room = max(room, _SMALLEST_ROOM)
            while room < needed:
                room *= 2
            states, scores = grown(states[:count], room), grown(scores[:count], room)
            arcs, rows = grown(arcs[:count], room), grown(rows[:count], room)
            survivors, table = np.empty(room + 1, np.int32), np.empty(2 * room, np.int32)
            taken = np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room)
        if used + count > len(history):
            history, used = _collect(history, used, rows[:count], count)
        arrays = (states, scores, arcs, rows), history, survivors, taken, table
        done, count, used, needed, stall = _search(
            graph, log_probs, arrays, (done, count, used, frames), settings
        )
        stalled |= stall
        if done == len(log_probs):
            hypotheses = states[:count], scores[:count], arcs[:count], rows[:count]
            return *hypotheses, history, used, frames + done, stalled


@njit(cache=True, nogil=True)
def _search(
    graph: tuple[np.ndarray, ...],
    log_probs: np.ndarray,
    arrays: tuple,
    sizes: tuple[int, int, int, int],
    settings: tuple[float, float, float, int, int],
) -> tuple[int, int, int, int, bool]:
    """Read frames from number `first` on, until they or the room in `arrays` run out.

    Returns the frame reached, the numbers of hypotheses and of history rows, the room that the
    next frame needs, and whether a frame allowed no arc.
    """
    arc_starts, destinations, labels, onsets, words, arc_scores = graph
    (states, scores, arcs, rows), history, survivors, (taken, origins, arrivals), table = arrays
    first, count, used, earlier_frames = sizes
    lm_scale, word_penalty, search_beam, min_active, max_active = settings
    bonus, stalled = max(0.0, -word_penalty), False
    for frame in range(first, len(log_probs)):
        kept, width = _prune(scores, count, survivors, search_beam, min_active, max_active)
        needed = 0
        for k in range(kept):
            state = np.uint32(states[np.uint32(survivors[k])])
            needed += arc_starts[state + 1] - arc_starts[state]
        if needed > len(taken) or used + count > len(history):
            return frame, count, used, needed, stalled

        # The cutoff starts finite so that a score of -inf fails it, as NaN does.
        found, cutoff = 0, -1e300
        for k in range(kept):
            # Unsigned indices spare numba's test for negative ones.
            i = np.uint32(survivors[k])
            base, last, row, state = scores[i], arcs[i], rows[i], np.uint32(states[i])
            # Without an onset, the label is that of the row above or blank.
            if last >= 0 and (
                onsets[last] or (labels[last] == 0 and row >= 0 and labels[history[row, ARC]] != 0)
            ):
                history[used, PARENT], history[used, ARC] = row, last
                history[used, FRAME] = earlier_frames + frame - 1
                row = rows[i] = used
                used += 1
            arcs[i] = -1
            for arc in range(np.uint32(arc_starts[state]), np.uint32(arc_starts[state + 1])):
                heard = log_probs[np.uint32(frame), np.uint16(labels[arc])]
                score = base + heard + lm_scale * arc_scores[arc]
                if score + bonus >= cutoff:
                    if words[arc]:
                        score -= word_penalty
                    if score < np.inf:
                        cutoff = max(cutoff, score - width)
                        taken[found], origins[found], arrivals[found] = arc, row, score
                        found += 1
        if not found:
            stalled = True
            continue

        size = _SMALLEST_TABLE
        while size < 2 * found:
            size *= 2
        for k in range(size):
            table[k] = 0  # a state's place among the new hypotheses, plus one
        mask, count = np.uint64(size - 1), 0
        for k in range(found):
            score = arrivals[k]
            if score < cutoff:
                continue
            target = destinations[np.uint32(taken[k])]
            slot = (np.uint64(target) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) & mask
            while table[slot] and states[np.uint32(table[slot] - 1)] != target:
                slot = (slot + np.uint64(1)) & mask
            if not table[slot]:
                count += 1
                table[slot] = count
            elif score <= scores[np.uint32(table[slot] - 1)]:
                continue
            i = np.uint32(table[slot] - 1)
            states[i], scores[i], arcs[i], rows[i] = target, score, taken[k], origins[k]
    return len(log_probs), count, used, 0, stalled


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
    scores: np.ndarray,
    count: int,
    survivors: np.ndarray,
    width: float,
    min_active: int,
    max_active: int,
) -> tuple[int, float]:
    """List the `survivors`, the best first. Returns their number, and the beam for their arcs."""
    best = 0
    for i in range(count):
        if scores[i] > scores[best]:
            best = i
    cutoff, inside = scores[best] - width, 0
    for i in range(count):
        inside += scores[i] >= cutoff
    if inside > max_active:
        cutoff = largest(scores[:count], max_active)
        width = min(width, scores[best] - cutoff + BEAM_DELTA)
    elif inside < min_active:
        cutoff, width = largest(scores[:count], min(min_active, count)), np.inf
    survivors[0], kept = best, 1
    for i in range(count):
        survivors[kept] = i
        kept += (scores[i] >= cutoff) & (i != best)
    return kept, width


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
def grown(values: np.ndarray, capacity: int) -> np.ndarray:
    """`values`, and then room. A loop, as assigning to a slice is slow to compile."""
    larger = np.empty(capacity, values.dtype)
    for index in range(len(values)):
        larger[index] = values[index]
    return larger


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
