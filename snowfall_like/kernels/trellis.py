"""The arcs of one utterance that carry posterior mass, and what the risks compute from them.

Given arc posteriors, paths form a Markov chain, so nothing here needs the scores again. For a cost
`c` that adds up along a path, let `a` be the expected cost before an arc and `b` that after it:

    d E[c] / d score(arc) = posterior(arc) * (a + c(arc) + b - E[c])

This one formula is the backward pass of every risk.
"""

from typing import NamedTuple, SupportsIndex

import numpy as np
from numba import njit

# Columns of `Trellis.arcs`. ONSET is the token if the arc begins it, else 0. ORIGIN is the arc of
# the graph, or -1. Final arcs have TOKEN -1.
FRAME, SOURCE, TARGET, TOKEN, ONSET, ORIGIN = range(6)
COLUMNS = 6
NEGLIGIBLE = 1e-13  # an arc with a smaller posterior may be left out


class Trellis(NamedTuple):
    arcs: np.ndarray  # (arcs, COLUMNS) int32, latest frame first
    posterior: np.ndarray  # (arcs,)
    states: int


@njit(cache=True, nogil=True)
def reserve(arcs: np.ndarray, values: np.ndarray, needed: int) -> tuple[np.ndarray, np.ndarray]:
    """Copies of both arrays with room for at least `needed` rows."""
    more_arcs = np.empty((2 * needed, arcs.shape[1]), arcs.dtype)
    more_values = np.empty(2 * needed, values.dtype)
    for i in range(len(values)):
        more_values[i] = values[i]
        for column in range(arcs.shape[1]):
            more_arcs[i, column] = arcs[i, column]
    return more_arcs, more_values


@njit(cache=True, nogil=True)
def put(
    arcs: np.ndarray,
    row: SupportsIndex,
    frame: SupportsIndex,
    source: SupportsIndex,
    target: SupportsIndex,
    token: SupportsIndex,
    onset: SupportsIndex,
    origin: SupportsIndex,
) -> None:
    arcs[row, FRAME], arcs[row, SOURCE], arcs[row, TARGET] = frame, source, target
    arcs[row, TOKEN], arcs[row, ONSET], arcs[row, ORIGIN] = token, onset, origin


@njit(cache=True, nogil=True)
def sum_by_label(arcs: np.ndarray, values: np.ndarray, label: int, out: np.ndarray) -> None:
    """Add each arc's value to `out[frame, arc's entry in column label]`. Final arcs add nothing."""
    for i in range(len(values)):
        if arcs[i, TOKEN] >= 0:
            out[arcs[i, FRAME], arcs[i, label]] += values[i]


@njit(cache=True, nogil=True, error_model="numpy")
def cost_gradient(
    arcs: np.ndarray, posterior: np.ndarray, states: int, label: int, cost: np.ndarray
) -> np.ndarray:
    """The gradient of the expected `cost[frame, label]` to each arc's score."""
    count = len(posterior)
    own = np.zeros(count)
    expected = 0.0
    for i in range(count):
        if arcs[i, TOKEN] >= 0:
            own[i] = cost[arcs[i, FRAME], arcs[i, label]]
            expected += posterior[i] * own[i]

    gradient = own - expected
    for near, far in ((SOURCE, TARGET), (TARGET, SOURCE)):
        mass, weighted = np.zeros(states), np.zeros(states)
        for step in range(count):
            i = count - 1 - step if near == SOURCE else step
            state = arcs[i, near]
            so_far = weighted[state] / mass[state] if mass[state] > 0.0 else 0.0
            gradient[i] += so_far
            mass[arcs[i, far]] += posterior[i]
            weighted[arcs[i, far]] += posterior[i] * (so_far + own[i])
    return gradient * posterior


def best_sequences(trellis: Trellis, words: np.ndarray, count: int) -> list[list[int]]:
    """The `count` best distinct word sequences, best first. `words` has an arc's id, or 0."""
    if len(trellis.posterior) == 0:
        return []
    scores, ends, history = _best_histories(*trellis, words.astype(np.int64), count)
    sequences = []
    for end in ends[np.argsort(-scores)]:
        sequence = []
        while end >= 0:
            end, word = history[end]
            sequence.append(int(word))
        sequences.append(sequence[::-1])
    return sequences


@njit(cache=True, nogil=True, error_model="numpy")
def _best_histories(
    arcs: np.ndarray, posterior: np.ndarray, states: int, words: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each state keeps its `count` best histories, which are told apart by a 64-bit hash."""
    leaving = np.zeros(states)
    for i in range(len(posterior)):
        leaving[arcs[i, SOURCE]] += posterior[i]
    score = np.full((states, count), -np.inf)
    digest = np.zeros((states, count), np.int64)
    last = np.full((states, count), -1, np.int64)
    history = np.empty((count * np.sum(words > 0), 2), np.int64)
    used = 0
    score[arcs[-1, SOURCE], 0] = 0.0
    for i in range(len(posterior) - 1, -1, -1):
        source, target = arcs[i, SOURCE], arcs[i, TARGET]
        step = np.log(posterior[i] / leaving[source])
        for k in range(count):
            candidate = score[source, k] + step
            if not candidate > -np.inf:
                continue
            key = digest[source, k]
            if words[i] > 0:
                key = (key + words[i] + 1) * 6364136223846793005
            slot = 0
            for j in range(count):
                if digest[target, j] == key and score[target, j] > -np.inf:
                    slot = j
                    break
                if score[target, j] < score[target, slot]:
                    slot = j
            if candidate > score[target, slot]:
                score[target, slot], digest[target, slot] = candidate, key
                last[target, slot] = last[source, k]
                if words[i] > 0:
                    history[used, 0], history[used, 1] = last[source, k], words[i]
                    last[target, slot] = used
                    used += 1
    end = arcs[0, TARGET]
    found = score[end] > -np.inf
    return score[end][found], last[end][found], history
