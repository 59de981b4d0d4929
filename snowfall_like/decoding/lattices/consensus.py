"""Minimum Bayes risk decoding: the words with the fewest expected errors over a lattice.

This is the recursion of Xu, Povey, Mangu and Zhu, "Minimum Bayes risk decoding and system
combination based on a recursion for edit distance". It needs no word times, which suits a graph
whose word labels do not sit on word boundaries.

The hypothesis is laid out in slots, with an empty slot before, between and after its words.
Going forward, `cost[state, q]` is the expected edit distance between the paths into the state and
the first q slots. Going back along the same alignments, every word of the lattice votes for a
slot with its posterior. Each slot takes its winner, which cannot raise the bound on the risk.
"""

import numpy as np
from numba import njit

from snowfall_like.decoding.lattices.lattice import Lattice
from snowfall_like.decoding.lattices.paths import Arcs, prefixes

# Only a guard against ties that swap for ever: two or three rounds are the rule.
_MAX_ROUNDS = 20
# A word placed between slots casts no vote, so it costs a little more than in an empty slot.
_BETWEEN_SLOTS = 1.0001
_IN_SLOT, _SKIP_ARC, _SKIP_SLOT = 0, 1, 2


def consensus_words(lattice: Lattice, posterior_scale: float) -> list[int]:
    """Path posteriors are proportional to exp(posterior_scale * score)."""
    vocabulary = np.union1d(lattice.words, [0])
    local = lattice.arcs._replace(
        words=np.searchsorted(vocabulary, lattice.words).astype(np.int32),
        scores=posterior_scale * lattice.arcs.scores,
    )
    # The part of its target's forward probability that comes through each arc.
    forward = prefixes(local, True)
    shares = np.exp(forward[local.sources] + local.scores - forward[local.targets])
    words = np.searchsorted(vocabulary, lattice.best_words())
    for _ in range(_MAX_ROUNDS):
        slots = np.zeros(2 * len(words) + 1, np.int64)
        slots[1::2] = words
        winners = _votes(local, shares, slots, len(vocabulary)).argmax(axis=1)
        words, previous = winners[winners > 0], words
        if np.array_equal(words, previous):
            break
    return vocabulary[words].tolist()


@njit(cache=True, nogil=True)
def _align_arc(
    before: np.ndarray, word: int, slots: np.ndarray, after: np.ndarray, moves: np.ndarray
) -> None:
    """Extend the costs `before` by one arc, into `after`, and note the best move to each cell."""
    skip_arc = _BETWEEN_SLOTS if word else 0.0
    after[0], moves[0] = before[0] + skip_arc, _SKIP_ARC
    for q in range(1, len(after)):
        best, move = before[q - 1] + (word != slots[q - 1]), _IN_SLOT
        if before[q] + skip_arc < best:
            best, move = before[q] + skip_arc, _SKIP_ARC
        if after[q - 1] + (slots[q - 1] != 0) < best:
            best, move = after[q - 1] + (slots[q - 1] != 0), _SKIP_SLOT
        after[q], moves[q] = best, move


@njit(cache=True, nogil=True)
def _votes(lattice: Arcs, shares: np.ndarray, slots: np.ndarray, num_words: int) -> np.ndarray:
    """(slot, word) posteriors; word 0 is a vote to leave the slot empty."""
    width = len(slots) + 1
    cost = np.zeros((lattice.num_states, width))
    for q in range(1, width):
        cost[0, q] = cost[0, q - 1] + (slots[q - 1] != 0)
    after, moves = np.empty(width), np.empty(width, np.int8)
    for arc in range(len(shares)):
        _align_arc(cost[lattice.sources[arc]], lattice.words[arc], slots, after, moves)
        for q in range(width):
            cost[lattice.targets[arc], q] += shares[arc] * after[q]

    votes = np.zeros((len(slots), num_words))
    occupancy = np.zeros((lattice.num_states, width))
    occupancy[-1, -1] = 1.0
    for arc in range(len(shares) - 1, -1, -1):
        source, word = lattice.sources[arc], lattice.words[arc]
        _align_arc(cost[source], word, slots, after, moves)
        mass = 0.0
        for q in range(width - 1, -1, -1):
            mass += shares[arc] * occupancy[lattice.targets[arc], q]
            if moves[q] == _SKIP_SLOT:
                votes[q - 1, 0] += mass
                continue
            if moves[q] == _IN_SLOT:
                votes[q - 1, word] += mass
                occupancy[source, q - 1] += mass
            else:
                occupancy[source, q] += mass
            mass = 0.0
    mass = 0.0
    for q in range(width - 1, 0, -1):
        mass += occupancy[0, q]
        votes[q - 1, 0] += mass
    return votes
