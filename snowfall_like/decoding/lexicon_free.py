"""Decoding without words: the best token sequence under the CTC topology and the bigram P."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.decoding.frame_scores import LOG_ZERO, as_array
from snowfall_like.decoding.search import BestPath
from snowfall_like.graphs import token_graph
from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.topology import Topology, TopologyName
from snowfall_like.lang.lang_dir import Lang
from snowfall_like.lang.spelling import WORD_START, is_noise, pieces_text


def checked_bigram(bigram: Any, lang: Lang) -> np.ndarray | None:
    if bigram is None:
        return None
    table = as_array(bigram.log_probs() if hasattr(bigram, "log_probs") else bigram)
    if table.shape != (shape := (len(lang.tokens),) * 2):
        message = f"bigram is {table.shape}, and the lang's tokens need {shape}"
        raise InputError(f"{message}; give the criterion's bigram over the same tokens")
    return table


def bigram_graph(bigram: np.ndarray, topology: TopologyName) -> Graph:
    """H composed with the (V, V) `bigram`, with each token as the word of its first arc."""
    cells = np.maximum(bigram, LOG_ZERO).astype(np.float32).ravel()
    tokens = token_graph.bigram_graph(np.ones(bigram.shape, bool))
    scored = replace(tokens, scores=cells[tokens.cells], final_scores=cells[tokens.final_cells])
    return Topology(topology).expand(scored)


def greedy_path(log_probs: np.ndarray) -> BestPath:
    """The best path through the graph of a flat bigram, with no search."""
    tokens = log_probs.argmax(axis=1)
    onsets = (tokens > 0) & (np.diff(tokens, prepend=0) != 0)
    score = float(log_probs[np.arange(len(tokens)), tokens].sum())
    return BestPath(tokens[onsets].tolist(), np.flatnonzero(onsets), tokens, onsets, score, True)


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
        return [(pieces_text(texts[token] for token in group), group) for group in groups]

    def words_on(self, path: BestPath) -> tuple[list[str], BestPath]:
        """The words of a path whose labels are tokens, and that path with their labels alone."""
        spelt = self(path.words)
        frames = path.word_frames[np.not_equal(path.words, self._separator)]
        lasts = np.cumsum([len(tokens) for _, tokens in spelt], dtype=int) - 1
        return [word for word, _ in spelt], path._replace(word_frames=frames[lasts])


def _text(token: str) -> str:
    return " " if is_noise(token) else token.replace(WORD_START, " ")
