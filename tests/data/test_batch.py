import torch

from snowfall_like.data.batch import Batch, Supervision, select_segments


def test_tensors_move_in_place_unless_they_are_for_the_host():
    batch = Batch(features=torch.ones(2, 3), lengths=torch.tensor([3, 1]), cut_ids=["a", "b"])
    assert batch.to(torch.device("meta"), ["lengths"]) is batch
    assert batch.features.is_meta and not batch.lengths.is_meta and batch.cut_ids == ["a", "b"]


def span(start, length):
    return Supervision(f"{start}", "speaker", "text", start, length)


def test_whole_cuts_are_not_copied():
    scores = torch.randn(2, 10, 3)
    selected, lengths, _ = select_segments(
        scores, torch.tensor([10, 5]), [[span(0, 39)], [span(0, 24)]], 4
    )
    assert selected is scores and lengths.tolist() == [9, 5]


def test_segments_are_slices_and_carry_the_gradient():
    scores = torch.randn(3, 10, 3, requires_grad=True)
    supervisions = [[span(3, 14), span(22, 30)], [], [span(9, 11)]]
    selected, lengths, flat = select_segments(scores, torch.tensor([10, 9, 8]), supervisions, 4)
    assert [s.start for s in flat] == [3, 22, 9]
    pieces = [row[:length] for row, length in zip(selected, lengths, strict=True)]
    expected = [scores[0, 0:3], scores[0, 5:10], scores[2, 2:4]]
    assert all(torch.equal(a, b) for a, b in zip(pieces, expected, strict=True))
    gradients = [torch.autograd.grad(torch.cat(p).sum(), scores)[0] for p in (pieces, expected)]
    assert torch.equal(*gradients)
