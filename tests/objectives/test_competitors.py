"""Competitors from a word n-gram model, and the pruning of that model."""

import itertools
import math
import random
from dataclasses import replace

import numpy as np
import pytest
import torch

from snowfall_like import GraphCompiler, InputError, Lexicon, LossConfig, MmiMbrLoss
from snowfall_like.lm.arpa import write_arpa
from snowfall_like.lm.kneser_ney import train_ngram
from snowfall_like.lm.pruning import pruned
from snowfall_like.objectives import competitors

LEXICON = Lexicon.from_entries([("A", "a"), ("B", "b"), ("C", "c"), ("D", "d")])
TEXT = [["A", "B"]] * 30 + [["B", "A"]] * 3 + [["A", "C"]] * 10 + [["A"], ["B", "B"]]
EXACT = LossConfig(lm_scale=0.5, labels="tokens", search_beam=1e4, output_beam=1e4)


def best_scores(compiler, length):
    """Each sentence of that many words, with its best path's score. A word has one token."""
    graph, reached = compiler.grammar.graph(1.0), {((), 0): 0.0}
    for _ in range(length):
        onwards = {}
        for (words, state), score in reached.items():
            for arc in np.flatnonzero(graph.sources == state):
                key = (*words, LEXICON.words[graph.words[arc] - 1]), graph.destinations[arc]
                onwards[key] = max(onwards.get(key, -math.inf), score + graph.scores[arc])
        reached = onwards
    ends = sorted((s + graph.final_scores[state], words) for (words, state), s in reached.items())
    return {words: score for score, words in ends}


@pytest.mark.parametrize("size", [0, 15, 80, 10**6])
@pytest.mark.parametrize("order", [1, 2, 4])
def test_a_pruned_model_is_normalised_and_keeps_its_probabilities(order, size):
    rng, words = random.Random(0), list("ABCDEF")
    text = [rng.choices(words, [9, 6, 4, 2, 1, 1], k=rng.randint(1, 6)) for _ in range(200)]
    model = train_ngram(text, order)
    small = pruned(model, np.array([word != "F" for word in model.words]), size)
    assert sum(small.counts[1:]) <= size and (size == 10**6) <= (small.order == order)
    for n in range(2, small.order + 1):
        ngrams = small.ngrams(n)
        assert model.word_id("F") not in ngrams
        assert small.levels[n - 1].log_probs == pytest.approx(model.log_probs(ngrams))
    ids = [model.start_id, *map(model.word_id, words)]
    for history in itertools.product(ids, repeat=small.order - 1):
        rows = np.array([[*history, word] for word in range(len(model.words))])
        assert (10 ** small.log_probs(rows)).sum() == pytest.approx(1, abs=1e-4)


def test_pruning_keeps_what_matters_most():
    model = train_ngram(TEXT, 2)
    sizes = [pruned(model, np.ones(len(model.words), bool), n) for n in (0, 3, 100)]
    none, few, every = (small.perplexity(TEXT).perplexity for small in sizes)
    assert every == pytest.approx(model.perplexity(TEXT).perplexity, rel=1e-4)
    assert few < (none + every) / 2 < none


def test_the_graph_has_the_models_scores_and_every_spoken_word(tmp_path):
    model = train_ngram(TEXT, 2)
    write_arpa(model, tmp_path / "lm.arpa")
    found = best_scores(GraphCompiler(LEXICON, ["A D"], lm=tmp_path / "lm.arpa"), 2)
    for words in ("A", "B"), ("A", "C"), ("C", "C"):
        assert found[words] == pytest.approx(model.score(words) * math.log(10), abs=1e-3)
    assert -30 < found["A", "D"] < -15


def test_a_rare_word_competes_only_if_it_is_spoken(monkeypatch):
    monkeypatch.setattr(competitors, "_COMMON_WORDS", 2)
    for spoken, words in ("A", "AB"), ("C", "ABC"):
        found = best_scores(GraphCompiler(LEXICON, [spoken], lm=train_ngram(TEXT, 2)), 1)
        assert sorted(found) == [(word,) for word in words]


def test_the_risk_is_large_where_the_model_prefers_a_wrong_word():
    scores = torch.full((1, 2, len(LEXICON.tokens)), -30.0, dtype=torch.float64)
    a, b, c = map(LEXICON.tokens.index, "abc")
    scores[0, 0, a] = scores[0, 1, b] = scores[0, 1, c] = 0
    compiler = GraphCompiler(LEXICON, ["A B", "A C"], lm=train_ngram(TEXT, 2))
    criterion = MmiMbrLoss(compiler, EXACT)
    likely, unlikely = (criterion(scores, [2], [text]).mbr.item() for text in ("A B", "A C"))
    assert likely + unlikely == pytest.approx(2) and unlikely > 1.2 * likely
    assert torch.autograd.gradcheck(
        lambda x: criterion(x, [2], ["A C"]).mbr, scores.requires_grad_(), eps=1e-2, atol=1e-3
    )


def test_mwer_weighs_its_hypotheses_by_the_model():
    scores = torch.full((1, 2, len(LEXICON.tokens)), -200.0, dtype=torch.float64)
    a, b, c, d = map(LEXICON.tokens.index, "abcd")
    scores[0, 0, a] = scores[0, 1, b] = scores[0, 1, c] = scores[0, 1, d] = 0
    model = train_ngram(TEXT, 2)
    compiler = GraphCompiler(LEXICON, ["A B", "A C", "A D"], lm=model)
    criterion = MmiMbrLoss(compiler, replace(EXACT, risk="mwer", nbest=3))
    weights = {word: 10 ** (model.score(["A", word]) / 2) for word in "BC"}
    weights["D"] = (10 ** (model.scores(["A"])[0] + model.scores(["D"])[1]) * 1e-7) ** 0.5
    for word, weight in weights.items():
        errors = criterion(scores, [2], [f"A {word}"]).mbr.item()
        assert 1 - errors == pytest.approx(weight / sum(weights.values()), rel=1e-3)


def test_no_ngrams_leave_the_transcripts_unigram():
    lms = {}, dict(lm=train_ngram(TEXT, 2), lm_ngrams=0)
    plain, without = (best_scores(GraphCompiler(LEXICON, ["A D"], **lm), 2) for lm in lms)
    assert without == plain and len(plain) == 4


def test_what_cannot_work_is_refused():
    with pytest.raises(InputError, match="shares no word"):
        GraphCompiler(LEXICON, ["A"], lm=train_ngram([["X", "Y"]]))
    with pytest.raises(InputError, match="negative"):
        GraphCompiler(LEXICON, ["A"], lm=train_ngram(TEXT), lm_ngrams=-1)
