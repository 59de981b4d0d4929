"""Models on a TERA encoder, as release 0.1.0 stored and ran them."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from snowfall_like.base.config import build
from snowfall_like.models.registry import ModelConfig, build_model
from snowfall_like.models.tensors import load_weights


@pytest.mark.parametrize("section", ["extractor", "encoder"])
def test_a_stored_model_on_an_encoder_gives_its_scores(section):
    path = Path(__file__).parent / "encoders-v2" / f"{section}.safetensors"
    stored, settings = load_file(path), json.loads(path.with_suffix(".json").read_text())
    model = build_model(build(ModelConfig, settings), 5).eval()
    load_weights(model, stored, path, "", "model.")
    log_probs, lengths = model(stored["features"].float(), torch.tensor([41, 23]))
    assert torch.equal(lengths, stored["lengths"])
    for found, expected, length in zip(log_probs, stored["log_probs"], lengths, strict=True):
        torch.testing.assert_close(found[:length], expected[:length], atol=1e-4, rtol=0)
