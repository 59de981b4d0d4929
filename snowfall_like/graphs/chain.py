"""L composed with one transcript, built straight into arrays."""

from typing import NamedTuple

import numpy as np
from numba import njit

from snowfall_like.graphs.topology import TokenGraph
from snowfall_like.lang.lexicon import Lexicon


class Chain(NamedTuple):
    """Token nodes in topological order, forking at words with several pronunciations.

    Node 0 is the start. `weight` and `cell` cover each arc, and then ending in each node.
    """

    token: np.ndarray
    arc_splits: np.ndarray  # the arcs into node i are arc_splits[i]:arc_splits[i + 1]
    source: np.ndarray
    weight: np.ndarray  # log pronunciation probabilities; -inf where the transcript cannot end
    cell: np.ndarray  # where the flattened bigram scores it

    def token_graph(self) -> TokenGraph:
        target = np.repeat(np.arange(len(self.token)), np.diff(self.arc_splits.astype(np.int64)))
        token, arcs = self.token[target].astype(np.int64), len(self.source)
        return TokenGraph(
            self.source.astype(np.int64), target, token, self.weight[:arcs], self.weight[arcs:]
        )


class PackedLexicon:
    """A lexicon as flat arrays. Word ids index `lexicon.words`."""

    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon
        self._ids = {word: index for index, word in enumerate(lexicon.words)}
        variants = [lexicon.pronunciations(word) for word in lexicon.words]
        flat = [pronunciation for group in variants for pronunciation in group]
        self._arrays = (
            np.cumsum([0, *map(len, variants)]),
            np.cumsum([0, *(len(tokens) for tokens, _ in flat)]),
            np.array([token for tokens, _ in flat for token in tokens], np.uint32),
            np.array([log_prob for _, log_prob in flat], np.float64),
        )

    def word_ids(self, text: str) -> list[int]:
        ids = self._ids
        return [ids[word if word in ids else self._lexicon.resolve(word)] for word in text.split()]

    def chain(self, word_ids: list[int]) -> Chain:
        return Chain(
            *_chain(np.array(word_ids, np.int64), *self._arrays, len(self._lexicon.tokens))
        )


@njit(cache=True, nogil=True)
def _chain(
    words: np.ndarray,
    variant_splits: np.ndarray,
    token_splits: np.ndarray,
    spelling: np.ndarray,
    log_probs: np.ndarray,
    num_tokens: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    nodes, arcs, forks = 1, 0, 1
    for word in words:
        first, last = variant_splits[word], variant_splits[word + 1]
        nodes += token_splits[last] - token_splits[first]
        arcs += token_splits[last] - token_splits[first] + (last - first) * (forks - 1)
        forks = last - first

    token, arc_splits = np.zeros(nodes, np.uint32), np.zeros(nodes + 1, np.uint32)
    source = np.empty(arcs, np.uint32)
    weight, cell = np.zeros(arcs + nodes), np.empty(arcs + nodes, np.int64)
    # The last node of every pronunciation so far; those of the previous word are low:high.
    ends = np.zeros(nodes, np.int64)
    node, arc, low, high, count = 1, 0, 0, 1, 1
    for word in words:
        for variant in range(variant_splits[word], variant_splits[word + 1]):
            for position in range(token_splits[variant], token_splits[variant + 1]):
                token[node] = spelling[position]
                opening = position == token_splits[variant]
                for k in range(low, high if opening else low + 1):
                    source[arc] = ends[k] if opening else node - 1
                    weight[arc] = log_probs[variant] if opening else 0.0
                    cell[arc] = token[source[arc]] * num_tokens + token[node]
                    arc += 1
                node += 1
                arc_splits[node] = arc
            ends[count] = node - 1
            count += 1
        low, high = high, count
    for node in range(nodes):
        weight[arcs + node], cell[arcs + node] = -np.inf, token[node] * num_tokens
    for k in range(low, high):
        weight[arcs + ends[k]] = 0.0
    return token, arc_splits, source, weight, cell
