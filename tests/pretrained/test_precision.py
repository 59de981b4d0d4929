"""Every kind of encoder trains under bfloat16 autocast, which differs between releases of torch."""

import pytest
import torch

from snowfall_like.models.registry import ModelConfig, build_model
from tests.pretrained.test_import import KINDS
from tests.pretrained.tiny import ctc_model, whisper

pytestmark = pytest.mark.old_torch


@pytest.mark.parametrize("name", [*KINDS, "whisper"])
@pytest.mark.parametrize("frozen", ["none", 0])
def test_a_step_in_bfloat16_is_close_to_one_in_float32(tmp_path, name, frozen):
    if name == "whisper":
        whisper(tmp_path)
    else:
        ctc_model(tmp_path, KINDS[name][0], **KINDS[name][1])
    model = build_model(ModelConfig("linear", encoder={"name": str(tmp_path), "frozen": frozen}), 5)
    model.load_pretrained()
    batch, gradients = (0.1 * torch.randn(2, 6000, 1), torch.tensor([6000, 4000])), []
    trained = [weight for weight in model.eval().parameters() if weight.requires_grad]
    for is_mixed in False, True:
        with torch.autocast("cpu", torch.bfloat16, enabled=is_mixed):
            loss = model(*batch)[0][:, :2, 0].sum()
        found = torch.autograd.grad(loss, trained, allow_unused=True)
        gradients.append(torch.cat([each.flatten() for each in found if each is not None]))
    assert torch.cosine_similarity(*gradients, dim=0) > 0.9
