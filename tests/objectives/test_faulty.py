"""The numerator for transcripts with errors."""

import math
import random
from itertools import product

import pytest
import torch

from snowfall_like import (
    GraphCompiler,
    InputError,
    Lexicon,
    LossConfig,
    MmiMbrLoss,
    TokenGraph,
    Topology,
)
from snowfall_like.lang.lexicon import first_pronunciations
from snowfall_like.objectives.faulty import faulty_chain

WORDS = ["AB", "CD", "EFA", "DB", "FC"]
LEXICON = Lexicon.from_entries(
    [(word, list(word.lower())) for word in WORDS] + [("CD", ["c", "e"])]
)
SIZE = len(LEXICON.tokens)
COMPILER = GraphCompiler(LEXICON, [" ".join(pair) for pair in product(WORDS, WORDS)])
STRICT, LOOSE = (LossConfig(mbr_weight=0, transcript_errors=rate) for rate in (0, 0.3))


def heard(text):
    """Each token for a frame, and then two blanks."""
    tokens = [label for token in first_pronunciations(LEXICON, text) for label in (token, 0, 0)]
    return torch.eye(SIZE)[tokens]


def loss_and_gradient(config, spoken, written, engine="fused", sureness=20):
    x = (sureness * heard(spoken)).log_softmax(1)[None].requires_grad_()
    mmi = MmiMbrLoss(COMPILER, config, engine)(x, [x.shape[1]], [written]).mmi
    return mmi.item(), torch.autograd.grad(mmi, x)[0][0]


def test_the_paths_and_their_penalties_are_the_transcribers():
    graph = faulty_chain(LEXICON, ["AB", "DB"], 20, 0.3, -torch.ones(SIZE, SIZE).numpy())
    names, found, open_paths = [*LEXICON.tokens, "*"], {}, [(0, "", 0.0)]
    while open_paths:
        state, read, score = open_paths.pop()
        found[read] = found.get(read, 0) + math.exp(score + graph.final_scores[state])
        for arc in (graph.sources == state).nonzero()[0]:
            token = names[graph.tokens[arc]]
            open_paths.append((graph.destinations[arc], read + token, score + graph.scores[arc]))
    omitted, added = 0.1 / 10, 0.1 * math.exp(-2)
    replaced = omitted * math.exp(-2)
    assert found["abdb"] == pytest.approx(1)
    assert found["ab*db"] == found["*abdb"] == found["abdb*"] == pytest.approx(omitted)
    assert found["ab"] == found["db"] == pytest.approx(added)
    assert found["ab*"] == pytest.approx(replaced + omitted * added)
    assert found[""] == 0


@pytest.mark.parametrize("written", ["AB FC EFA", "AB EFA", "AB CD FC EFA", "FC CD EFA DB"])
def test_a_wrong_word_no_longer_pulls_against_what_was_said(written, engine):
    strict, loose = (loss_and_gradient(c, "AB CD EFA", written, engine) for c in (STRICT, LOOSE))
    assert strict[1].abs().sum() > 3 and loose[1].abs().sum() < strict[1].abs().sum() / 5
    assert 0 < loose[0] < strict[0]


@pytest.mark.parametrize("written", ["AB FC EFA", "AB EFA"])
@pytest.mark.parametrize("term", ["ctc", "posterior", "smbr", "mpe"])
def test_no_other_term_learns_a_wrong_word(term, written):
    def gradient(rate):
        """The first word is unclear, and the rest is plainly CD EFA."""
        x = torch.cat([4 * heard("AB"), 12 * heard("CD EFA")])[None].double().requires_grad_()
        risk = {} if term == "ctc" else dict(risk=term, acoustic_scale=0.3)
        criterion = MmiMbrLoss(COMPILER, LossConfig(transcript_errors=rate, **risk))
        arguments = x.log_softmax(2), [x.shape[1]], [written]
        loss = criterion.ctc(*arguments).total if term == "ctc" else criterion(*arguments).mbr
        return torch.autograd.grad(loss, x)[0][0]

    strict, loose = gradient(0), gradient(0.3)
    right, wrong = slice(0, 4), slice(6, 10)
    assert loose[wrong].abs().sum() < strict[wrong].abs().sum() / 5
    assert loose[right].abs().sum() > 0.8 * strict[right].abs().sum()


def test_a_wrong_word_is_given_no_margin():
    def margin(rate, written):
        configs = (LossConfig(mbr_weight=0, transcript_errors=rate, boost=b) for b in (0, 1))
        plain, boosted = (loss_and_gradient(c, "AB CD EFA", written, sureness=8) for c in configs)
        return plain[0] - boosted[0]

    assert margin(0.3, "AB CD EFA") == pytest.approx(margin(0, "AB CD EFA"), rel=0.1)
    assert margin(0.3, "AB EFA") < margin(0, "AB EFA") - 2


def test_an_untrained_network_learns_from_the_text_as_it_stands():
    gradients = [
        loss_and_gradient(config, "AB CD EFA", "AB CD EFA", sureness=0)[1].flatten()
        for config in (STRICT, LOOSE)
    ]
    assert torch.cosine_similarity(*gradients, dim=0) > 0.9


def test_a_batch_gives_each_utterance_its_own_loss_and_the_risk_keeps_the_text():
    rng, texts = random.Random(0), ["AB CD EFA DB", "", "FC"]
    lengths = [rng.randint(12, 30) for _ in texts]
    x = 3 * torch.randn(3, 30, SIZE, generator=torch.Generator().manual_seed(0)).double()
    criterion = MmiMbrLoss(COMPILER, LossConfig(transcript_errors=0.2))
    together = criterion(x, lengths, texts)
    alone = [criterion(x[n : n + 1, :t], [t], [texts[n]]).mmi for n, t in enumerate(lengths)]
    torch.testing.assert_close(together.mmi_terms, torch.stack(alone))
    torch.testing.assert_close(together.mbr, MmiMbrLoss(COMPILER)(x, lengths, texts).mbr)


def test_the_filler_reads_a_word_that_has_no_tokens():
    lexicon = Lexicon.from_entries([("A", "a"), ("B", "b")], ["<blk>", "a", "b"])
    config = LossConfig(mbr_weight=0, transcript_errors=0.3)
    x = (20.0 * torch.eye(3)[None, [1, 0, 2, 0, 1]]).log_softmax(2).requires_grad_()
    out = MmiMbrLoss(GraphCompiler(lexicon, ["A B"]), config)(x, [5], ["A OTHER A"])
    assert not out.dropped and out.mmi < 10  # without the filler, the b would cost 20


def test_what_has_no_filler_is_refused():
    loop = TokenGraph([0], [0], [1], [0.0], [0.0])
    with pytest.raises(InputError, match="needs the bigram"):
        MmiMbrLoss(COMPILER, LOOSE, denominator=loop)
    with pytest.raises(InputError, match="CTC's topologies"):
        MmiMbrLoss(GraphCompiler(LEXICON, [], Topology.from_arcs([(0, 0, 1, 1)])), LOOSE)
    with pytest.raises(ValueError, match="needs the texts"):
        MmiMbrLoss(COMPILER, LOOSE)(torch.zeros(1, 2, SIZE), [2], numerators=[loop])
    with pytest.raises(InputError, match="transcript_errors"):
        LossConfig(transcript_errors=30)
