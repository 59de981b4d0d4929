"""Decoding without words: the best token sequence under the CTC topology and the bigram P."""

from collections.abc import Sequence

import numpy as np

from snowfall_like.decoding.frame_scores import LOG_ZERO
from snowfall_like.graphs.graph import Graph

_WORD_MARK = "▁"


def token_graph(bigram: np.ndarray, modified: bool) -> Graph:
    """H composed with the (V, V) `bigram`, with each token as the word of the arc that begins it.

    State v is the blank after token v, or the start for 0; state V + v is inside token v. Only
    the `modified` topology may begin a token again with no blank in between.
    """
    size = len(bigram)
    bigram = np.maximum(bigram, LOG_ZERO)
    # A row for each state. Column 0 is the blank, then come the onsets, and last the repeat.
    previous = np.tile(np.arange(size), 2)
    inside = np.arange(2 * size) >= size
    labels = np.empty((2 * size, size + 1), np.int16)
    labels[:, :size], labels[:, size] = np.arange(size), previous
    onsets = np.zeros(labels.shape, bool)
    onsets[:, 1:size] = True
    scores = np.zeros(labels.shape, np.float32)
    scores[:, 1:size] = bigram[previous, 1:]
    destinations = labels + np.int32(size)
    destinations[:, 0] = previous
    allowed = np.ones(labels.shape, bool)
    allowed[:, size] = inside
    allowed[inside, previous[inside]] = modified | (previous[inside] == 0)
    return Graph(
        num_tokens=size,
        arc_starts=np.append(0, allowed.sum(axis=1).cumsum()),
        final_scores=bigram[previous, 0],
        destinations=destinations[allowed],
        labels=labels[allowed],
        onsets=onsets[allowed],
        words=(labels * onsets)[allowed],
        scores=scores[allowed],
    )


class TokenSpeller:
    """Joins letters or word pieces into words. Phones mark no word's end, so they stay apart."""

    def __init__(self, tokens: Sequence[str], separator: int) -> None:
        self.spells_words = bool(separator) or any(_WORD_MARK in token for token in tokens)
        self._texts = [self._text(token) if self.spells_words else f"{token} " for token in tokens]
        self._texts[separator] = " "

    def __call__(self, token_ids: Sequence[int]) -> list[str]:
        return "".join(self._texts[token] for token in token_ids).split()

    @staticmethod
    def _text(token: str) -> str:
        is_noise = token == "SPN" or (len(token) > 2 and token[0] + token[-1] in ("<>", "[]"))
        return " " if is_noise else token.replace(_WORD_MARK, " ")
