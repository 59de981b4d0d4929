import copy

import numpy as np
import pytest
import torch

from snowfall_like.data.batch import Batch, Supervision, select_segments

EXAMPLES = [
    {"id": "a", "even": np.ones((2, 3), np.float32), "ragged": np.ones(1, np.float32)},
    {"id": "b", "even": np.zeros((2, 3), np.float32), "ragged": np.ones(4, np.float32)},
]


def test_collation_and_access():
    batch = Batch(EXAMPLES)
    names, even, ragged = batch
    assert len(batch) == batch.batchsize == 2 and names == ["a", "b"]
    assert even.shape == (2, 2, 3) and even.sum(dim=(1, 2)).tolist() == [6, 0]
    assert [tuple(item.shape) for item in ragged] == [(1,), (4,)]
    assert batch["even"] is batch.even is batch.at_position(1) is even
    assert copy.deepcopy(batch).id == names and not hasattr(batch, "other")
    with pytest.raises(KeyError):
        batch["other"]


@pytest.mark.parametrize(("keys", "even"), [(None, torch.float64), (["ragged"], torch.float32)])
def test_to_acts_in_place_on_the_chosen_fields(keys, even):
    batch = Batch(EXAMPLES, device_prep_keys=keys)
    assert batch.to(torch.float64) is batch
    assert batch.even.dtype == even and batch.ragged[1].dtype == torch.float64


@pytest.mark.gpu
def test_pin_memory():
    assert Batch(EXAMPLES).pin_memory().even.is_pinned()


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
