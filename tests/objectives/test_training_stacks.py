"""`MmiMbrLoss` with a large vocabulary, and both losses in other people's training code."""

import math

import pytest
import torch
from torch import nn

from snowfall_like import GraphCompiler, Lang, Lexicon, LossConfig, MmiLoss, MmiMbrLoss, TokenGraph
from snowfall_like.objectives import bigram, compiler
from tests.objectives.enumeration import LEXICON, SIZE, TRANSCRIPTS, Utterance
from tests.objectives.test_mmi_loss import TARGETS, TRAINING, call, scores

TEXTS, FRAMES = ["BB A", "AB", ""], [5, 4, 2]
WIDE = dict(search_beam=1e3, output_beam=1e3, lattice_beam=1e3)


@pytest.fixture(params=["dense", "sparse"])
def form(request, monkeypatch):
    for module in (bigram, compiler) if request.param == "sparse" else ():
        monkeypatch.setattr(module, "DENSE_TOKENS", 0)
    return request.param


def loss(engine="auto", topology="standard", transcripts=TRANSCRIPTS, **settings):
    graphs = GraphCompiler(LEXICON, transcripts, topology)
    return MmiMbrLoss(graphs, LossConfig(**WIDE | settings), engine)


def perfect(columns, size):
    return (40.0 * nn.functional.one_hot(torch.tensor([columns]), size)).log_softmax(2)


@pytest.mark.parametrize("form", ["sparse"], indirect=True)
@pytest.mark.parametrize("topology", ["standard", "modified"])
@pytest.mark.parametrize("settings", [dict(), dict(risk="mpe", lm_scale=0.6, boost=0.2)], ids=str)
def test_a_learned_sparse_bigram_equals_enumeration(form, topology, settings, engine):
    criterion, x = loss(engine, topology, **settings).double(), scores(3, 5, SIZE)
    logits = criterion.bigram.logits
    logits.data += torch.linspace(-1, 1, len(logits)).flip(0).sin()
    table, out = criterion.bigram.log_probs(), criterion(x, FRAMES, TEXTS)
    wanted = sum(
        sum(Utterance(text, frames, topology).terms(x[n, :frames], table, criterion.config))
        for n, (text, frames) in enumerate(zip(TEXTS, FRAMES, strict=True))
    )
    assert logits.dim() == 1 and table.exp().sum(1).tolist() == pytest.approx([1] * SIZE)
    found, true = ((t, *torch.autograd.grad(t, (x, logits))) for t in (out.total, wanted))
    torch.testing.assert_close(found, true, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("settings", [dict(risk="mwer"), dict(transcript_errors=0.3, boost=0.1)])
def test_the_sparse_bigram_starts_as_the_dense_one(settings, monkeypatch):
    own = None if "boost" in settings else [TokenGraph.from_text(t, LEXICON) for t in TEXTS]
    arguments = scores(3, 5, SIZE), FRAMES, TEXTS
    dense = loss(**settings)(*arguments, numerators=own).total
    for module in bigram, compiler:
        monkeypatch.setattr(module, "DENSE_TOKENS", 0)
    assert loss(**settings)(*arguments, numerators=own).total.item() == pytest.approx(dense.item())


def test_only_the_commonest_pairs_are_listed(monkeypatch):
    for name, value in ("DENSE_TOKENS", 0), ("_MOST_PAIRS", 2), ("_MOST_PAIRS_A_TOKEN", 0):
        monkeypatch.setattr(bigram, name, value)
    learned = loss(transcripts=["A"] * 3 + ["BB"]).bigram
    a = LEXICON.tokens.index("a")
    assert learned.pairs.tolist() == [a, a * SIZE]
    assert learned.log_probs().exp().sum(1).tolist() == pytest.approx([1] * SIZE)


def test_a_stored_bigram_replaces_one_of_another_shape(monkeypatch):
    dense, arguments = loss(), (scores(3, 5, SIZE), FRAMES, TEXTS)
    monkeypatch.setattr(bigram, "DENSE_TOKENS", 0)
    for stored in dense, loss():
        stored.bigram.logits.data *= 1.1
        criterion = loss(transcripts=["BA"])
        optimizer = torch.optim.SGD(criterion.parameters(), lr=0.1)
        criterion.load_state_dict(stored.state_dict())
        before = criterion(*arguments).mmi
        assert before == stored(*arguments).mmi
        before.backward()
        optimizer.step()
        assert not torch.equal(criterion.bigram.log_probs(), stored.bigram.log_probs())
    fresh, table = loss().bigram, loss(transcripts=TRANSCRIPTS * 9).bigram.log_probs()
    fresh.start_from(table)
    torch.testing.assert_close(*(t.flatten()[fresh.pairs] for t in (fresh.log_probs(), table)))


@pytest.mark.parametrize("risk", ["posterior", "mwer", "smbr"])
def test_a_masked_column_is_one_that_is_never_read(risk, form):
    criterion, noise = loss(risk=risk), torch.arange(SIZE) == LEXICON.tokens.index("SPN")
    x, texts = scores(4, 5, SIZE), [*TEXTS, "WHAT"]
    for function in criterion, criterion.ctc:
        masked = function(x.masked_fill(noise, -math.inf), [*FRAMES, 5], texts)
        faint = function(x[:3].masked_fill(noise, -200.0), FRAMES, TEXTS)
        assert masked.dropped_indices == (3,)
        results = ((out.total, *torch.autograd.grad(out.total, x)) for out in (masked, faint))
        torch.testing.assert_close(*results)


@pytest.mark.parametrize("risk", ["posterior", "mwer"])
@pytest.mark.parametrize("ending", ["<pad>", "|"])
def test_the_last_separator_is_optional_and_the_blank_anywhere(risk, ending):
    tokens, texts = ["A", "|", "B", "<pad>"], ["AB BA", "BA A", "A"]
    lang, said = Lang.build(tokens, texts), [tokens.index(t) for t in [*"AB|BA", ending]]
    criterion = MmiMbrLoss(GraphCompiler(lang.lexicon, texts), LossConfig(risk=risk))
    out = criterion(perfect(said, 4), [6], texts[:1])
    assert (out.dropped, out.mmi.item(), out.mbr.item()) == pytest.approx((0, 0, 0), abs=1e-6)
    wrong = criterion(perfect(said, 4), [6], ["AB A"])
    assert wrong.mmi > 30 and wrong.mbr > 0.9
    if ending != "|":
        assert criterion.ctc(perfect(said, 4), [6], texts[:1]).total < 1e-6
        # "BB" is no word of the lang, but it is one of the targets.
        for ids, frames in (said[:5], said), ([2, 2], [2, 3, 2, 3, 3, 3]):
            mmi = MmiLoss(4, [said[:5], [2, 2]], blank=3, lang=lang, risk=risk)
            assert call(mmi, perfect(frames, 4).transpose(0, 1), [ids], [6]) < 1e-6


@pytest.mark.parametrize("term", ["forward", "ctc"])
def test_supervision_segments_are_slices(term):
    criterion, x = getattr(loss(), term), scores(2, 9, SIZE)
    segments = torch.tensor([[1, 1, 5], [0, 5, 6], [1, 4, 2]], dtype=torch.int32)
    total = criterion(x, texts=TEXTS, supervision_segments=segments).total
    slices = x[1, 1:6], x[0, 5:], x[1, 4:6]
    wanted = criterion(nn.utils.rnn.pad_sequence(slices, True), FRAMES, TEXTS).total
    torch.testing.assert_close(*((t, *torch.autograd.grad(t, x)) for t in (total, wanted)))
    with pytest.raises(ValueError, match=r"\(1, 4, 20\) lies outside"):
        criterion(x, None, TEXTS, supervision_segments=4 * segments - torch.tensor([3, 0, 0]))


def test_casting_leaves_the_bigram_as_it_is(form):
    x = scores(3, 5, SIZE).bfloat16()
    with torch.autocast("cpu"):
        out = loss().bfloat16()(x, FRAMES, TEXTS)
    assert out.total == loss()(x.float(), FRAMES, TEXTS).total


def test_the_bigram_survives_from_pretrained(form, tmp_path):
    transformers = pytest.importorskip("transformers", minversion="5")

    class Plain(transformers.PreTrainedModel):
        config_class = transformers.PretrainedConfig

        def __init__(self, config):
            super().__init__(config)
            self.head = nn.Linear(2, 2)
            if type(self) is not Plain:
                self.criterion = loss()
            self.post_init()

    class WithLoss(Plain):
        pass

    arguments = scores(3, 5, SIZE), FRAMES, TEXTS
    Plain(transformers.PretrainedConfig()).save_pretrained(tmp_path / "plain")
    model = WithLoss.from_pretrained(tmp_path / "plain")
    assert model.criterion(*arguments).total == loss()(*arguments).total
    model.criterion.bigram.logits.data *= 1.5
    model.save_pretrained(tmp_path / "trained")
    again = WithLoss.from_pretrained(tmp_path / "trained")
    assert again.criterion(*arguments).total == model.criterion(*arguments).total


@pytest.mark.skipif(not hasattr(torch, "compile"), reason="needs torch 2")
def test_a_whole_step_compiles():
    by_text, by_id = loss(), MmiLoss(SIZE, TRAINING, mbr_weight=0.5, risk="mpe")

    def step(logits):
        x = logits.log_softmax(2)
        total = by_text(x, FRAMES, TEXTS).total + by_text.ctc(x, FRAMES, TEXTS).total
        (total + call(by_id, x.transpose(0, 1), TARGETS)).backward()

    logits = [scores(3, 5, SIZE) for _ in range(2)]
    step(logits[0])
    torch.compile(step, backend="eager")(logits[1])
    torch.testing.assert_close(logits[0].grad, logits[1].grad)


@pytest.mark.parametrize("finds_unused", [False, True])
def test_under_ddp_the_bigram_learns_inside_forward_or_is_fixed(
    finds_unused, tmp_path, monkeypatch
):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.head, self.by_id = nn.Linear(SIZE, SIZE), MmiLoss(SIZE, TRAINING)
            self.learned, self.fixed = loss(), loss().requires_grad_(False)

        def forward(self, inputs):
            x = self.head(inputs).log_softmax(2)
            return x, self.learned(x, FRAMES, TEXTS).total

    model, inputs = Model(), scores(3, 5, SIZE, dtype=torch.float32).detach()
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        shared = nn.parallel.DistributedDataParallel(model, find_unused_parameters=finds_unused)
        for _ in range(2):
            x, inside = shared(inputs)
            by_id = call(model.by_id, x.transpose(0, 1), TARGETS)
            (inside + by_id + model.fixed(x, FRAMES, TEXTS).total).backward()
    finally:
        torch.distributed.destroy_process_group()
    assert model.learned.bigram.logits.grad.any() and model.head.weight.grad.any()


def test_a_large_lexicon_needs_no_table_of_pairs():
    tokens = ["<blk>", *(f"t{n}" for n in range(1, 65_536))]
    lexicon = Lexicon.from_entries([("HIGH", tokens[-2:]), ("LOW", ["t1"])], tokens)
    criterion = MmiMbrLoss(GraphCompiler(lexicon, ["HIGH LOW"]))
    out = criterion(perfect([1, 65_534, 65_535, 0], 65_536), [4], ["LOW HIGH"])
    assert (out.dropped, out.total.item()) == pytest.approx((0, 0), abs=1e-3)
    assert criterion.bigram.logits.numel() == 4 + 2 * 65_536
