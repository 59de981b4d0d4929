"""`TokenGraph`: which token sequences are allowed and how likely, whatever their timing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath
from snowfall_like.graphs.ragged import as_scores, check_arcs, picked, spread
from snowfall_like.lm.arpa import read_arpa
from snowfall_like.lm.ngram_model import LOG_ZERO, NgramModel

if TYPE_CHECKING:
    from snowfall_like.lang.lexicon import Lexicon


def _none() -> np.ndarray:
    return np.zeros(0, np.int32)


@dataclass(frozen=True, eq=False)
class TokenGraph:
    """An FST of token sequences. Each arc reads one token, however many frames that takes.

    `sources`, `destinations`, `tokens` and `scores` are (arcs,), in any order, and no token is the
    blank. `final_scores` is (states,). The optional `words` has each arc's word id, while `cells`
    and `final_cells` serve the loss. States and scores are as in `Graph`.
    """

    sources: np.ndarray  # (arcs,), like the next three
    destinations: np.ndarray
    tokens: np.ndarray
    scores: np.ndarray  # natural logarithms
    final_scores: np.ndarray  # (states,), -inf where a path may not end
    words: np.ndarray = field(default_factory=_none)
    cells: np.ndarray = field(default_factory=_none)
    final_cells: np.ndarray = field(default_factory=_none)

    def __post_init__(self) -> None:
        for name, given in vars(self).items():
            convert = as_scores if name.endswith("scores") else np.asarray
            object.__setattr__(self, name, convert(given if len(given) else _none()))

    def __repr__(self) -> str:
        return f"TokenGraph({len(self.final_scores)} states, {len(self.tokens)} arcs)"

    @classmethod
    def from_text(cls, text: str, lexicon: "Lexicon") -> "TokenGraph":
        """The graph of every pronunciation of `text`. Word id `i + 1` is word `i` of `lexicon`."""
        return lexicon.chain(lexicon.word_ids(text))

    @classmethod
    def from_ngrams(cls, arpa: StrPath | NgramModel, tokens: Sequence[str]) -> "TokenGraph":
        """The graph of an `arpa` file whose words are `tokens`, of which the first is the blank.

        Each history has an arc for each token, with the back-off worked in. Every sequence
        therefore has one path, with the model's probability.
        """
        model = arpa if isinstance(arpa, NgramModel) else read_arpa(arpa)
        ids = {word: index for index, word in enumerate(model.words)}
        known = {
            token: ids.get(name, model.word_id(name))
            for token, name in enumerate(tokens)
            if token and name in model
        }
        if not known:
            sample = " ".join(model.words[3:8])
            message = f"the language model ({sample} ...) has none of the tokens as a word"
            raise InputError(f"{message}; give one trained on token sequences")
        words, width = np.array(list(known.values())), model.order - 1
        histories = np.array([([-1] * width + [model.start_id])[1:]], np.int64)
        # N-grams below the top order are numbered level after level; 0 is the empty history.
        offsets = np.cumsum([1, *model.counts[:-1]])
        state_of = np.full(offsets[-1], -1)
        state_of[model.start_id + 1 if width else 0] = 0
        parts, finals, done = [], [], 0
        while len(histories):
            check_arcs((done + len(histories)) * len(words))
            finals.append(model.log_probs(np.insert(histories, width, model.end_id, axis=1)))
            sources = np.repeat(np.arange(len(histories)), len(words))
            ngrams = np.column_stack([histories[sources], np.tile(words, len(histories))])
            scores, goal = model.log_probs(ngrams), np.zeros(len(ngrams), np.int64)
            for size in range(1, width + 1):
                found = model.find(ngrams[:, -size:])
                goal = np.where(found < 0, goal, offsets[size - 1] + found)
            goals, firsts = np.unique(goal, return_index=True)
            new = state_of[goals] < 0
            state_of[goals[new]] = done + len(histories) + np.arange(new.sum())
            arcs = done + sources, state_of[goal], np.tile(list(known), len(histories)), scores
            parts.append([column[scores > LOG_ZERO] for column in arcs])
            done, histories = done + len(histories), ngrams[firsts[new], 1:]
        sources, destinations, labels, scores = map(np.concatenate, zip(*parts, strict=True))
        final = np.concatenate(finals)
        final[final <= LOG_ZERO] = -np.inf
        return cls(sources, destinations, labels, scores * math.log(10), final * math.log(10))


def bigram_graph(allowed: np.ndarray) -> TokenGraph:
    """State `v` follows token `v`. `allowed` is a (V, V) mask, and cells index such a matrix."""
    size = len(allowed)
    sources, tokens = np.nonzero(allowed[:, 1:])
    tokens += 1
    scores, cells = (np.zeros(len(tokens)), np.zeros(size)), sources * size + tokens
    return TokenGraph(sources, tokens, tokens, *scores, tokens, cells, np.arange(size) * size)


def bigram_among(tokens: np.ndarray, size: int) -> TokenGraph:
    """`bigram_graph` with all pairs of those few of `size` tokens that occur in `tokens`."""
    used = np.union1d(tokens, [0]).astype(np.int64)
    graph = bigram_graph(np.ones((len(used), len(used)), bool))
    read, ends = used[graph.tokens], used * size
    return replace(graph, tokens=read, cells=ends[graph.sources] + read, final_cells=ends)


def with_optional_last(graph: TokenGraph, token: int) -> TokenGraph:
    """`graph`, and each of its paths that ends with `token` once more without that arc.

    The arc before takes over its word and its score, and leads to a new last state for its token.
    """
    last = np.flatnonzero(
        (graph.tokens == token) & (graph.final_scores > -np.inf)[graph.destinations]
    )
    last = last[np.argsort(graph.sources[last], kind="stable")]
    low, high = np.searchsorted(graph.sources[last], [graph.destinations, graph.destinations + 1])
    before, place = spread(low, high - low)
    order = np.argsort(graph.tokens[before], kind="stable")
    before, last = before[order], last[place[order]]
    _, firsts, ends = np.unique(graph.tokens[before], return_index=True, return_inverse=True)
    scores = (
        graph.scores[before] + graph.scores[last] + graph.final_scores[graph.destinations[last]]
    )
    added = {
        "sources": graph.sources[before],
        "destinations": len(graph.final_scores) + ends,
        "tokens": graph.tokens[before],
        "scores": scores,
        "final_scores": np.zeros(len(firsts)),
        "words": np.maximum(picked(graph.words, before, 0), picked(graph.words, last, 0)),
        "cells": picked(graph.cells, before, -1),
        "final_cells": picked(graph.final_cells, graph.destinations[before[firsts]], -1),
    }
    given = {name: old for name, old in vars(graph).items() if len(old)}
    return replace(
        graph, **{n: np.append(old, added[n].astype(old.dtype)) for n, old in given.items()}
    )
