"""Decoding without words: the best token sequence under the CTC topology and the bigram P."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from snowfall_like.decoding.frame_scores import LOG_ZERO
from snowfall_like.graphs import token_graph
from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.topology import Topology, TopologyName
from snowfall_like.lang.open_vocabulary import is_noise
from snowfall_like.lang.spelling import WORD_START


def bigram_graph(bigram: np.ndarray, topology: TopologyName) -> Graph:
    """H composed with the (V, V) `bigram`, with each token as the word of its first arc."""
    cells = np.maximum(bigram, LOG_ZERO).astype(np.float32).ravel()
    tokens = token_graph.bigram_graph(np.ones(bigram.shape, bool))
    scored = replace(tokens, scores=cells[tokens.cells], final_scores=cells[tokens.final_cells])
    return Topology(topology).expand(scored)


class TokenSpeller:
    """Joins letters or word pieces into words. Phones mark no word's end, so they stay apart."""

    def __init__(self, tokens: Sequence[str], separator: int) -> None:
        self.spells_words = bool(separator) or any(WORD_START in token for token in tokens)
        self._texts = [_text(token) if self.spells_words else f"{token} " for token in tokens]
        self._texts[0] = self._texts[separator] = " "
        self._separator = separator
        # A mark on its own begins a word, and so does not end one.
        self._ends = [
            t.endswith(" ") and n != WORD_START for t, n in zip(self._texts, tokens, strict=True)
        ]
        self._ends[separator] = True

    def __call__(self, token_ids: Sequence[int]) -> list[tuple[str, tuple[int, ...]]]:
        """Each word with its tokens. A noise is a word without text."""
        texts = self._texts
        groups: list[tuple[int, ...]] = []
        for previous, token in pairwise([0, *token_ids]):
            begins = self._ends[previous] or texts[token].startswith(" ")
            if token != self._separator:
                groups.append((token,) if begins else (*groups.pop(), token))
        return [("".join(texts[token] for token in group).strip(), group) for group in groups]


def _text(token: str) -> str:
    return " " if is_noise(token) else token.replace(WORD_START, " ")
