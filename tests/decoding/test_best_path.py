"""The fused best-path search against k2's pruned intersection, on an HLG."""

from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pytest
import torch

from snowfall_like import InputError, Lang
from snowfall_like.decoding.decode_config import SearchConfig
from snowfall_like.decoding.lattices.lattice import Weights
from snowfall_like.decoding.search import Search
from snowfall_like.lang.lexicon import Lexicon
from snowfall_like.lm.kneser_ney import train_ngram

WORDS = ["".join(letters) for size in (2, 3) for letters in product("abcde", repeat=size)]
WIDE = SearchConfig(search_beam=1000.0, output_beam=1.0, max_active=10**6)


@pytest.fixture(scope="module")
def lang():
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, len(WORDS) + 1)
    text = [rng.choice(WORDS, 6, p=shares / shares.sum()).tolist() for _ in range(60)]
    lexicon = Lexicon.from_entries((word, list(word)) for word in WORDS)
    return Lang.build(lexicon, train_ngram(text, 3))


def noise(lang, *shape):
    generator = torch.Generator().manual_seed(0)
    return (4 * torch.randn(*shape, len(lang.tokens), generator=generator)).log_softmax(-1).numpy()


def best(lang, scores, config):
    return Search(lang.search_graph(), config).advance(scores).best_path()


def by_k2(k2, lang, scores, config):
    """k2's own best path: its words, its token and onset on each frame, and its score."""
    graph = k2.create_fsa_vec([lang.search_graph().to_k2()])
    graph.scores = config.lm_scale * graph.scores - config.word_penalty * (graph.aux_labels > 0)
    segments = torch.tensor([[0, 0, len(scores)]], dtype=torch.int32)
    dense = k2.DenseFsaVec(torch.from_numpy(scores)[None], segments)
    path = k2.shortest_path(k2.intersect_dense_pruned(graph, dense, *config.beams), True)[0]
    words, onsets = path.aux_labels[path.aux_labels > 0], path.phones[:-1] > 0
    return words.tolist(), path.labels[:-1].tolist(), onsets.tolist(), path.scores.sum().item()


@pytest.mark.parametrize(
    "config",
    [WIDE, replace(WIDE, lm_scale=0.4, word_penalty=-2.0), SearchConfig(1.5, 1.0)],
    ids=["wide", "word bonus", "default beams"],
)
def test_words_frames_and_scores_equal_k2s(k2, lang, config):
    for scores, length in zip(noise(lang, 4, 60), [17, 3, 41, 60], strict=True):
        ours = best(lang, scores[:length], config)
        *theirs, score = by_k2(k2, lang, scores[:length], config)
        assert [ours.words, ours.tokens.tolist(), ours.onsets.tolist()] == theirs
        assert (ours.score, ours.complete) == (pytest.approx(score, abs=1e-3), True)
    assert len(ours.words) > 5


def test_a_long_stream_in_uneven_pieces_equals_the_lattices_best(lang):
    # Long enough for the history to be collected many times.
    scores, config = noise(lang, 800), SearchConfig(search_beam=30.0, output_beam=1.0)
    search = Search(lang.search_graph(), config)
    for start, end in pairwise([0, 1, 1, 8, 300, 301, 800]):
        assert len(search.advance(scores[start:end]).best_path(final=False).tokens) == end
    ours, (theirs,) = search.best_path(), replace(search.lattice(), symbols=range(999)).nbest(1)
    assert (ours.words, ours.score) == ([*theirs.words], pytest.approx(theirs.score, abs=1e-2))


@pytest.mark.parametrize("limit", [{"search_beam": 0.5}, {"max_active": 2}])
def test_each_limit_prunes_and_min_active_overrides_the_beam(lang, limit):
    def score(**settings):
        return best(lang, noise(lang, 60), replace(WIDE, **settings)).score

    assert score(min_active=1, **limit) < score() - 1
    assert score(min_active=10**5, search_beam=0.5) == score()


def test_a_frame_that_allows_nothing_is_passed_over_and_reported(lang):
    scores = noise(lang, 19)
    broken, sound = best(lang, np.insert(scores, 10, np.nan, 0), WIDE), best(lang, scores, WIDE)
    assert (broken.words, broken.complete, sound.complete) == (sound.words, False, True)


def test_the_wrong_shape_gives_both_numbers(lang):
    with pytest.raises(InputError, match="3 tokens and the graph has 7"):
        best(lang, noise(lang, 5)[:, :3], WIDE)


def test_skipping_blank_frames_changes_nothing(lang):
    scores = noise(lang, 200)
    scores[np.random.default_rng(0).random(200) < 0.7, 1:] -= 60
    skipping, plain = (best(lang, scores, SearchConfig(min_active=least)) for least in (0, 1))
    assert (skipping.words, skipping.score) == (plain.words, pytest.approx(plain.score))
    assert skipping.tokens.tolist() == plain.tokens.tolist() and len(plain.words) > 5


def test_a_scaled_beam_follows_each_weight_from_the_one_that_was_given():
    config = SearchConfig(lm_scale=0.5, scale_beam=True)
    beams = [config.steered_by(Weights(scale)).beams[0] for scale in (0.1, 0.5, 0.8, 2)]
    assert beams == [8, 10, 16, 20]
