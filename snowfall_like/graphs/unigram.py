"""L composed with a unigram G: a prefix tree whose words all lead back to its root."""

import numpy as np

from snowfall_like.graphs.token_graph import TokenGraph
from snowfall_like.lang.lexicon import Lexicon


def word_loop(lexicon: Lexicon, log_probs: np.ndarray, log_end: float) -> TokenGraph:
    """`log_probs[i + 1]` belongs to `lexicon.words[i]`. Words with -inf are left out."""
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
