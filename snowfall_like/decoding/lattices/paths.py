"""Sweeps over an acyclic graph, and the searches for its best and its n best paths."""

import heapq
from typing import NamedTuple

import numpy as np
from numba import njit


class Arcs(NamedTuple):
    """A lattice as compiled code reads it. Arcs rise, and are sorted by source."""

    num_states: int
    starts: np.ndarray  # (states + 1,), the first arc that leaves each state
    sources: np.ndarray
    targets: np.ndarray
    words: np.ndarray
    scores: np.ndarray


@njit(cache=True, nogil=True)
def prefixes(arcs: Arcs, summed: bool) -> np.ndarray:
    """The best score from the start to each state, or the log of the sum over those paths."""
    total = np.full(arcs.num_states, -np.inf)
    total[0] = 0.0
    for arc in range(len(arcs.scores)):
        target, score = arcs.targets[arc], total[arcs.sources[arc]] + arcs.scores[arc]
        total[target] = np.logaddexp(total[target], score) if summed else max(total[target], score)
    return total


@njit(cache=True, nogil=True)
def suffixes(arcs: Arcs, summed: bool) -> np.ndarray:
    """As `prefixes`, from each state to the end."""
    total = np.full(arcs.num_states, -np.inf)
    total[-1] = 0.0
    for arc in range(len(arcs.scores) - 1, -1, -1):
        source, score = arcs.sources[arc], arcs.scores[arc] + total[arcs.targets[arc]]
        total[source] = np.logaddexp(total[source], score) if summed else max(total[source], score)
    return total


@njit(cache=True, nogil=True)
def best_path(arcs: Arcs) -> np.ndarray:
    """The arcs of the best path. Among equals, the earlier arc wins."""
    after = suffixes(arcs, False)
    path = np.empty(arcs.num_states, np.int64)
    state = count = 0
    for arc in range(len(arcs.scores)):
        target = arcs.targets[arc]
        if arcs.sources[arc] == state and arcs.scores[arc] + after[target] == after[state]:
            path[count] = arc
            state, count = target, count + 1
    return path[:count]


@njit(cache=True, nogil=True)
def best_distinct_paths(arcs: Arcs, count: int) -> list[np.ndarray]:
    """The best path of each of the `count` best word sequences, best first.

    A* over pairs of a state and a word prefix, with the exact best suffix as its estimate.
    """
    after = suffixes(arcs, False)
    prefix_ids = {(-1, -1): 0}  # (a prefix, its next word) to the longer prefix
    expanded = {(-1, -1): True}
    steps = [(0, 0)][:0]  # (the step before, the arc taken)
    # A state's `count` best prefixes are all it can contribute. Without this bound, homophones
    # that tie would be explored in every combination.
    visits = np.zeros(arcs.num_states, np.int64)
    paths = [np.zeros(0, np.int64)][:0]
    queue = [(0.0, 0, 0, 0, -1, -1)]
    while queue and len(paths) < count:
        loss, state, prefix, word, before, taken = heapq.heappop(queue)
        if visits[state] == count:
            continue
        if word > 0:
            prefix = prefix_ids.setdefault((prefix, word), len(prefix_ids))
        if (state, prefix) in expanded:
            continue
        expanded[state, prefix] = True
        visits[state] += 1
        steps.append((before, taken))
        if state == arcs.num_states - 1:
            backwards = [0][:0]
            while before >= 0:
                backwards.append(taken)
                before, taken = steps[before]
            paths.append(np.array(backwards[::-1]))
        for arc in range(arcs.starts[state], arcs.starts[state + 1]):
            target, word = int(np.int64(arcs.targets[arc])), int(np.int64(arcs.words[arc]))
            if after[target] > -np.inf:
                added = after[state] - (arcs.scores[arc] + after[target])
                heapq.heappush(queue, (loss + added, target, prefix, word, len(steps) - 1, arc))
    return paths
