import pytest
import torch

from snowfall_like.models.encoders.encoder import EncoderConfig, MaskedAcousticModel
from snowfall_like.models.encoders.encoder_file import write_encoder


@pytest.fixture
def make_encoder(tmp_path):
    """Write a small random encoder; give its folder and the model."""

    def make(**settings):
        small = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24}
        config = EncoderConfig(**{**small, "initializer_range": 0.2, **settings})
        torch.manual_seed(0)
        model = MaskedAcousticModel(config).eval()
        weights = {name: value.numpy() for name, value in model.state_dict().items()}
        write_encoder(tmp_path / "encoder", config, weights)
        return str(tmp_path / "encoder"), model

    return make
