"""The risk's competitors from the decoder's language model, cut down for a quick search."""

import math
from dataclasses import replace

import numpy as np

from snowfall_like.graphs.token_graph import TokenGraph
from snowfall_like.lang.grammar import Grammar
from snowfall_like.lang.lexicon import Lexicon
from snowfall_like.lang.lexicon_grammar import compose_lexicon
from snowfall_like.lm.ngram_model import NgramModel
from snowfall_like.lm.pruning import pruned

_COMMON_WORDS = 15_000
# Every transcript must be among its competitors, also one with a word that the model lacks.
_RAREST = math.log(1e-7)


def competitor_graph(
    lexicon: Lexicon, model: NgramModel, spoken: np.ndarray, max_ngrams: int
) -> TokenGraph:
    """L∘G over the `spoken` word ids and the model's likeliest words, with the lexicon's ids."""
    model.check_shares_words(lexicon.words)
    ids = {word: index for index, word in enumerate(lexicon.words, 1)}
    known = np.array([ids[lexicon.resolve(w)] if w in lexicon else 0 for w in model.words])
    known[[model.start_id, model.end_id]] = 0
    likeliest = known[np.argsort(-model.levels[0].log_probs, kind="stable")]
    kept = np.unique([0, *likeliest[likeliest > 0][:_COMMON_WORDS], *spoken])
    own = np.zeros(len(ids) + 1, np.int32)
    own[kept] = np.arange(len(kept))

    grammar = Grammar.from_ngrams(pruned(model, own[known] > 0, max_ngrams), own[known])
    words = ["<eps>", *(lexicon.words[index - 1] for index in kept[1:])]
    graph = compose_lexicon(lexicon, words, grammar.with_unigrams(own[spoken], _RAREST))
    return replace(graph, words=kept[graph.words])


def word_loop(lexicon: Lexicon, log_probs: np.ndarray, log_end: float) -> TokenGraph:
    """L composed with a unigram G: a prefix tree whose words all lead back to its root.

    `log_probs[i + 1]` belongs to `lexicon.words[i]`. Words with -inf are left out.
    """
    children: dict[tuple[int, int], int] = {}
    # The best word under each node. Paying for it on the way down lets a beam prune early.
    promise = [0.0]
    closing = []
    for word in np.flatnonzero(np.isfinite(log_probs)):
        for tokens, log_prob in lexicon.pronunciations(lexicon.words[word - 1]):
            node, score = 0, log_probs[word] + log_prob
            for token in tokens[:-1]:
                node = children.setdefault((node, token), len(promise))
                if node == len(promise):
                    promise.append(score)
                promise[node] = max(promise[node], score)
            closing.append((node, 0, tokens[-1], word, score))

    inner = [(node, child, token, 0, promise[child]) for (node, token), child in children.items()]
    table = np.array(inner + closing)
    source, target, token_ids, words = table[:, :4].astype(np.int64).T
    final = np.full(len(promise), -np.inf)
    final[0] = log_end
    scores = table[:, 4] - np.array(promise)[source]
    return TokenGraph(source, target, token_ids, scores, final, words)
