"""L composed with one transcript, built straight into arrays."""

from collections.abc import Sequence

import numpy as np
from numba import njit

from snowfall_like.graphs.token_graph import TokenGraph


class PackedLexicon:
    """Pronunciations as flat arrays. `variants[i]` has word `i + 1`'s, as (tokens, log_prob)."""

    def __init__(
        self, variants: Sequence[Sequence[tuple[tuple[int, ...], float]]], num_tokens: int
    ) -> None:
        flat = [pronunciation for group in variants for pronunciation in group]
        self._arrays = (
            np.cumsum([0, 0, *map(len, variants)]),
            np.cumsum([0, *(len(tokens) for tokens, _ in flat)]),
            np.array([token for tokens, _ in flat for token in tokens], np.uint32),
            np.array([log_prob for _, log_prob in flat], np.float64),
        )
        self._num_tokens = num_tokens

    def chain(self, word_ids: Sequence[int]) -> TokenGraph:
        """A state for each token of each pronunciation of each word, in that order.

        The cells are those of the flattened token bigram.
        """
        return TokenGraph(*_chain(np.array(word_ids, np.int64), *self._arrays, self._num_tokens))


@njit(cache=True, nogil=True)
def _chain(
    words: np.ndarray,
    variant_splits: np.ndarray,
    token_splits: np.ndarray,
    spelling: np.ndarray,
    log_probs: np.ndarray,
    num_tokens: int,
) -> tuple[np.ndarray, ...]:
    states, arcs, forks = 1, 0, 1
    for word in words:
        first, last = variant_splits[word], variant_splits[word + 1]
        states += token_splits[last] - token_splits[first]
        arcs += token_splits[last] - token_splits[first] + (last - first) * (forks - 1)
        forks = last - first

    sources, destinations = np.empty(arcs, np.int32), np.empty(arcs, np.int32)
    tokens, ending_words = np.empty(arcs, np.int32), np.empty(arcs, np.int32)
    scores, final_scores = np.empty(arcs), np.full(states, -np.inf)
    cells, final_cells = np.empty(arcs, np.int64), np.zeros(states, np.int64)
    # The last state of every pronunciation so far; those of the previous word are low:high.
    ends = np.zeros(states, np.int32)
    state, arc, low, high, count = 1, 0, 0, 1, 1
    for word in words:
        for variant in range(variant_splits[word], variant_splits[word + 1]):
            first, last = token_splits[variant], token_splits[variant + 1] - 1
            for place in range(first, last + 1):
                for k in range(low, high) if place == first else range(1):
                    sources[arc] = ends[k] if place == first else state - 1
                    destinations[arc], tokens[arc] = state, spelling[place]
                    scores[arc] = log_probs[variant] if place == first else 0.0
                    ending_words[arc] = word if place == last else 0
                    cells[arc] = final_cells[sources[arc]] + spelling[place]
                    arc += 1
                final_cells[state] = spelling[place] * num_tokens
                state += 1
            ends[count] = state - 1
            count += 1
        low, high = high, count
    for k in range(low, high):
        final_scores[ends[k]] = 0.0
    return sources, destinations, tokens, scores, final_scores, ending_words, cells, final_cells
