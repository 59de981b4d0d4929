"""One frame of a Viterbi beam search, which the best path and the lattice have in common.

A hypothesis is a graph state and a phrase context, with the best score that reaches them.

1. `prune` finds the cutoff: the best score less the beam, moved so that the number of survivors
   lies between `min_active` and `max_active`.
2. `follow` takes the arcs of the survivors, the best one first. That gives at once a good guess at
   the next frame's cutoff, so most arcs are dropped after one addition, with no write to memory.
3. `merge` joins the arrivals through a hash table sized by their number. An array over all states
   would miss the cache on nearly every write.

A `Bias` changes the graph without touching its arrays, which many searches may share. It has more
arcs, for new words, and an automaton over words, which is composed with the graph on the way.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from snowfall_like.kernels.simd import prefetch

# `row` is the caller's, and is handed on along an arc. The fields after it are the last arc's.
HYPOTHESIS = np.dtype(
    [
        ("score", np.float64),
        ("state", np.int32),
        ("context", np.int32),
        ("row", np.int32),
        ("word", np.int32),
        ("graph", np.float32),
        ("label", np.int32),
        ("onset", np.bool_),
    ]  # not aligned, as numpy 1 could then not read what numba has cached under numpy 2
)
# As in Kaldi, a narrowed beam is this much wider than its frame needed, so that it can grow back.
BEAM_DELTA = 0.5
FULL = -1  # what `follow` finds if it runs out of room
SMALLEST_ROOM = 1 << 10
_SMALLEST_TABLE = 1 << 4
_AHEAD = 8  # hypotheses whose arcs are on their way from memory

# These allocate nothing. Counting references to their arrays would cost more than a quiet frame.
per_frame = njit(cache=True, nogil=True, _nrt=False)  # type: ignore[call-overload]


class Arcs(NamedTuple):
    """The fields of a `Graph`."""

    arc_starts: np.ndarray
    destinations: np.ndarray
    labels: np.ndarray
    onsets: np.ndarray
    words: np.ndarray
    scores: np.ndarray
    final_scores: np.ndarray


class Phrases(NamedTuple):
    """An Aho-Corasick automaton. Its states are the contexts, and 0 is outside any phrase."""

    listed: np.ndarray  # (words,), whether any phrase has the word; empty if there are no phrases
    keys: np.ndarray  # (steps,), context * words + word, ascending
    targets: np.ndarray  # (steps,), the next context
    gains: np.ndarray  # (steps,), for the phrases that it completes, plus the target's credit
    fallbacks: np.ndarray  # (contexts,), where to look next for a word that has no step
    credits: np.ndarray  # (contexts,), paid ahead for half a phrase, and taken back on leaving
    most_gain: float


class Bias(NamedTuple):
    """The first rows of `arcs` add to the graph's `joints`. The others are states after its own."""

    joints: np.ndarray  # ascending
    arcs: Arcs
    phrases: Phrases


class Room(NamedTuple):
    """The arrays that a frame works in."""

    hypotheses: np.ndarray
    survivors: np.ndarray
    arrivals: np.ndarray
    places: np.ndarray  # each arrival's among the new hypotheses, or -1
    table: np.ndarray
    ranked: np.ndarray


@njit(cache=True, nogil=True)
def room_for(hypotheses: np.ndarray, least: int) -> Room:
    """Room for `least` arrivals or more, with a copy of `hypotheses`."""
    size = SMALLEST_ROOM
    while size < least:
        size *= 2
    return Room(
        grown(hypotheses, size),
        np.empty(size + 1, np.int32),
        np.empty(size, HYPOTHESIS),
        np.empty(size, np.int32),
        np.empty(2 * size, np.int32),
        np.empty(size),
    )


@njit(cache=True, nogil=True)
def grown(values: np.ndarray, capacity: int) -> np.ndarray:
    """`values`, and then room. A loop, as assigning to a slice is slow to compile."""
    larger = np.empty(capacity, values.dtype)
    for index in range(len(values)):
        larger[index] = values[index]
    return larger


@per_frame
def prune(
    room: Room, count: int, beam: float, min_active: int, max_active: int
) -> tuple[int, float]:
    """List the survivors, the best first. Returns their number, and the beam that this makes."""
    hypotheses, survivors, scores = room.hypotheses, room.survivors, room.ranked
    best = 0
    for i in range(count):
        scores[i] = hypotheses[i].score
        if scores[i] > scores[best]:
            best = i
    top, inside = scores[best], 0
    for i in range(count):
        inside += scores[i] >= top - beam
    cutoff = top - beam
    if inside > max_active:
        cutoff = _largest(scores, count, max_active)
        beam = min(beam, top - cutoff + BEAM_DELTA)
    elif inside < min_active:
        cutoff = _largest(scores, count, min_active) if count > min_active else -np.inf
        beam = top - cutoff + BEAM_DELTA
    survivors[0], kept = best, 1
    for i in range(count):
        survivors[kept] = i
        kept += (hypotheses[i].score >= cutoff) & (i != best)
    return kept, beam


@per_frame
def follow(
    graph: Arcs,
    bias: Bias,
    heard: np.ndarray,
    room: Room,
    kept: int,
    settings: tuple[float, float, float],
) -> tuple[int, float]:
    """List the arrivals on the frame `heard`, (V,). `settings` is (lm_scale, word_penalty, beam).

    Returns their number or `FULL`, and the cutoff, which the earlier ones may fall short of.
    """
    lm_scale, word_penalty, beam = settings
    hypotheses, arrivals, phrases = room.hypotheses, room.arrivals, bias.phrases
    bonus = max(0.0, -word_penalty) + lm_scale * phrases.most_gain
    # The cutoff starts finite so that a score of -inf fails it, as NaN does.
    found, cutoff, own_states = 0, -1e300, len(graph.final_scores)
    for is_added in range(1 + (len(bias.joints) > 0)):
        arc_starts, destinations, labels, onsets, words, scores, _ = (
            bias.arcs if is_added else graph
        )
        for k in range(-_AHEAD, kept):
            # Unsigned indices spare numba's test for negative ones.
            if k + _AHEAD < kept and not is_added:
                _fetch(graph, hypotheses[np.uint32(room.survivors[k + _AHEAD])].state)
            if k < 0:
                continue
            source = hypotheses[np.uint32(room.survivors[k])]
            state = int(np.int64(source.state))
            if state >= own_states:
                state = state - own_states + len(bias.joints) if is_added else -1
            elif is_added:
                state = find(bias.joints, state)
            if state < 0:
                continue
            first, end = np.uint32(arc_starts[state]), np.uint32(arc_starts[state + 1])
            if found + np.int64(end - first) > len(arrivals):
                return FULL, cutoff
            before = source.score
            for arc in range(first, end):
                score = before + heard[np.uint32(labels[arc])] + lm_scale * scores[arc]
                if score + bonus >= cutoff and score < np.inf:
                    word, context, gain = words[arc], np.int64(source.context), 0.0
                    if word:
                        if len(phrases.listed):
                            context, gain = _after_word(phrases, context, word)
                        score += lm_scale * gain - word_penalty
                    cutoff = max(cutoff, score - beam)
                    new = arrivals[np.uint32(found)]
                    new.score, new.state, new.context = score, destinations[arc], context
                    new.row, new.word, new.graph = source.row, word, scores[arc] + gain
                    new.label, new.onset = labels[arc], onsets[arc]
                    found += score >= cutoff
                    prefetch(graph.arc_starts, np.uint64(new.state))
    return found, cutoff


@per_frame
def merge(room: Room, found: int, cutoff: float) -> int:
    """Make the best arrival at each state and context a hypothesis. Returns their number."""
    hypotheses, arrivals, table = room.hypotheses, room.arrivals, room.table
    size = _SMALLEST_TABLE
    while size < 2 * found:
        size *= 2
    for k in range(size):
        table[k] = -1
    mask, count = np.uint64(size - 1), 0
    for k in range(found):
        new, room.places[k] = arrivals[k], -1
        if new.score < cutoff:
            continue
        key = np.uint64(new.state) + (np.uint64(new.context) << np.uint64(24))
        slot = (key * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) & mask
        while table[slot] >= 0:
            old = hypotheses[np.uint32(table[slot])]
            if old.state == new.state and old.context == new.context:
                if new.score > old.score:
                    hypotheses[np.uint32(table[slot])] = new
                break
            slot = (slot + np.uint64(1)) & mask
        if table[slot] < 0:
            table[slot], hypotheses[count] = count, new
            count += 1
        room.places[k] = table[slot]
    return count


@njit(cache=True, nogil=True)
def endings(
    graph: Arcs, bias: Bias, hypotheses: np.ndarray, lm_scale: float, final: bool
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Each hypothesis's graph score for ending here, its total then, and whether any may end.

    If none may, or without `final`, they all end where they are.
    """
    ends, own_states = np.empty(len(hypotheses)), len(graph.final_scores)
    complete = False
    for i, each in enumerate(hypotheses):
        if each.state < own_states:
            ends[i] = graph.final_scores[each.state]
        else:
            ends[i] = bias.arcs.final_scores[each.state - own_states + len(bias.joints)]
        complete |= final and ends[i] > -np.inf
    totals = np.empty(len(hypotheses))
    for i, each in enumerate(hypotheses):
        ends[i] = (ends[i] if complete else 0.0) - bias.phrases.credits[each.context]
        totals[i] = each.score + lm_scale * ends[i] if ends[i] > -np.inf else -np.inf
    return ends, totals, complete


@per_frame
def find(keys: np.ndarray, key: int) -> int:
    """The place of `key` among the ascending `keys`, or -1."""
    low, high = 0, len(keys)
    while low < high:
        middle = (low + high) // 2
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low if low < len(keys) and keys[low] == key else -1


@per_frame
def _fetch(graph: Arcs, state: int) -> None:
    """A large graph misses the cache in each array at nearly every state, so let those overlap."""
    first = np.uint64(graph.arc_starts[min(state, len(graph.final_scores))])
    prefetch(graph.labels, first)
    prefetch(graph.scores, first)
    prefetch(graph.words, first)
    prefetch(graph.destinations, first)
    prefetch(graph.onsets, first)


@per_frame
def _after_word(phrases: Phrases, context: int, word: int) -> tuple[int, float]:
    """The next context, and what the path gains or gives back."""
    credit, size = phrases.credits[context], len(phrases.listed)
    step = -1
    if phrases.listed[word]:
        step = find(phrases.keys, context * size + word)
        while step < 0 and context > 0:
            context = phrases.fallbacks[context]
            step = find(phrases.keys, context * size + word)
    if step < 0:
        return 0, -credit
    return phrases.targets[step], phrases.gains[step] - credit


@per_frame
def _largest(values: np.ndarray, count: int, rank: int) -> float:
    """Of the first `count` values, which it reorders, the one in place `rank`, from 1."""
    # Quickselect, as `np.partition` is slow to compile.
    low, high, place = 0, count - 1, rank - 1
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
