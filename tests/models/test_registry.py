import json
import sys
from dataclasses import asdict

import pytest
import torch

from snowfall_like.base.config import build
from snowfall_like.base.errors import InputError
from snowfall_like.models.registry import MODELS, TRUST_VARIABLE, ModelConfig, build_model

USER_CODE = """
from torch import nn

class Mine(nn.Module):
    def __init__(self, num_features, num_tokens, subsampling=2):
        super().__init__()
        self.subsampling = subsampling
        self.output = nn.Linear(num_features, num_tokens)

    def forward(self, features, lengths):
        frames = features[:, self.subsampling - 1 :: self.subsampling]
        return self.output(frames).log_softmax(-1), lengths // self.subsampling

def helper(*arguments):
    raise AssertionError("only a class may be called")
"""


@pytest.fixture
def user_module(tmp_path, monkeypatch):
    (tmp_path / "my_models.py").write_text(USER_CODE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv(TRUST_VARIABLE, raising=False)
    yield
    sys.modules.pop("my_models", None)


def test_a_users_class_is_built_with_its_options(user_module):
    model = build_model(ModelConfig("my_models:Mine", {"subsampling": 3}), 5, 4, trust_code=True)
    assert model(torch.zeros(1, 10, 5), torch.tensor([10]))[0].shape == (1, 3, 4)


@pytest.mark.parametrize("trusted", [None, "1", "*", "my_models", "my_models:Other"])
def test_an_import_path_is_not_even_imported_without_trust(user_module, monkeypatch, trusted):
    if trusted:
        monkeypatch.setenv(TRUST_VARIABLE, trusted)
    with pytest.raises(InputError, match=f"{TRUST_VARIABLE}=my_models:Mine"):
        build_model(ModelConfig("my_models:Mine").with_defaults(), 5, 4)
    assert "my_models" not in sys.modules


def test_the_environment_can_trust_one_path(user_module, monkeypatch):
    monkeypatch.setenv(TRUST_VARIABLE, "my_models:Mine")
    assert build_model(ModelConfig("my_models:Mine"), 5, 4).subsampling == 2


@pytest.mark.parametrize(
    "name, options, message",
    [
        ("no_such_module:Mine", {}, "no_such_module.*PYTHONPATH"),
        ("my_models:Mien", {}, "did you mean 'Mine'"),
        ("my_models:helper", {}, "no torch.nn.Module class 'helper'"),
        ("my_models:Mine", {"depth": 3}, "depth"),
        ("my_models:Mine", {"subsampling": 0}, "subsampling"),
        ("conformr", {}, "did you mean 'conformer'"),
        ("my_models.Mine", {}, "package.module:Class"),
        ("tdnn", {"widht": 8}, "did you mean 'model.options.width'"),
        ("tdnn", {"heads": 2}, "model.options.heads"),
        ("tdnn", {"width": "wide"}, "width must be a whole number"),
        ("tdnn", {"layers": 0}, "layers must be at least 1"),
        ("tdnn", {"subsampling": 0}, "subsampling"),
        ("tdnn", {"dropout": 1}, "dropout"),
        ("tdnn", {"normalisation": "batch"}, "normalisation"),
        ("tdnn", {"right_context": 2}, "right_context.*causal"),
        ("tdnn", {"causal": True, "right_context": 99}, "right_context can be at most"),
        ("transformer", {"heads": 7}, "heads=7"),
        ("transformer", {"left_context": -1}, "left_context"),
        ("conformer", {"kernel": 0}, "kernel"),
    ],
)
def test_a_mistake_is_named(user_module, name, options, message):
    with pytest.raises(InputError, match=message):
        build_model(ModelConfig(name, options), 5, 4, trust_code=True)


@pytest.mark.parametrize("name", MODELS)
def test_spelled_out_options_survive_json_and_build_the_same_model(name):
    config = ModelConfig(name, {"width": "8", "layers": 1})
    stored = build(ModelConfig, json.loads(json.dumps(asdict(config.with_defaults()))))
    assert stored.options["width"] == 8
    assert stored.options["subsampling"] == 4
    build_model(stored, 5, 4).load_state_dict(build_model(config, 5, 4).state_dict())
