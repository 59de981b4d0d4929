"""The loss at a realistic size: engines against each other, torch's CTC, and hard input."""

import math
import random

import pytest
import torch

from snowfall_like import (
    GraphCompiler,
    InputError,
    Lexicon,
    LossConfig,
    MmiMbrLoss,
    Topology,
    create_sparse,
)
from snowfall_like.lang.lexicon import first_pronunciations


def speech_like(lexicon, texts, lengths, peak=6.0, noise=2.0, seed=0):
    """Noisy scores that favour each text's tokens, spread evenly over its frames."""
    generator = torch.Generator().manual_seed(seed)
    x = noise * torch.randn(len(texts), max(lengths), len(lexicon.tokens), generator=generator)
    for n, (text, frames) in enumerate(zip(texts, lengths, strict=True)):
        tokens = first_pronunciations(lexicon, text)
        x[n, :, 0] += peak
        for k, token in enumerate(tokens):
            x[n, k * frames // len(tokens), token] += 2 * peak
    return x.log_softmax(2)


def run(criterion, x, lengths, texts):
    x = x.clone().requires_grad_()
    criterion.zero_grad()
    out = criterion(x, torch.tensor(lengths), texts)
    out.total.backward()
    return out, x.grad, criterion.bigram.logits.grad.clone()


def cosine(a, b):
    return torch.cosine_similarity(a.flatten().double(), b.flatten().double(), dim=0).item()


@pytest.fixture
def batch(language):
    compiler, sentence = language
    texts, lengths = [sentence(words, words) for words in (3, 6, 4)], [31, 60, 42]
    return speech_like(compiler.lexicon, texts, lengths, peak=4.0), lengths, texts


@pytest.mark.parametrize(
    "settings",
    [
        dict(search_beam=30.0, output_beam=18.0),
        dict(risk="smbr", boost=0.2, pruned_bigram=True),
        dict(risk="mpe", tolerance=2, acoustic_scale=0.5),
        dict(risk="mwer"),
    ],
    ids=str,
)
def test_fused_equals_k2(settings, language, batch, k2):
    config = LossConfig(lattice_beam=30.0, **settings)
    fused, reference = (
        run(MmiMbrLoss(language[0], config, name), *batch) for name in ("fused", "k2")
    )
    assert fused[0].dropped == reference[0].dropped == 0
    assert fused[0].mmi.item() == pytest.approx(reference[0].mmi.item(), rel=1e-4)
    assert fused[0].mbr.item() == pytest.approx(reference[0].mbr.item(), rel=1e-4)
    assert min(cosine(fused[k], reference[k]) for k in (1, 2)) >= 0.9999


@pytest.mark.parametrize("settings", [dict(), dict(search_beam=12.0, max_active=100)], ids=str)
def test_fused_is_near_k2_at_narrow_beams(settings, language, batch, k2):
    # k2 applies the output beam to windows of frames, and so keeps some arcs that lie outside it.
    fused, reference = (
        run(MmiMbrLoss(language[0], LossConfig(**settings), name), *batch)
        for name in ("fused", "k2")
    )
    assert fused[0].mbr.item() == pytest.approx(reference[0].mbr.item(), rel=0.05)
    assert cosine(fused[1], reference[1]) >= 0.99


@pytest.mark.parametrize(
    ("frames", "words", "peak", "noise"),
    [
        (80, 8, 4, 2),
        (2000, 150, 8, 2),
        (2000, 200, 0, 0.1),
        (600, 50, 0, 8),
        (2000, 150, 0, 1e4),
        (330, 90, 0, 1),
    ],
)
def test_numerator_with_flat_bigram_is_ctc(frames, words, peak, noise, engine):
    if engine == "k2" and frames > 100:
        frames, words, noise = 100, 10, min(noise, 8)
    rng = random.Random(0)
    lexicon = Lexicon.from_entries(
        (f"W{i}", rng.choices("abcdefghijklmnop", k=3)) for i in range(50)
    )
    text = " ".join(rng.choices([f"W{i}" for i in range(50)], k=words))
    config = LossConfig(den_scale=0.0, mbr_weight=0.0, lattice_beam=1e3)
    criterion = MmiMbrLoss(GraphCompiler(lexicon, [text]), config, engine).double()
    criterion.bigram.logits.data.zero_()
    logits = speech_like(lexicon, [text], [frames], peak, noise).double().requires_grad_()
    x, targets = logits.log_softmax(2), torch.tensor([first_pronunciations(lexicon, text)])

    got = criterion(x, torch.tensor([frames]), [text]).mmi
    wanted = torch.nn.functional.ctc_loss(
        x.transpose(0, 1), targets, [frames], [3 * words], reduction="sum"
    )
    tolerance = 1e-4 if engine == "k2" else 1e-7
    flat_cost = (3 * words + 1) * math.log(len(lexicon.tokens))
    assert got.item() - flat_cost == pytest.approx(wanted.item(), rel=tolerance)
    pair = [torch.autograd.grad(loss, logits, retain_graph=True)[0] for loss in (got, wanted)]
    torch.testing.assert_close(*pair, atol=10 * tolerance, rtol=0)


def test_pacing_flat_scores_changes_no_result(language, monkeypatch):
    compiler, sentence = language
    texts, lengths = [sentence(60, 1), sentence(8, 2), "", sentence(90, 3)], [700, 400, 200, 120]
    x = speech_like(compiler.lexicon, texts, lengths, peak=0.0, noise=0.5).double()
    criterion = MmiMbrLoss(compiler, LossConfig(competitors="bigram")).double()
    paced = run(criterion, x, lengths, texts)
    monkeypatch.setattr("snowfall_like.kernels.numerator._FLAT_SPREAD", 0.0)
    plain = run(criterion, x, lengths, texts)
    assert paced[0].dropped_indices == plain[0].dropped_indices == (3,)
    torch.testing.assert_close((paced[0].total, *paced[1:]), (plain[0].total, *plain[1:]))


@pytest.mark.parametrize("topology", ["standard", "modified"])
@pytest.mark.parametrize(("peak", "noise"), [(0, 0.5), (12, 2), (60, 5)])
def test_a_transcripts_fast_path_equals_the_general_kernel(peak, noise, topology, language):
    class General(Topology):
        pass

    compiler, sentence = language
    texts, lengths = [sentence(40, 1), sentence(3, 2), "", "W0 W4 W4"], [400, 30, 9, 150]
    x = speech_like(compiler.lexicon, texts, lengths, peak, noise).double()
    config, found = LossConfig(competitors="bigram", den_scale=0), []
    for kind in Topology, General:
        criterion = MmiMbrLoss(GraphCompiler(compiler.lexicon, texts, kind(topology)), config)
        out, *gradients = run(criterion.double(), x, lengths, texts)
        found.append((out.mmi_terms, out.mbr_terms, *gradients))
    torch.testing.assert_close(*found, atol=1e-6, rtol=1e-6)


def test_many_tokens_in_single_precision_equal_double():
    rng = random.Random(0)
    lexicon = Lexicon.from_entries(
        (f"W{i}", [f"t{i}", f"t{rng.randrange(499)}"]) for i in range(498)
    )
    texts = [" ".join(f"W{rng.randrange(498)}" for _ in range(10)) for _ in range(2)]
    criterion = MmiMbrLoss(GraphCompiler(lexicon, texts), LossConfig(risk="smbr"), "fused")
    x = speech_like(lexicon, texts, [70, 90])
    single, double = (run(criterion, scores, [70, 90], texts) for scores in (x, x.double()))
    assert single[0].total.item() == pytest.approx(double[0].total.item(), rel=1e-5)
    torch.testing.assert_close(single[1].double(), double[1], atol=1e-4, rtol=0)


@pytest.mark.parametrize("risk", ["posterior", "smbr", "mpe", "mwer"])
@pytest.mark.parametrize("trouble", ["short", "empty", math.nan, math.inf])
def test_bad_utterance_is_dropped_and_changes_no_other(trouble, risk, engine, language, batch):
    x, lengths, texts = batch
    criterion = MmiMbrLoss(
        language[0], LossConfig(risk=risk, search_beam=12.0, max_active=200), engine
    )
    alone = run(criterion, x[[0, 2]], lengths[::2], texts[::2])
    if isinstance(trouble, str):
        lengths[1] = 3 if trouble == "short" else 0
    else:
        x[1, 7, 3] = trouble
    out, to_input, to_bigram = run(criterion, x, lengths, texts)
    assert (out.dropped, out.dropped_indices) == (1, (1,))
    assert (out.frames, out.all_frames) == (lengths[0] + lengths[2], sum(lengths))
    assert out.total.item() == pytest.approx(alone[0].total.item(), rel=1e-6)
    assert not to_input[1].any()
    torch.testing.assert_close((to_input[[0, 2]], to_bigram), alone[1:], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("risk", ["posterior", "mwer"])
@pytest.mark.parametrize("length", [0, 1])
def test_wholly_dropped_batch_gives_zero_gradients(length, risk, engine, language, batch):
    x, _, texts = batch
    out, to_input, to_bigram = run(
        MmiMbrLoss(language[0], LossConfig(risk=risk), engine), x, [length] * 3, texts
    )
    assert (out.total.item(), out.dropped, out.frames) == (0, 3, 0)
    assert not to_input.any() and not to_bigram.any()


def test_empty_decoding_lattice_leaves_both_terms(engine):
    lexicon = Lexicon.from_entries([("LONG", list("abcabcabcabc")), ("SHORT", list("ab"))])
    config = LossConfig(search_beam=1.0, min_active=0, max_active=1)
    x = speech_like(lexicon, ["SHORT"], [6], peak=30.0)
    out, to_input, _ = run(
        MmiMbrLoss(GraphCompiler(lexicon, ["LONG"]), config, engine), x, [6], ["SHORT"]
    )
    assert (out.dropped, out.mmi.item()) == (1, 0)
    assert not to_input.any()


@pytest.mark.parametrize("junk", [1e30, math.nan])
def test_padding_order_and_extreme_neighbours_change_nothing(junk, engine, language, batch):
    x, lengths, texts = batch
    criterion = MmiMbrLoss(
        language[0], LossConfig(tolerance=1, search_beam=12.0, max_active=200), engine
    )
    x[1] = 1e4 * x[1].sub(x[1].mean()).sign()
    x[0, lengths[0] :] = x[2, lengths[2] :] = junk
    out, together, _ = run(criterion, x, lengths, texts)
    assert out.total.isfinite() and together.isfinite().all()
    for n in (0, 2):
        alone = run(criterion, x[n : n + 1, : lengths[n]], [lengths[n]], [texts[n]])[1]
        torch.testing.assert_close(together[n, : lengths[n]], alone[0], atol=1e-4, rtol=1e-4)
        assert not together[n, lengths[n] :].any()


def test_unknown_words_unseen_pairs_and_half_precision(engine, language, batch):
    x, lengths, _ = batch
    criterion = MmiMbrLoss(language[0], LossConfig(search_beam=12.0, max_active=200), engine)
    out, to_input, _ = run(criterion, x.bfloat16(), lengths, ["", "NEW NEW w1", "W3 W3"])
    assert out.dropped == 0 and out.total.isfinite() and to_input.dtype == torch.bfloat16


def test_bigram_is_normalised_and_starts_from_the_transcripts():
    lexicon = Lexicon.from_entries([("AB", ["a", "b"])])
    probabilities = MmiMbrLoss(GraphCompiler(lexicon, iter(["AB"] * 100))).bigram.log_probs().exp()
    a, b = (lexicon.tokens.index(token) for token in "ab")
    torch.testing.assert_close(probabilities.sum(1), torch.ones(len(lexicon.tokens)))
    assert min(probabilities[0, a], probabilities[a, b], probabilities[b, 0]) > 0.95
    assert probabilities.min() > 0


def test_mbr_scale_multiplies_the_weight(language, batch):
    x, lengths, texts = batch
    out = MmiMbrLoss(language[0], LossConfig(mbr_weight=0.5))(
        x, torch.tensor(lengths), texts, mbr_scale=0.2
    )
    assert out.mbr > 0 and out.total.item() == pytest.approx((out.mmi + 0.1 * out.mbr).item())


def test_wrong_sizes_give_both_numbers(language, batch):
    x, lengths, texts = batch
    criterion = MmiMbrLoss(language[0])
    with pytest.raises(ValueError, match=r"40 tokens.* 41"):
        criterion(x[..., :40], torch.tensor(lengths), texts)
    with pytest.raises(ValueError, match=r"length 61.* 60 frames"):
        criterion(x, torch.tensor([31, 61, 42]), texts)
    with pytest.raises(ValueError, match=r"3 utterances.* 2 texts"):
        criterion(x, torch.tensor(lengths), texts[:2])


@pytest.mark.parametrize(
    "settings", [dict(risk="smrb"), dict(search_beam=0), dict(tolerance=-1), dict(max_active=3)]
)
def test_bad_settings_are_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        LossConfig(**settings)


def test_ctc_drops_what_does_not_fit(language, batch):
    x, lengths, texts = batch
    ctc = MmiMbrLoss(language[0]).ctc
    out = ctc(x, torch.tensor([31, 3, 42]), texts)
    alone = ctc(x[[0, 2]], torch.tensor(lengths[::2]), texts[::2])
    assert (out.dropped_indices, out.frames) == ((1,), 73)
    assert out.total.item() == pytest.approx(alone.total.item()) and out.total > 0


def test_a_text_with_a_word_that_has_no_tokens_is_dropped_from_every_term():
    lexicon = Lexicon.from_entries([("AB", "a b")], ["<blk>", "a", "b"])
    criterion = MmiMbrLoss(GraphCompiler(lexicon, ["AB"]))
    arguments = torch.zeros(2, 9, 3).log_softmax(2), [9, 9], ["AB", "AB NEW"]
    assert criterion(*arguments).dropped_indices == (1,)
    assert criterion.ctc(*arguments).dropped_indices == (1,)


def test_create_sparse():
    rows, columns = torch.tensor([0, 0, 1, 2, 2, 3]), torch.tensor([10, 11, 20, 21, 24, -1]).int()
    values = torch.arange(1.0, 7.0, dtype=torch.float64, requires_grad=True)
    sparse = create_sparse([rows, columns], values, (6, 25), min_col_index=0).coalesce()
    assert sparse.indices().tolist() == [[0, 0, 1, 2, 2], [10, 11, 20, 21, 24]]
    assert (sparse.shape, sparse.dtype) == ((6, 25), torch.float64)
    sparse.values().square().sum().backward()
    assert values.grad.tolist() == [2, 4, 6, 8, 10, 0]
    assert create_sparse([rows, rows, columns], values, min_col_index=21).shape == (3, 3, 25)
    with pytest.raises(ValueError, match="size"):
        create_sparse([rows, columns], values, (6, 24), min_col_index=0)
