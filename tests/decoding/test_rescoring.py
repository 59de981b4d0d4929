"""Rescored lattices against the n-gram model's own score of each sentence."""

import math

import numpy as np
import pytest
import torch

from snowfall_like.decoding.decoder import DecodeConfig, Decoder
from snowfall_like.experiment.adapt import adapt_lang
from snowfall_like.experiment.build_lang import build_lang
from snowfall_like.graphs.grammar import Grammar
from snowfall_like.graphs.lang_dir import GRAMMAR_FILE
from snowfall_like.lang.kneser_ney import train_ngram
from snowfall_like.lang.lexicon import Lexicon
from snowfall_like.lattices.nbest import as_lattice, nbest
from snowfall_like.lattices.rescoring import Rescorer
from snowfall_like.lattices.word_lattice import Weights, best_words

WEIGHTS = Weights(1.0, 0.0)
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
def lang(k2, tmp_path_factory):
    # Pruned hard, so that backing off often beats the explicit n-gram in G.
    small = train_ngram(text(0, 200), 3, max_ngrams=45)
    return build_lang(tmp_path_factory.mktemp("lang"), Lexicon.from_entries(ENTRIES), small)


def first_pass(lang):
    scores = 2 * torch.randn(1, 9, len(lang.tokens), generator=torch.Generator().manual_seed(1))
    scores[..., lang.tokens.index("SPN")] = -100
    decoder = Decoder(lang, DecodeConfig(search_beam=50.0, output_beam=9.0))
    return decoder.decode_all(
        scores.log_softmax(-1), torch.tensor([9]), keep_lattices=True
    ).lattices[0]


def rescorer_for(lang, model, base=None):
    base = base or lang
    grammar = Grammar.load(base.folder / GRAMMAR_FILE, len(base.words))
    return Rescorer(lang.words, grammar, base.words, model)


@pytest.mark.parametrize("order", [1, 2, 4])
@pytest.mark.parametrize("as_list", [False, True])
def test_the_lm_score_is_replaced_and_pronunciations_stay(lang, order, as_list):
    large = train_ngram(([word.lower() for word in line] for line in text(1, 300)), order)
    lattice = first_pass(lang)
    if as_list:
        lattice = as_lattice(nbest(lattice, WEIGHTS, 40))
    rescored = rescorer_for(lang, large).add_scores(lattice, (-1, 1), WEIGHTS, math.inf, 10_000)
    found = nbest(rescored, WEIGHTS, 40)
    assert len(found) == 40
    for hypothesis in found:
        words = [lang.words[word] for word in hypothesis.words]
        expected = math.log(10) * large.score(words) + pronunciation_score(words)
        assert hypothesis.graph == pytest.approx(expected, abs=2e-3), words


def test_the_bound_on_histories_holds_and_keeps_the_best(lang):
    rescorer, lattice = rescorer_for(lang, train_ngram(text(1, 300), 4)), first_pass(lang)
    full, bounded = (rescorer.add_scores(lattice, (-1, 1), WEIGHTS, 99.0, n) for n in (9999, 3))
    assert bounded.num_states <= 3 * lattice.num_states < full.num_states
    assert best_words(bounded, WEIGHTS) == best_words(full, WEIGHTS)


def test_a_boost_outlasts_rescoring(lang, tmp_path):
    (tmp_path / "boost.txt").write_text("C\n")
    boosted = adapt_lang(lang, None, tmp_path / "boost.txt", tmp_path / "lang")
    large = train_ngram(text(1, 300), 4)
    rescorer = rescorer_for(boosted, large, base=lang)
    rescored = rescorer.add_scores(first_pass(boosted), (-1, 1), WEIGHTS, math.inf, 10_000)
    bonuses = {}
    for hypothesis in nbest(rescored, WEIGHTS, 200):
        words = [boosted.words[word] for word in hypothesis.words]
        plain = math.log(10) * large.score(words) + pronunciation_score(words)
        bonuses.setdefault("C" in words, []).append(hypothesis.graph - plain)
    assert min(bonuses[True]) > 0.5
    assert bonuses[False] == pytest.approx([0.0] * len(bonuses[False]), abs=2e-3)
