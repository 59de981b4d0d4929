"""G, from which the risk's competitors come: the transcripts' unigram, or the decoder's LM.

Each has `graph(lm_scale)`, which is L∘G with the lexicon's word ids, and `log_prob(word_ids)`.
"""

import math
from collections import Counter
from dataclasses import replace
from typing import TypeVar

import numpy as np

from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.token_graph import TokenGraph
from snowfall_like.lang.grammar import Grammar
from snowfall_like.lang.lexicon import Lexicon
from snowfall_like.lang.lexicon_grammar import compose_lexicon
from snowfall_like.lm.ngram_model import NgramModel
from snowfall_like.lm.pruning import pruned

LM_NGRAMS = 300_000
_Scored = TypeVar("_Scored", bound=Graph | TokenGraph)
_COMMON_WORDS = 15_000
# Every transcript must be among its competitors, also one with a word that the model lacks.
_RAREST = math.log(1e-7)


class Unigram:
    """From the counts of word ids in so many sentences. With none, it is flat over the lexicon."""

    def __init__(self, lexicon: Lexicon, words: Counter[int], sentences: int) -> None:
        counts = np.append(0, np.full(len(lexicon.words), 0.0 if words else 1.0))
        counts[list(words)] = list(words.values())
        total = counts.sum() + max(sentences, 1)
        with np.errstate(divide="ignore"):
            self._log_probs = np.log(counts / total)
        self._lexicon, self._log_end = lexicon, float(np.log(max(sentences, 1) / total))

    def log_prob(self, word_ids: list[int]) -> float:
        return float(self._log_probs[word_ids].sum()) + self._log_end

    def graph(self, lm_scale: float) -> TokenGraph:
        """A prefix tree whose words all lead back to its root."""
        children: dict[tuple[int, int], int] = {}
        # The best word under each node. Paying for it on the way down lets a beam prune early.
        promise = [0.0]
        closing = []
        for word in np.flatnonzero(np.isfinite(self._log_probs)):
            for tokens, log_prob in self._lexicon.pronunciations(self._lexicon.words[word - 1]):
                node, score = 0, lm_scale * self._log_probs[word] + log_prob
                for token in tokens[:-1]:
                    node = children.setdefault((node, token), len(promise))
                    if node == len(promise):
                        promise.append(score)
                    promise[node] = max(promise[node], score)
                closing.append((node, 0, tokens[-1], word, score))

        inner = [(node, to, token, 0, promise[to]) for (node, token), to in children.items()]
        table = np.array(inner + closing)
        source, target, token_ids, words = table[:, :4].astype(np.int64).T
        final = np.full(len(promise), -np.inf)
        final[0] = lm_scale * self._log_end
        scores = table[:, 4] - np.array(promise)[source]
        return TokenGraph(source, target, token_ids, scores, final, words)


class PrunedLm:
    """`model`, cut down for a quick search to its likeliest words and the `spoken` word ids."""

    def __init__(
        self, lexicon: Lexicon, model: NgramModel, spoken: list[int], max_ngrams: int
    ) -> None:
        model.check_shares_words(lexicon.words)
        ids = {word: index for index, word in enumerate(lexicon.words, 1)}
        known = np.array([ids[lexicon.resolve(w)] if w in lexicon else 0 for w in model.words])
        known[[model.start_id, model.end_id]] = 0
        likeliest = known[np.argsort(-model.levels[0].log_probs, kind="stable")]
        kept = np.unique([0, *likeliest[likeliest > 0][:_COMMON_WORDS], *spoken])
        own = np.zeros(len(ids) + 1, np.int32)
        own[kept] = np.arange(len(kept))

        self._lexicon, self._model = lexicon, pruned(model, own[known] > 0, max_ngrams)
        grammar = Grammar.from_ngrams(self._model, own[known]).with_unigrams(own[spoken], _RAREST)
        words = ["<eps>", *(lexicon.words[index - 1] for index in kept[1:])]
        graph = compose_lexicon(lexicon, words, grammar)
        self._graph = replace(graph, words=kept[graph.words])

    def log_prob(self, word_ids: list[int]) -> float:
        words = [self._lexicon.words[index - 1] for index in word_ids]
        lacked = [word not in self._model for word in words] + [False]
        return float(np.where(lacked, _RAREST, math.log(10) * self._model.scores(words)).sum())

    def graph(self, lm_scale: float) -> TokenGraph:
        return scaled(self._graph, lm_scale)


def scaled(graph: _Scored, factor: float) -> _Scored:
    return replace(graph, scores=factor * graph.scores, final_scores=factor * graph.final_scores)
