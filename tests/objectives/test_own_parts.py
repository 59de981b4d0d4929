"""The loss with a user's own denominator, numerators, risk, topology, competitors or columns."""

import numpy as np
import pytest
import torch

from snowfall_like import (
    Graph,
    GraphCompiler,
    InputError,
    Lang,
    Lexicon,
    LossConfig,
    MmiMbrLoss,
    TokenGraph,
    Topology,
    intersect,
)
from snowfall_like.lm.kneser_ney import train_ngram
from tests.objectives.enumeration import LEXICON, SIZE, TRANSCRIPTS, Utterance

TEXTS, LENGTHS = ["AB BEE", "A AB", "", "BB"], [4, 5, 2, 3]
WIDE = dict(lattice_beam=1e4, search_beam=1e4, output_beam=1e4)
COMPILER = GraphCompiler(LEXICON, TRANSCRIPTS)
MMI = LossConfig(mbr_weight=0, **WIDE)
CLOSE = dict(atol=2e-5, rtol=2e-5)


def scores(size=SIZE):
    x = torch.randn(4, 5, size, generator=torch.Generator().manual_seed(0))
    return x.double().log_softmax(2).requires_grad_()


def results(criterion, **arguments):
    x = scores()
    out = criterion(x, LENGTHS, **{"texts": TEXTS} | arguments)
    gradients = torch.autograd.grad(out.total, (x, criterion.bigram.logits))
    return out.mmi_terms, out.mbr_terms, *gradients


@pytest.mark.parametrize("expanded", [False, True])
@pytest.mark.parametrize("topology", ["standard", "modified"])
def test_a_trigram_denominator_equals_enumeration(expanded, topology, engine):
    model = train_ngram([list("abb"), list("ba"), list("aab"), ["SPN"]], 3)
    graph = TokenGraph.from_ngrams(model, LEXICON.tokens)
    graph = Topology(topology).expand(graph) if expanded else graph
    config = LossConfig(competitors="bigram", lm_scale=0.5, **WIDE)
    compiler = GraphCompiler(LEXICON, TRANSCRIPTS, topology)
    mmi, mbr, to_scores, to_bigram = results(
        MmiMbrLoss(compiler, config, engine, denominator=graph)
    )
    x, wanted = scores(), []
    for n, (text, frames) in enumerate(zip(TEXTS, LENGTHS, strict=True)):
        paths = Utterance(text, frames, topology)
        lm = [model.score([LEXICON.tokens[t] for t in tokens]) for tokens in paths.spellings]
        lm = torch.tensor(lm) * torch.tensor(10.0).log()
        heard, spoken = paths.acoustic(x[n, :frames]), paths.spoken_as(paths.words)
        gap = [paths.posteriors(heard + lm / 2 + own, "onsets") for own in (0, spoken)]
        term = (heard + lm).logsumexp(0) - (heard + lm + spoken).logsumexp(0)
        wanted.append(torch.stack([term, (gap[0] - gap[1]).abs().sum()]))
    terms = torch.stack(wanted)
    torch.testing.assert_close(torch.stack([mmi, mbr], 1), terms, **CLOSE)
    torch.testing.assert_close(to_scores, torch.autograd.grad(terms.sum(), x)[0], **CLOSE)
    assert not to_bigram.any()


def test_token_numerators_equal_their_texts_and_frame_ones_are_used_as_they_are(engine):
    criterion = MmiMbrLoss(COMPILER, LossConfig(**WIDE), engine)
    tokens = [TokenGraph.from_text(text, LEXICON) for text in TEXTS]
    given = results(criterion, texts=None, numerators=tokens)
    torch.testing.assert_close(given, results(criterion), **CLOSE)
    frames = [Topology().expand(graph) for graph in tokens]
    free = Graph.from_arcs([0] * SIZE, [0] * SIZE, range(SIZE), [0.0] * SIZE, [0.0])
    mmi = results(MmiMbrLoss(COMPILER, MMI, engine, denominator=free), numerators=frames)[0]
    torch.testing.assert_close(mmi, -intersect(scores(), LENGTHS, frames).totals, **CLOSE)


def test_a_numerator_with_a_loop(engine):
    a, b = (LEXICON.tokens.index(token) for token in "ab")
    loop = TokenGraph([0, 1], [1, 0], [a, b], [0.0, 0.0], [0.0, -torch.inf])
    criterion = MmiMbrLoss(COMPILER, MMI, engine)
    every = [results(criterion, texts=["A BEE " * count] * 4) for count in range(3)]
    kept = torch.tensor([[2 * count <= frames for frames in LENGTHS] for count in range(3)])
    wanted = (
        -torch.stack([-found[0] for found in every]).masked_fill(~kept, -torch.inf).logsumexp(0)
    )
    torch.testing.assert_close(results(criterion, numerators=[loop] * 4)[0], wanted, **CLOSE)


def test_a_risk_is_any_callable(engine):
    def distance(reference, competitors):
        return (reference.posteriors("onsets") - competitors.posteriors("onsets")).abs().sum((1, 2))

    config = LossConfig(**WIDE)
    _, mbr, *_ = wanted = results(MmiMbrLoss(COMPILER, config, engine))
    own = MmiMbrLoss(COMPILER, config, engine, risk=distance)
    torch.testing.assert_close(results(own), wanted, **CLOSE)
    doubled = MmiMbrLoss(COMPILER, config, engine, risk=lambda *paths: 2 * distance(*paths))
    torch.testing.assert_close(results(doubled)[1], 2 * mbr, **CLOSE)
    with pytest.raises(ValueError, match="one value an utterance"):
        results(MmiMbrLoss(COMPILER, config, engine, risk=lambda *paths: distance(*paths).sum()))


@pytest.mark.parametrize("risk", ["posterior", "mwer"])
def test_ctcs_topology_written_as_arcs_gives_the_same_loss(risk, engine):
    arcs = [(s, v, v, v * (v != s)) for s in range(SIZE) for v in range(SIZE)]
    own = GraphCompiler(LEXICON, TRANSCRIPTS, Topology.from_arcs(arcs))
    config = LossConfig(risk=risk, **WIDE)
    pair = [results(MmiMbrLoss(compiler, config, engine)) for compiler in (own, COMPILER)]
    torch.testing.assert_close(*pair, **CLOSE)


def test_an_overridden_expand_is_not_bypassed_by_a_fast_path():
    class Repeating(Topology):
        def expand(self, token_graph):
            return Topology("modified").expand(token_graph)

    compilers = [GraphCompiler(LEXICON, TRANSCRIPTS, t) for t in (Repeating(), "modified")]
    torch.testing.assert_close(*(results(MmiMbrLoss(c, LossConfig(**WIDE))) for c in compilers))


@pytest.mark.parametrize("expanded", [False, True])
def test_a_decoding_graph_gives_the_competitors(expanded, engine):
    config = LossConfig(lm_scale=0.5, **WIDE)
    other = MmiMbrLoss(GraphCompiler(LEXICON, ["BA", "A BB"]), config, engine)
    graph = other.compiler.grammar.graph(1.0)
    graph = Topology().expand(graph) if expanded else graph
    own = MmiMbrLoss(COMPILER, config, engine, decoding=graph)
    other.bigram = own.bigram
    torch.testing.assert_close(results(own), results(other), **CLOSE)
    assert not torch.allclose(results(own)[1], results(MmiMbrLoss(COMPILER, config, engine))[1])


def test_the_compilers_fsas_come_back_in_as_graphs(engine, k2):
    plain = MmiMbrLoss(COMPILER, LossConfig(**WIDE), engine)
    bigram = plain.bigram.log_probs()
    own = MmiMbrLoss(
        COMPILER,
        plain.config,
        engine,
        denominator=Graph.from_k2(COMPILER.denominator_fsa(bigram)),
        decoding=Graph.from_k2(COMPILER.decoding_fsa()),
    )
    numerators = [Graph.from_k2(COMPILER.numerator_fsa([text], bigram)) for text in TEXTS]
    for given in results(own), results(own, numerators=numerators):
        torch.testing.assert_close(given[:3], results(plain)[:3], **CLOSE)


def test_a_graph_that_would_go_unused_is_refused():
    with pytest.raises(InputError, match="does not call decoding_fsa"):
        type("Changed", (GraphCompiler,), {"decoding_fsa": lambda self, device: None})
    graph = TokenGraph.from_text("A", LEXICON)
    with pytest.raises(InputError, match="unused"):
        MmiMbrLoss(COMPILER, LossConfig(risk="smbr"), decoding=graph)
    with pytest.raises(InputError, match="mwer"):
        MmiMbrLoss(COMPILER, LossConfig(risk="mwer"), decoding=graph)


@pytest.mark.parametrize("blank", [1, SIZE - 1])
def test_the_place_of_a_models_blank_changes_nothing(blank, tmp_path):
    order = [*range(1, blank + 1), 0, *range(blank + 1, SIZE)]
    lang = Lang.build(LEXICON, TRANSCRIPTS, tokens=[LEXICON.tokens[token] for token in order])
    plain = MmiMbrLoss(COMPILER, LossConfig(**WIDE))
    for each in lang, lang.save(tmp_path / "lang"), Lang.build(lang.lexicon, ["A BB"]):
        moved = MmiMbrLoss(GraphCompiler(each.lexicon, TRANSCRIPTS), plain.config)
        for ours, theirs in (plain, moved), (plain.ctc, moved.ctc):
            x = scores()
            pair = ours(x, LENGTHS, TEXTS).total, theirs(x[..., order], LENGTHS, TEXTS).total
            torch.testing.assert_close(*((loss, torch.autograd.grad(loss, x)) for loss in pair))


def test_columns_that_the_loss_would_have_to_guess_are_refused():
    tokens = [*LEXICON.tokens[1:], LEXICON.tokens[0]]
    with pytest.raises(InputError, match="must begin with its blank"):
        Lexicon.from_entries([("AB", "a b")], tokens)
    lexicon = Lang.build(LEXICON, TRANSCRIPTS, tokens=tokens).lexicon
    frames = Topology().expand(TokenGraph.from_text("A", lexicon))
    with pytest.raises(InputError, match="order of the tokens"):
        MmiMbrLoss(GraphCompiler(lexicon, TRANSCRIPTS), denominator=frames)
    with pytest.raises(InputError, match="order of the tokens"):
        GraphCompiler(lexicon, TRANSCRIPTS, Topology.from_arcs([(0, 0, 1, 1)]))


@pytest.mark.parametrize("risk", ["smbr", "mpe"])
def test_a_pruned_bigram_equals_enumeration_over_the_pairs_seen(risk, engine):
    config = LossConfig(pruned_bigram=True, risk=risk, **WIDE)
    criterion = MmiMbrLoss(GraphCompiler(LEXICON, ["A BEE"]), config, engine)
    texts, (a, b) = ["A BEE", "BA", "", "A"], (LEXICON.tokens.index(token) for token in "ab")
    mmi, mbr, *_ = results(criterion, texts=texts)
    only_mmi = MmiMbrLoss(criterion.compiler, LossConfig(mbr_weight=0, pruned_bigram=True), "fused")
    torch.testing.assert_close(results(only_mmi, texts=texts)[0], mmi, **CLOSE)
    for n, (text, frames) in enumerate(zip(texts, LENGTHS, strict=True)):
        seen = torch.zeros(SIZE, SIZE, dtype=torch.bool)
        seen[0] = seen[:, 0] = seen[a, b] = True
        seen[b, a] = text == "BA"
        bigram = criterion.bigram.log_probs().double().masked_fill(~seen, -1e9)
        wanted = Utterance(text, frames, "standard").terms(scores()[n, :frames], bigram, config)
        torch.testing.assert_close((mmi[n], mbr[n]), wanted, **CLOSE)


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("peak", [30.0, 1000.0])
def test_a_pair_that_the_transcripts_lack_gives_an_mmi_of_at_least_zero(pruned, peak, engine):
    lexicon = Lexicon.from_entries([("AB", ["a", "b"])])
    x = peak * torch.eye(len(lexicon.tokens))[[lexicon.tokens.index(t) for t in "abab"]][None]
    config = LossConfig(mbr_weight=0, pruned_bigram=pruned)
    criterion = MmiMbrLoss(GraphCompiler(lexicon, ["AB"]), config, engine)
    right, wrong = (criterion(x, [4], [text]) for text in ("AB AB", "AB"))
    assert right.dropped == 0 and 0 <= right.mmi < 1e-3
    assert wrong.dropped == 0 and 0 <= wrong.mmi < 3 * peak


def test_texts_are_read_by_prepares_rules_and_unknown_words_warn(caplog):
    criterion = MmiMbrLoss(GraphCompiler(LEXICON, TRANSCRIPTS), MMI)
    typed = results(criterion, texts=["Ab, bee.", "“A” ab!", "...", "(bb)"])
    torch.testing.assert_close(typed, results(criterion))
    assert "not in the lexicon" not in caplog.text
    results(criterion, texts=["NO SUCH"] * 4)
    assert "8 of the 18 words" in caplog.text


def test_texts_may_be_an_array():
    criterion = MmiMbrLoss(COMPILER, MMI)
    torch.testing.assert_close(results(criterion, texts=np.array(TEXTS)), results(criterion))


def test_ctc_reads_a_text_as_mmi_does():
    ctc = MmiMbrLoss(COMPILER).ctc
    typed = ctc(scores(), LENGTHS, ["Ab, bee.", "“A” ab!", "...", "(bb)"])
    torch.testing.assert_close(typed.total, ctc(scores(), LENGTHS, TEXTS).total)


def test_graphs_that_do_not_fit_are_refused():
    wide = Graph.from_arcs([0], [0], [9], [0.0], [0.0])
    with pytest.raises(InputError, match="column 9"):
        MmiMbrLoss(COMPILER, denominator=wide)
    with pytest.raises(InputError, match="token 9"):
        results(MmiMbrLoss(COMPILER), numerators=[TokenGraph([0], [0], [9], [0.0], [0.0])] * 4)
    with pytest.raises(ValueError, match="4 utterances, with 1 numerators"):
        results(MmiMbrLoss(COMPILER), numerators=[wide])
