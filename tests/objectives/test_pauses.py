"""The terms that tie the alignment to the pauses, against sums over every path."""

from itertools import groupby, product

import pytest
import torch

from snowfall_like import GraphCompiler, Lexicon, MmiMbrLoss
from snowfall_like.objectives.pauses import blank_pause_loss, silent_frames, whole_word_loss


def test_blank_pauses_are_a_cross_entropy_on_whole_frames_of_pause():
    scores = torch.randn(2, 3, 4, requires_grad=True)
    pauses = torch.tensor([[1, 1, 1, 0, 1, 1, 1], [1, 1, 0, 0, 0, 0, 0]]).bool()
    spoilt = scores + torch.tensor([0, torch.nan])[:, None, None]
    loss = blank_pause_loss(spoilt, silent_frames(pauses, 2, 3))
    expected = torch.nn.functional.cross_entropy(scores[0, ::2], torch.tensor([0, 0]))
    torch.testing.assert_close(loss, 2 * expected)
    assert torch.autograd.grad(loss, scores)[0].isfinite().all()


def test_a_pause_costs_only_within_a_word():
    lexicon = Lexicon.from_entries([("AB", ["a", "b"]), ("A", ["a"])])
    criterion = MmiMbrLoss(GraphCompiler(lexicon, ["AB A"]))
    a, b, pause = lexicon.tokens.index("a"), lexicon.tokens.index("b"), len(lexicon.tokens)
    scores = torch.randn(2, 6, pause, generator=torch.Generator().manual_seed(0))
    silent = torch.tensor([[0, 1, 0, 1, 1, 0]] * 2).bool()
    log_probs, total = scores[0].log_softmax(1), 0.0
    gaps = product([[], [pause]], repeat=3)
    allowed = [[*first, a, b, *second, a, *third] for first, second, third in gaps]
    for path in product([0, a, b, pause], repeat=6):
        if [token for token, _ in groupby(path) if token] in allowed:
            total += sum(
                log_probs[t, 0] if token == pause else log_probs[t, token] - 2 * silent[0, t]
                for t, token in enumerate(path)
            ).exp()
    # The second utterance is too short for its text, and adds nothing.
    loss = whole_word_loss(criterion, scores, torch.tensor([6, 2]), ["AB A"] * 2, silent)
    assert loss.item() == pytest.approx(-total.log().item(), rel=1e-4)
