"""`MmiLoss` against enumeration and torch's CTC, called as people call `CTCLoss`."""

import copy
import math
import pickle
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch.nn.functional import ctc_loss

from snowfall_like import InputError, Lang, Lexicon, LossConfig, MmiLoss
from tests.objectives.enumeration import LEXICON, SIZE, TRANSCRIPTS, Utterance

TRAINING = [[1, 2, 2], [2, 1], [1], [3, 1, 2], [1, 2], []]
TARGETS, FRAMES = [[2, 2], [1, 3, 3], []], [4, 5, 3]  # with repeats, and pairs never seen


def witten_bell_over_unigram(sequences, size):
    pairs = Counter(pair for tokens in sequences for pair in pairwise([0, *tokens, 0]))
    counts = torch.zeros(size, size, dtype=torch.float64)
    for pair, count in pairs.items():
        counts[pair] = count
    unigram = (counts.sum(0) + 1) / (counts.sum() + size)
    mixed = counts + (counts > 0).sum(1, keepdim=True).clamp(min=1) * unigram
    ratios = (mixed / mixed.sum(1, keepdim=True) / unigram).log()
    return ratios - (counts * ratios).sum() / counts.sum()


class Spelt(Utterance):
    """Its transcript is one sequence of tokens."""

    def __init__(self, tokens, frames, text=""):
        super().__init__(text, frames, "standard")
        self.own = torch.tensor([0 if s == tuple(tokens) else -math.inf for s in self.spellings])

    def numerator(self, x, bigram):
        return self.acoustic(x) + (self.pairs * bigram).sum((1, 2)) + self.own


def call(criterion, x, targets, frames=FRAMES):
    flat = torch.tensor([token for tokens in targets for token in tokens], dtype=torch.long)
    return criterion(x, flat, torch.tensor(frames), torch.tensor([len(t) for t in targets]))


def scores(*shape, dtype=torch.float64):
    x = 2 * torch.randn(*shape, dtype=dtype, generator=torch.Generator().manual_seed(0))
    return x.log_softmax(-1).requires_grad_()


@pytest.mark.parametrize("blank", [0, 2, SIZE - 1])
@pytest.mark.parametrize(
    "settings",
    [
        dict(mbr_weight=0),
        dict(mbr_weight=0, boost=0.3, den_scale=0.9),
        dict(mbr_weight=0.5, risk="smbr", lm_scale=0.7),
        dict(mbr_weight=0.5, risk="mpe", tolerance=1),
        dict(mbr_weight=0.5, risk="posterior", acoustic_scale=0.6),
    ],
    ids=str,
)
def test_it_equals_enumeration_wherever_the_blank_is(blank, settings):
    columns = [blank, *(column for column in range(SIZE) if column != blank)]
    training, targets = ([[columns[t] for t in s] for s in given] for given in (TRAINING, TARGETS))
    criterion = MmiLoss(SIZE, training, blank=blank, reduction="none", bigram_scale=0.8, **settings)
    config, x = LossConfig(competitors="bigram", **settings), scores(5, 3, SIZE)
    bigram, wanted = 0.8 * witten_bell_over_unigram(TRAINING, SIZE), []
    for n, (tokens, frames) in enumerate(zip(TARGETS, FRAMES, strict=True)):
        mmi, risk = Spelt(tokens, frames).terms(x[:frames, n, columns], bigram, config)
        wanted.append(mmi + config.mbr_weight * risk)
    values = call(criterion, x, targets), torch.stack(wanted)
    factors = torch.tensor([1.0, -2.0, 0.5], dtype=torch.float64)
    gradients = [torch.autograd.grad(v, x, factors, retain_graph=True)[0] for v in values]
    torch.testing.assert_close(*values)
    torch.testing.assert_close(*gradients)
    torch.testing.assert_close(torch.autograd.grad(values[0], x, factors)[0], gradients[1])
    torch.testing.assert_close(criterion.bigram.log_probs(), bigram.float())


def test_a_lang_gives_word_competitors(engine):
    """With phones, the words are found through the lexicon."""
    a, b = (LEXICON.tokens.index(token) for token in "ab")
    lang = Lang.build(LEXICON, TRANSCRIPTS)
    lang.has_lm, training, x = False, [[b, b], [b, a, a], [b, a]], scores(5, 1, SIZE)
    wide = dict(search_beam=1e3, output_beam=1e3, lattice_beam=1e3, engine=engine)
    with_risk = MmiLoss(SIZE, training, lang=lang, reduction="sum", mbr_weight=1, **wide)
    alone = MmiLoss(SIZE, training, reduction="sum", **wide)
    risk = call(with_risk, x, [[b, a]], [5]) - call(alone, x, [[b, a]], [5])

    # The fewest words that spell the targets are BB, BA A and BA: 7 events with the three ends.
    def probability(tokens):
        words = {(b, b): 1 / 7, (b, a): 2 / 7, (a,): 1 / 7}
        begun = [(p, tokens[len(w) :]) for w, p in words.items() if tokens[: len(w)] == w]
        return sum(p * probability(rest) for p, rest in begun) if tokens else 3 / 7

    paths, config = Spelt([b, a], 5), with_risk.config
    prior = torch.tensor([probability(tokens) for tokens in paths.spellings]).log()
    heard = paths.acoustic(config.acoustic_scale * x[:, 0])
    rivals, own = heard + config.lm_scale * prior, heard + paths.own
    wanted = (paths.posteriors(rivals, "onsets") - paths.posteriors(own, "onsets")).abs().sum()
    assert risk.item() == pytest.approx(wanted.item(), abs=1e-4)


LETTERS = ["<pad>", "<s>", "</s>", "<unk>", "|", "A", "B"]
PIECES = ["<blk>", "<unk>", "</s>", "▁", "▁A", "▁B", "A", "B"]


@pytest.mark.parametrize(
    ("spelling", "said"),
    [
        (LETTERS, "<s> A B | A </s>"),
        (LETTERS, "A B <unk> | A <unk> B | <unk>"),
        (LETTERS, "| A B | | A |"),
        (PIECES, "▁A B ▁ <unk> ▁A <unk> B </s>"),
        (LEXICON, "b a SPN a b b b"),
        (Lexicon.from_entries([("AB", "a b")], ["<blk>", "a", "b", "c"]), "a b c b a b"),
    ],
)
def test_a_target_is_its_own_competitor_whatever_tokens_it_holds(spelling, said):
    """Scores that leave no doubt about the target must therefore cost nothing."""
    lang = Lang.build(spelling, ["AB A", "A", "BA AB"])
    tokens = getattr(spelling, "tokens", spelling)
    ids = [tokens.index(token) for token in said.split()]
    criterion = MmiLoss(len(tokens), [ids], lang=lang)
    x = 40.0 * torch.eye(len(tokens))[[column for token in ids for column in (token, 0)], None]
    assert call(criterion, x, [ids], [len(x)]).item() == pytest.approx(0, abs=1e-6)
    assert call(criterion, x, [ids[:-2]], [len(x)]) > 1


def test_mwer_leaves_mmi_as_it_is_even_for_words_never_seen(engine):
    lang, training, x = Lang.build(LETTERS, ["AB A"]), [[5, 6, 4, 5]], scores(9, 3, len(LETTERS))
    targets, frames = [[6, 6, 4, 5, 3], [5, 6], []], [9, 5, 3]
    settings = dict(risk="mwer", mbr_weight=1e-9, engine=engine, lattice_beam=1e3)
    with_risk = MmiLoss(len(LETTERS), training, lang=lang, **settings)
    losses = (call(c, x, targets, frames) for c in (with_risk, MmiLoss(len(LETTERS), training)))
    results = ((loss, *torch.autograd.grad(loss, x)) for loss in losses)
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-5)


def test_mwer_counts_the_words_of_a_target_with_special_tokens():
    ids, x = [1, 5, 6, 4, 5, 2], 40.0 * torch.eye(len(LETTERS))[[1, 5, 6, 4, 6, 5, 2], None]
    others = [[1, 5, 6, 4, 6, 5, 2]]  # "<s> AB BA </s>" is heard, where "<s> AB A </s>" was said
    lang, settings = Lang.build(LETTERS, ["AB A", "AB BA"]), dict(reduction="sum", risk="mwer")
    made = (MmiLoss(7, [ids, *others], lang=lang, mbr_weight=w, **settings) for w in (1, 0))
    with_risk, alone = (call(criterion, x, [ids], [7]).item() for criterion in made)
    assert with_risk - alone == pytest.approx(1, abs=1e-4)


def test_a_lang_with_other_ids_than_the_targets_is_noticed(caplog):
    lang, ids = Lang.build(PIECES, ["AA A"]), np.array([4, 6, 4])
    MmiLoss(len(PIECES), [ids], lang=lang)
    assert "not in the lang" not in caplog.text
    MmiLoss(len(PIECES), [ids + 1], lang=lang)
    assert "not in the lang" in caplog.text


def test_it_takes_float_targets_and_columns_of_lengths_as_torch_does():
    x, targets = scores(5, 2, SIZE), torch.tensor([[1.0, 2.0], [3.0, -1.0]])
    given = x, targets, torch.tensor([[5], [4]]), torch.tensor([[2], [1]])
    wanted = ctc_loss(x, targets.long().clamp(min=0), [5, 4], [2, 1])
    torch.testing.assert_close(MmiLoss(SIZE, targets, bigram_scale=0)(*given), wanted)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_with_no_bigram_it_is_torchs_ctc(reduction):
    """On more utterances than the kernel has lanes, and on columns that are masked."""
    rng, size = np.random.default_rng(0), 203
    targets = [rng.integers(0, 150, rng.integers(0, 30)).tolist() for _ in range(11)]
    frames = [2 * len(tokens) + int(rng.integers(1, 90)) for tokens in targets]
    logits = scores(max(frames), 11, size, dtype=torch.float32)
    criterion = MmiLoss(size, targets, blank=size - 1, reduction=reduction, bigram_scale=0)
    lengths = [len(tokens) for tokens in targets]
    padded = torch.tensor([[*tokens, *[-100, 10**6] * 20][:35] for tokens in targets])
    masked = torch.isin(torch.arange(size), torch.tensor([160, 161]))
    found = criterion(logits.masked_fill(masked, -math.inf).log_softmax(2), padded, frames, lengths)
    x = logits.double().masked_fill(masked, -1e3).log_softmax(2)
    wanted = ctc_loss(x, padded.clamp(0, 1000), frames, lengths, size - 1, reduction).float()
    torch.testing.assert_close(found, wanted)
    gradients = (torch.autograd.grad(value.sum(), logits)[0] for value in (found, wanted))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)


def test_the_largest_vocabulary():
    size, targets = 65_536, [[65_535, 65_535, 40_000], [7]]
    x = torch.full((6, 2, size), -40.0)
    x[range(6), 0, [65_535, 0, 65_535, 40_000, 0, 0]] = x[range(6), 1, [0, 7, 7, 0, 0, 0]] = 0
    criterion = MmiLoss(size, targets, reduction="none")
    assert call(criterion, x, targets, [6, 6]).tolist() == pytest.approx([0, 0], abs=1e-6)
    assert (call(criterion, x, targets[::-1], [6, 6]) > 39).all()
    # So far apart, the scores take the numerator to its slowest kernel.
    assert (call(criterion, 10 * x, targets[::-1], [6, 6]) > 399).all()


@pytest.mark.parametrize("blank", [0, 3])
def test_what_cannot_fit_counts_as_zero_or_infinity_and_nan_shows(blank, caplog):
    x = scores(5, 5, SIZE).detach()
    x[4:, 0], x[:, 3, 1] = math.nan, -math.inf
    targets, frames = [[1, 2], [1, 1], [1], [1], []], [4, 2, 0, 5, 0]
    criterion = MmiLoss(SIZE, targets, blank=blank, reduction="none")
    values = call(criterion, x.requires_grad_(), targets, frames)
    [gradient] = torch.autograd.grad(values.sum(), x)
    assert values[0] > 0 and not values[1:].any() and "needs 3 frames and has 2" in caplog.text
    assert gradient[:4, 0].isfinite().all() and not (gradient[4].any() or gradient[:, 1:].any())
    criterion.zero_infinity = False
    assert call(criterion, x, targets, frames)[1:].tolist() == [math.inf] * 3 + [0]
    assert call(criterion, x, targets, [5, *frames[1:]])[0].isnan()


def test_it_has_no_state_and_survives_casting_and_copying():
    criterion, x = MmiLoss(SIZE, iter(map(torch.tensor, TRAINING))), scores(5, 3, SIZE)
    x = x.bfloat16()
    wanted = call(criterion, x.float(), TARGETS)
    with torch.device("meta") if torch.__version__ >= "2" else torch.no_grad():
        on_meta = MmiLoss(SIZE, TRAINING)
    assert not criterion.state_dict()
    for other in on_meta, copy.deepcopy(criterion).half(), pickle.loads(pickle.dumps(criterion)):
        with torch.autocast("cpu"):
            assert torch.equal(call(other, x, TARGETS), wanted)
    one = criterion(x[:, 1], torch.tensor(TARGETS[1]), torch.tensor(5), torch.tensor(3))
    assert one == call(criterion, x[:, 1:2], TARGETS[1:2], [5]) and one.shape == ()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MmiLoss(4, [[1, 0, 2]]), "id 0, which is the blank"),
        (lambda: MmiLoss(4, [[4]]), "id 4, which is no column"),
        (lambda: MmiLoss(4, [[1]], blank=4), "counts the blank too"),
        (lambda: MmiLoss(4, ["A TEXT"]), "sequence of ids"),
        (lambda: MmiLoss(4, [[1]], reduction="avg"), "reduction"),
        (lambda: MmiLoss(4, [[1]], mbr_wieght=1), "mbr_weight"),
        (lambda: MmiLoss(4, [[1]], mbr_weight=1, competitors="decoding"), "give lang="),
        (lambda: call(MmiLoss(4, [[1]]), scores(3, 5, 4), TARGETS), "frames, utterances"),
        (lambda: call(MmiLoss(5, [[1]]), scores(5, 3, 4), TARGETS), "4 tokens.* 5"),
        (lambda: MmiLoss(4, [[1]])(scores(5, 1, 4), torch.tensor([[1, -100]]), [5], [2]), "-100"),
        (lambda: MmiLoss(4, [[1]])(scores(5, 1, 4), torch.tensor([1, 2]), [5], [1]), r"\(1,\)"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((InputError, ValueError), match=message):
        make()
