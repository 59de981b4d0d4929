"""The fused best-path search against k2's pruned intersection, on an HLG."""

from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pytest
import torch

from snowfall_like.base.errors import InputError
from snowfall_like.decoding.best_path import StreamingSearch, fused_best_paths
from snowfall_like.decoding.search_config import SearchConfig
from snowfall_like.experiment.build_lang import build_lang
from snowfall_like.lang.kneser_ney import train_ngram
from snowfall_like.lang.lexicon import Lexicon

WORDS = ["".join(letters) for size in (2, 3) for letters in product("abcde", repeat=size)]
WIDE = SearchConfig(search_beam=1000.0, output_beam=1.0, max_active=10**6)


@pytest.fixture(scope="module")
def lang(k2, tmp_path_factory):
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, len(WORDS) + 1)
    text = [rng.choice(WORDS, 6, p=shares / shares.sum()).tolist() for _ in range(60)]
    lexicon = Lexicon.from_entries((word, list(word)) for word in WORDS)
    return build_lang(tmp_path_factory.mktemp("search") / "lang", lexicon, train_ngram(text, 3))


def noise(lang, *shape):
    generator = torch.Generator().manual_seed(0)
    return (4 * torch.randn(*shape, len(lang.tokens), generator=generator)).log_softmax(-1)


def by_k2(lang, scores, lengths, config):
    from snowfall_like.decoding.lattice import LatticeSearch

    return LatticeSearch(lang.search_graph(), config).best_paths(scores, torch.tensor(lengths))


@pytest.mark.parametrize(
    "config",
    [WIDE, replace(WIDE, lm_scale=0.4, word_penalty=-2.0), SearchConfig(1.5, 1.0)],
    ids=["wide", "word bonus", "default beams"],
)
def test_words_frames_and_scores_equal_k2s(lang, config):
    scores, lengths = noise(lang, 4, 60), [17, 60, 3, 41]
    paths = fused_best_paths(lang.search_graph(), scores, lengths, config)
    assert len(paths[1].words) > 5
    for ours, theirs in zip(paths, by_k2(lang, scores, lengths, config), strict=True):
        assert (ours.words, ours.complete) == (theirs.words, True)
        assert ours.tokens.tolist() == theirs.tokens.tolist()
        assert ours.onsets.tolist() == theirs.onsets.tolist()
        assert ours.score == pytest.approx(theirs.score, abs=1e-3)


def test_a_long_stream_in_uneven_pieces_equals_k2s_whole(lang):
    # Long enough for the history to be collected many times.
    scores, config = noise(lang, 1, 800), SearchConfig(search_beam=30.0, output_beam=1.0)
    search = StreamingSearch(lang.search_graph(), config)
    for start, end in pairwise([0, 1, 1, 8, 300, 301, 800]):
        search.advance(scores[0, start:end])
        assert len(search.best_path(final=False).tokens) == end
    (theirs,), ours = by_k2(lang, scores, [800], config), search.best_path()
    assert ours.score == pytest.approx(theirs.score, abs=1e-2)
    assert ours.words == theirs.words


@pytest.mark.parametrize("limit", [{"search_beam": 0.5}, {"max_active": 2}])
def test_each_limit_prunes_and_min_active_overrides_the_beam(lang, limit):
    graph, scores = lang.search_graph(), noise(lang, 1, 60)

    def score(**settings):
        return fused_best_paths(graph, scores, [60], replace(WIDE, **settings))[0].score

    assert score(min_active=1, **limit) < score() - 1
    assert score(min_active=10**5, search_beam=0.5) == score()


def test_a_frame_that_allows_nothing_is_passed_over_and_reported(lang):
    graph, scores = lang.search_graph(), noise(lang, 2, 20)
    scores[0, :10], scores[0, 10], scores[0, 11:] = scores[1, :10], torch.nan, scores[1, 10:19]
    broken, sound = fused_best_paths(graph, scores, [20, 19], WIDE)
    assert (broken.words, broken.complete, sound.complete) == (sound.words, False, True)


def test_the_wrong_shape_gives_both_numbers(lang):
    graph, scores = lang.search_graph(), noise(lang, 1, 5)
    with pytest.raises(InputError, match="3 tokens and the graph has 7"):
        fused_best_paths(graph, scores[..., :3], [5], WIDE)
    with pytest.raises(InputError, match="a length is 6, and log_probs has 5"):
        fused_best_paths(graph, scores, [6], WIDE)
