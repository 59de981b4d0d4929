import pytest
import torch

from snowfall_like.models.registry import ModelConfig, build_model


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def tiny_model():
    """A small built-in model in evaluation mode: 10 features in, 7 tokens out."""

    def make(name, **options):
        options = {"width": 16, "layers": 2, "front_channels": 3, **options}
        if name != "tdnn":
            options = {"heads": 2, "left_context": 3, **options}
        model = build_model(ModelConfig(name, options, front_end={"options": {"dim": 10}}), 7)
        model.set_feature_statistics(torch.randn(10), torch.rand(10) + 0.5)
        return model.eval()

    return make
