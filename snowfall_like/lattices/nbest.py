"""The n best distinct word sequences of a lattice."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

from snowfall_like.lattices.word_lattice import Weights, WordLattice, best_suffixes, make_lattice


class Hypothesis(NamedTuple):
    """Word ids, and the two parts of the score of their best path."""

    words: list[int]
    acoustic: float
    graph: float


def nbest(lattice: WordLattice, weights: Weights, count: int) -> list[Hypothesis]:
    """At most `count` hypotheses, best first. Exact: nothing is sampled."""
    splits = np.searchsorted(lattice.sources, np.arange(lattice.num_states + 1))
    prefixes, ends = _search(lattice, splits, lattice.scores(weights), count)
    hypotheses = []
    for prefix, acoustic, graph in ends:
        words = []
        while prefix:
            prefix, word = prefixes[prefix]
            words.append(word)
        hypotheses.append(Hypothesis(words[::-1], acoustic, graph))
    return hypotheses


def as_lattice(hypotheses: Sequence[Hypothesis]) -> WordLattice:
    """A prefix tree of the hypotheses, with each one's scores on its last arc."""
    children: dict[tuple[int, int], int] = {}
    leaves = []
    for hypothesis in hypotheses:
        state = 0
        for word in hypothesis.words:
            state = children.setdefault((state, word), len(children) + 1)
        leaves.append(state)
    final = len(children) + 1
    return make_lattice(
        final + 1,
        [parent for parent, _ in children] + leaves,
        [*children.values()] + [final] * len(leaves),
        [word for _, word in children] + [0] * len(leaves),
        [0.0] * len(children) + [hypothesis.acoustic for hypothesis in hypotheses],
        [0.0] * len(children) + [hypothesis.graph for hypothesis in hypotheses],
    )


@njit(cache=True, nogil=True)
def _search(
    lattice: WordLattice, splits: np.ndarray, scores: np.ndarray, count: int
) -> tuple[list[tuple[int, int]], list[tuple[int, float, float]]]:
    """A* over (state, word prefix), with the exact best suffix as its estimate.

    Returns each prefix's (parent, word), and each hypothesis's (prefix, acoustic, graph).
    """
    after = best_suffixes(lattice, scores)
    prefixes = [(0, 0)]
    children = {(-1, -1): 0}
    expanded = {(-1, -1): True}
    # A state's `count` best prefixes are all it can contribute. Without this bound, homophones
    # that tie would be explored in every combination.
    visits = np.zeros(lattice.num_states, np.int64)
    ends = [(0, 0.0, 0.0)][:0]
    queue = [(0.0, 0, 0, 0, 0.0, 0.0)]
    while queue and len(ends) < count:
        loss, state, prefix, word, acoustic, graph = heapq.heappop(queue)
        if visits[state] == count:
            continue
        if word > 0:
            if (prefix, word) not in children:
                children[prefix, word] = len(prefixes)
                prefixes.append((prefix, word))
            prefix = children[prefix, word]
        if (state, prefix) in expanded:
            continue
        expanded[state, prefix] = True
        visits[state] += 1
        if state == lattice.num_states - 1:
            ends.append((prefix, acoustic, graph))
        for arc in range(splits[state], splits[state + 1]):
            target = int(np.int64(lattice.targets[arc]))
            if after[target] > -np.inf:
                entry = (
                    loss + (after[state] - (scores[arc] + after[target])),
                    target,
                    prefix,
                    int(np.int64(lattice.words[arc])),
                    acoustic + lattice.acoustic[arc],
                    graph + lattice.graph[arc],
                )
                heapq.heappush(queue, entry)
    return prefixes, ends
