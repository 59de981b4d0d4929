"""Rescored lattices against the n-gram model's own score of each sentence."""

import math

import numpy as np
import pytest
import torch

from snowfall_like import Decoder, Lang, Lexicon
from snowfall_like.decoding.lattices.rescoring import Rescorer
from snowfall_like.lm.arpa import write_arpa
from snowfall_like.lm.kneser_ney import train_ngram

# Each word has one pronunciation, so that a sentence's pronunciation score is known.
ENTRIES = [
    ("A", "a", 0.5),
    ("B", "b", 1.0),
    ("BE", "b", 0.25),
    ("CAB", "c a b", 0.8),
    ("C", "c", 1.0),
]


def text(seed, count):
    rng, words = np.random.default_rng(seed), [word for word, _, _ in ENTRIES]
    follows = rng.dirichlet([0.4] * 5, 5)
    for _ in range(count):
        chain = [rng.integers(5)]
        while rng.random() < 0.8:
            chain.append(rng.choice(5, p=follows[chain[-1]]))
        yield [words[index] for index in chain]


def pronunciation_score(words):
    return sum(math.log(p) for word in words for name, _, p in ENTRIES if name == word)


@pytest.fixture(scope="module")
def lang():
    # Pruned hard, so that backing off often beats the explicit n-gram in G.
    small = train_ngram(text(0, 200), 3, max_ngrams=45)
    return Lang.build(Lexicon.from_entries(ENTRIES), small)


def first_pass(lang, **settings):
    scores = 2 * torch.randn(1, 9, len(lang.tokens), generator=torch.Generator().manual_seed(1))
    scores[..., lang.tokens.index("SPN")] = -100
    return Decoder(lang, search_beam=50, output_beam=9, **settings).lattice(scores.log_softmax(-1))


def rescorer_for(lang, model):
    return Rescorer(lang.words, lang.grammar, lang.words, model)


@pytest.mark.parametrize("order", [1, 2, 4])
@pytest.mark.parametrize("as_list", [False, True])
def test_the_lm_score_is_replaced_and_pronunciations_stay(lang, order, as_list):
    large = train_ngram(([word.lower() for word in line] for line in text(1, 300)), order)
    lattice = first_pass(lang)
    if as_list:
        lattice = lattice.only(lattice.paths(40))
    rescored = rescorer_for(lang, large).add_scores(lattice, (-1, 1), math.inf, 10_000)
    found = rescored.nbest(40)
    assert len(found) == 40
    for hypothesis in found:
        words = hypothesis.words
        expected = math.log(10) * large.score(words) + pronunciation_score(words)
        assert hypothesis.graph == pytest.approx(expected, abs=2e-3), words


def test_the_bound_on_histories_holds_and_keeps_the_best(lang):
    rescorer, lattice = rescorer_for(lang, train_ngram(text(1, 300), 4)), first_pass(lang)
    full, bounded = (rescorer.add_scores(lattice, (-1, 1), 99.0, n) for n in (9999, 3))
    assert bounded.num_states <= 3 * lattice.num_states < full.num_states
    assert bounded.best_words() == full.best_words()


def test_a_boost_outlasts_rescoring(lang, tmp_path):
    (tmp_path / "boost.txt").write_text("C\n")
    write_arpa(large := train_ngram(text(1, 300), 4), tmp_path / "large.arpa")
    rescored = first_pass(lang, boost=tmp_path / "boost.txt", rescore_lm=tmp_path / "large.arpa")
    bonuses = {}
    for hypothesis in rescored.nbest(200):
        words = hypothesis.words
        plain = math.log(10) * large.score(words) + pronunciation_score(words)
        bonuses.setdefault("C" in words, []).append(hypothesis.graph - plain)
    assert min(bonuses[True]) > 0.5
    assert bonuses[False] == pytest.approx([0.0] * len(bonuses[False]), abs=2e-3)
