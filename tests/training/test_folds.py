import torch

from snowfall_like import GraphCompiler, Lexicon, LossConfig, MmiMbrLoss
from snowfall_like.lm.kneser_ney import train_ngram
from snowfall_like.training.folds import FoldedLoss, fold_of

TEXTS = ["A B", "B A C", "C C", "A B", "B B A", "C A", "A C B"]


def test_each_sentence_competes_under_an_lm_without_it():
    lexicon = Lexicon.from_entries([("A", ["x"]), ("B", ["y"]), ("C", ["x", "z"])])
    config, folds = LossConfig(mbr_weight=3), [fold_of(text, 3) for text in TEXTS]
    assert len(set(folds)) > 1 and folds != sorted(folds)

    def compile_with(lm):
        return GraphCompiler(lexicon, TEXTS, lm=lm)

    def alone(n, seen):
        loss = MmiMbrLoss(compile_with(train_ngram(text.split() for text in seen)), config)
        return loss(scores[n : n + 1], lengths[n : n + 1], TEXTS[n : n + 1]).total

    torch.manual_seed(0)
    scores = torch.randn(len(TEXTS), 12, len(lexicon.tokens)).log_softmax(2).requires_grad_()
    lengths = torch.tensor([12, 11, 1, 9, 12, 8, 10])
    folded = FoldedLoss(compile_with, TEXTS, 3, config=config)
    found = folded(scores, lengths, TEXTS)
    expected = [
        alone(n, [text for text, other in zip(TEXTS, folds, strict=True) if other != fold])
        for n, fold in enumerate(folds)
    ]
    torch.testing.assert_close(found.mmi_terms + 3 * found.mbr_terms, torch.stack(expected))
    assert found.dropped_indices == (2,) and found.frames == 62
    assert not torch.isclose(expected[1], alone(1, TEXTS))
    gradient, to_bigram = torch.autograd.grad(found.total, [scores, *folded.parameters()])
    torch.testing.assert_close(gradient, torch.autograd.grad(sum(expected), scores)[0])
    assert to_bigram.any()
