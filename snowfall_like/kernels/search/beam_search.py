"""The best path through a graph without epsilons, by the steps of `frontier`.

The history is a tree of (parent, frame, label, word) rows. A survivor adds a row only if its last
arc began a token or a run of blanks, so blanks and repeats cost nothing however long they last.
When the rows run out, those that no hypothesis descends from are collected.

While every hypothesis rests in a blank, a frame whose tokens are all outside the beam is only added
to their scores, as in CTC's topologies it can change nothing else. A `min_active` rules that out.

A confident model leaves only a few hypotheses, and then allocating arrays would cost more than
the search. So the loop over frames allocates nothing: it returns when it runs out of room.
"""

import numpy as np
from numba import njit

from snowfall_like.kernels.search.frontier import (
    FULL,
    HYPOTHESIS,
    Arcs,
    Bias,
    Room,
    endings,
    follow,
    merge,
    per_frame,
    prune,
    room_for,
)

_PARENT, _FRAME, _LABEL, _WORD = range(4)
_SMALLEST_HISTORY = 1 << 11

# The rows of the history in use, the frames read, the last one that was searched, and whether some
# frame allowed no arc and was passed over.
Progress = tuple[int, int, int, bool]
# The hypotheses, not yet pruned, and their history, with parents before their children.
Beam = tuple[np.ndarray, np.ndarray, Progress]
# lm_scale, word_penalty, search_beam, min_active and max_active.
Settings = tuple[float, float, float, int, int]

_START = np.array([(0.0, 0, 0, -1, 0, 0.0, -1, False)], HYPOTHESIS)


def start() -> Beam:
    return _START, np.empty((_SMALLEST_HISTORY, 4), np.int32), (0, 0, 0, False)


@njit(cache=True, nogil=True)
def advance(graph: Arcs, bias: Bias, log_probs: np.ndarray, beam: Beam, settings: Settings) -> Beam:
    """`beam` after the frames of `log_probs` (T, V). Its history may be reused."""
    hypotheses, history, progress = beam
    room, count, earlier = room_for(hypotheses, len(hypotheses)), len(hypotheses), progress[1]
    while progress[1] - earlier < len(log_probs):
        if progress[0] + count > len(history):
            history, used = _collect(history, progress[0], room.hypotheses[:count])
            progress = (used, progress[1], progress[2], progress[3])
        unread = log_probs[progress[1] - earlier :]
        count, progress, is_full = _search(
            graph, bias, unread, room, count, history, progress, settings
        )
        if is_full:
            room = room_for(room.hypotheses[:count], 2 * len(room.arrivals))
    return room.hypotheses[:count], history, progress


@per_frame
def _search(
    graph: Arcs,
    bias: Bias,
    log_probs: np.ndarray,
    room: Room,
    count: int,
    history: np.ndarray,
    progress: Progress,
    settings: Settings,
) -> tuple[int, Progress, bool]:
    """Read frames until they, the history or the room run out. The last result tells the third."""
    used, frames, last, stalled = progress
    lm_scale, word_penalty, beam, min_active, max_active = settings
    hypotheses = room.hypotheses
    for frame in range(len(log_probs)):
        heard = log_probs[frame]
        if not min_active and _is_blank(heard, beam) and _are_resting(hypotheses, count):
            for i in range(count):
                hypotheses[i].score += heard[0]
            frames += 1
            continue
        if used + count > len(history):
            break
        kept, width = prune(room, count, beam, min_active, max_active)
        for k in range(kept):
            each = hypotheses[np.uint32(room.survivors[k])]
            if _is_news(each, history):
                history[used, _PARENT], history[used, _FRAME] = each.row, last
                history[used, _LABEL], history[used, _WORD] = each.label, each.word
                each.row, each.onset = used, False
                used += 1
        weights = lm_scale, word_penalty, width if width <= beam else np.inf
        found, cutoff = follow(graph, bias, heard, room, kept, weights)
        if found == FULL:
            return count, (used, frames, last, stalled), True
        if found:
            count, last = merge(room, found, cutoff), frames
        frames, stalled = frames + 1, stalled or not found
    return count, (used, frames, last, stalled), False


@njit(cache=True, nogil=True)
def trace(graph: Arcs, bias: Bias, beam: Beam, lm_scale: float, final: bool) -> tuple:
    """The fields of a `BestPath`, with an array of words."""
    hypotheses, history, (_, frames, last, stalled) = beam
    _, totals, complete = endings(graph, bias, hypotheses, lm_scale, final)
    best = hypotheses[totals.argmax()]
    tokens, onsets = np.zeros(frames, np.int64), np.zeros(frames, np.bool_)
    words, word_frames = np.empty(frames, np.int64), np.empty(frames, np.int64)
    row, first, label, word = best.row, last, best.label, best.word
    if not _is_news(best, history):
        first, word = frames, 0
    end = unused = frames
    while True:
        for frame in range(first, end):
            tokens[frame], onsets[frame] = label, frame == first and label > 0
        if word:
            unused -= 1
            words[unused], word_frames[unused] = word, first
        if row < 0:
            break
        end, first = first, history[row, _FRAME]
        row, label, word = history[row, _PARENT], history[row, _LABEL], history[row, _WORD]
    score, complete = totals[totals.argmax()], complete and not stalled
    return words[unused:], word_frames[unused:], tokens, onsets, score, complete


@per_frame
def _is_news(hypothesis: np.void, history: np.ndarray) -> bool:
    """Whether its last arc needs a row. Without an onset, its label is the row's above or blank."""
    row = hypothesis["row"]
    is_blank = hypothesis["label"] == 0
    return hypothesis["onset"] or (is_blank and row >= 0 and history[row, _LABEL] != 0)


@per_frame
def _are_resting(hypotheses: np.ndarray, count: int) -> bool:
    labels = 0
    for i in range(count):
        labels |= hypotheses[i].label
    return labels == 0


@per_frame
def _is_blank(heard: np.ndarray, beam: float) -> bool:
    floor, outside = np.float32(heard[0] - beam), 0
    for label in range(len(heard)):
        outside += heard[label] < floor
    return outside == len(heard) - 1


@njit(cache=True, nogil=True)
def _collect(history: np.ndarray, used: int, hypotheses: np.ndarray) -> tuple[np.ndarray, int]:
    """A history of only the ancestors of `hypotheses`, whose rows are renumbered."""
    places = np.zeros(used + 1, np.int32)  # the last cell serves the row -1
    for each in hypotheses:
        places[each.row] = 1
    alive = 0
    for row in range(used - 1, -1, -1):
        if places[row]:
            places[history[row, _PARENT]] = 1
            alive += 1
    places[used] = -1
    # With this much room to spare, collecting costs a constant amount for each row written.
    kept = np.empty((max(_SMALLEST_HISTORY, 8 * (alive + len(hypotheses))), 4), np.int32)
    count = 0
    for row in range(used):
        if places[row]:
            kept[count, _PARENT] = places[history[row, _PARENT]]
            for column in range(_FRAME, _WORD + 1):
                kept[count, column] = history[row, column]
            places[row] = count
            count += 1
    for each in hypotheses:
        each.row = places[each.row]
    return kept, count
