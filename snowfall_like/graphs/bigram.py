"""MMI's two graphs in a form whose size does not grow with the square of the vocabulary.

Both lie under one of CTC's topologies, and number the tokens with the blank first. `blank` says in
which of the network's columns the blank lies; the other tokens keep their order around it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from snowfall_like.graphs.token_graph import TokenGraph, bigram_graph
from snowfall_like.graphs.topology import Expansion, Topology


def token_columns(size: int, blank: int) -> np.ndarray:
    """The network's column for each of `size` tokens."""
    return np.concatenate([[blank], np.arange(blank), np.arange(blank + 1, size)])


@dataclass(frozen=True, eq=False)
class SparseBigram:
    """H∘P, where P lists K pairs of tokens and backs off for all others.

    The pair `u * V + v` is token `v` after token `u`, where `u = 0` is the start and `v = 0` the
    end. The scores are the engine's (K + 2V,) `weights`, and get no gradient: one for each listed
    pair, a back-off for each `u`, and a unigram score for each `v`. Any other pair scores the sum
    of its last two. That sum is finite and at most 0, and a listed pair never scores less.
    """

    topology: Topology
    size: int
    pairs: np.ndarray  # (K,) int64, rising
    blank: int = 0

    def cells(self, pairs: np.ndarray) -> np.ndarray:
        """(2, ...) places of the weights that add up to each pair's score; -1 is no weight."""
        count, (first, second) = len(self.pairs), np.divmod(pairs, self.size)
        place = np.searchsorted(self.pairs, pairs)
        backed_off = count + first, count + self.size + second
        return np.where(self._padded[place] == pairs, (place, np.full_like(place, -1)), backed_off)

    @cached_property
    def all_pairs(self) -> Expansion:
        """The same with an arc for every pair, whose cell is that pair."""
        return Expansion(self.topology, bigram_graph(np.ones((self.size, self.size), bool)))

    @cached_property
    def _padded(self) -> np.ndarray:
        return np.append(self.pairs, -1)


@dataclass(frozen=True, eq=False)
class Sequences:
    """A batch of numerators that each hold one sequence of tokens."""

    topology: Topology
    tokens: np.ndarray  # (N, L) int32, with 0 after a sequence's end and nowhere else
    lengths: np.ndarray  # (N,) int32, which may be 0
    scores: np.ndarray  # (N,) doubles, added to the totals
    blank: int = 0

    def chains(self, scored: bool = True) -> list[Expansion]:
        """The same as one graph for each utterance, with or without the `scores`."""
        graphs = []
        for tokens, length, score in zip(self.tokens, self.lengths, self.scores, strict=True):
            states = np.arange(length + 1, dtype=np.int32)
            final_scores = np.where(states == length, score * scored, -np.inf)
            arcs = states[:-1], states[1:], tokens[:length], np.zeros(length)
            graphs.append(Expansion(self.topology, TokenGraph(*arcs, final_scores)))
        return graphs
