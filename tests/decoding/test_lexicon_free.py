from itertools import groupby, product

import numpy as np
import pytest

from snowfall_like.decoding.decode_config import SearchConfig
from snowfall_like.decoding.lexicon_free import TokenSpeller, bigram_graph
from snowfall_like.decoding.search import Search


@pytest.mark.parametrize("seed", range(6))
def test_the_best_tokens_under_p_are_found(seed):
    rng = np.random.default_rng(seed)
    frames, bigram = np.log(rng.dirichlet([1] * 3, 6)), np.log(rng.dirichlet([0.5] * 3, 3))
    scored = []
    for alignment in product(range(3), repeat=6):
        tokens = [token for token, _ in groupby(alignment) if token]
        prior = bigram[[0, *tokens], [*tokens, 0]].sum()
        scored.append((frames[range(6), alignment].sum() + 0.7 * prior + 0.5 * len(tokens), tokens))
    config = SearchConfig(lm_scale=0.7, word_penalty=-0.5)
    path = Search(bigram_graph(bigram, "standard"), config).advance(frames).best_path()
    assert (pytest.approx(path.score, abs=1e-4), path.words) == max(scored)


@pytest.mark.parametrize("topology, expected", [("standard", [1]), ("modified", [1, 1])])
def test_only_the_modified_topology_doubles_a_token_without_a_blank(topology, expected):
    graph, frames = bigram_graph(np.zeros((2, 2)), topology), np.log([[0.01, 0.99]] * 2)
    path = Search(graph, SearchConfig(word_penalty=-1.0)).advance(frames).best_path()
    assert path.words == expected


def test_tokens_become_words_if_they_mark_them():
    assert TokenSpeller(["<blk>", "A", "|", "<s>"], 2)([1, 1, 2, 2, 1, 3]) == [
        ("AA", (1, 1)),
        ("A", (1,)),
        ("", (3,)),
    ]
    assert TokenSpeller(["<blk>", "▁TH", "E", "▁"], 0)([1, 2, 3, 2]) == [
        ("THE", (1, 2)),
        ("E", (3, 2)),
    ]
    assert TokenSpeller(["<blk>", "DH", "AH"], 0)([1, 2]) == [("DH", (1,)), ("AH", (2,))]
