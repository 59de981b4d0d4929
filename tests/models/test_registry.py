import copy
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
from snowfall_like.data.front_end import Waveform

class Mine(nn.Module):
    def __init__(self, num_features, num_tokens, subsampling=2):
        super().__init__()
        self.subsampling = subsampling
        self.output = nn.Linear(num_features, num_tokens)

    def forward(self, features, lengths):
        frames = features[:, self.subsampling - 1 :: self.subsampling]
        return self.output(frames).log_softmax(-1), lengths // self.subsampling

class Layered(Mine):
    def __init__(self, num_features, num_tokens):
        super().__init__(num_features, num_tokens)
        self.front_end = nn.Linear(num_features, num_features)

    def forward(self, features, lengths):
        return super().forward(self.front_end(features) * self.training, lengths)

class Counting(Mine):
    count = 0

    def get_extra_state(self):
        return self.output.bias.new_tensor(self.count)

    def set_extra_state(self, state):
        self.count = int(state)

class Raw(nn.Module):
    front_end = Waveform()

    def __init__(self, num_features, num_tokens, frame_seconds=0.02):
        super().__init__()
        self.frame_seconds = frame_seconds
        self.conv = nn.Conv1d(num_features, num_tokens, 320, 320)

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
    model = build_model(ModelConfig("my_models:Mine", {"subsampling": 3}), 4, trust_code=True)
    assert model(torch.zeros(1, 10, 80), torch.tensor([10]))[0].shape == (1, 3, 4)


def test_a_model_has_the_front_end_of_its_class_or_its_config(user_module):
    def declared(name, **front_end):
        model = build_model(ModelConfig(name, front_end=front_end or None), 4, trust_code=True)
        return model.front_end.dim, model.subsampling, model.frame_seconds

    assert declared("tdnn") == (80, 4, 0.04)
    assert declared("tdnn", options={"dim": 40, "hop_seconds": 0.02}) == (40, 4, 0.08)
    assert declared("my_models:Mine", options={"dim": 24}) == (24, 2, 0.02)
    assert declared("my_models:Raw") == (1, 320, 0.02)
    with pytest.raises(InputError, match="this model reads Waveform"):
        build_model(ModelConfig("my_models:Raw", front_end={"name": "fbank"}), 4, trust_code=True)


def test_a_layer_called_front_end_stays_a_layer(user_module):
    model = build_model(ModelConfig("my_models:Layered"), 4, trust_code=True).eval()
    assert model.front_end.dim == 80 and "front_end.weight" in model.state_dict()
    log_probs, _ = model(torch.ones(1, 2, 80), torch.tensor([2]))
    torch.testing.assert_close(log_probs[0, 0], model.output.bias.log_softmax(0))


def test_a_users_class_stores_and_loads_its_extra_state(user_module):
    model = build_model(ModelConfig("my_models:Counting"), 4, trust_code=True)
    for count, (owner, prefix) in enumerate([(model, ""), (torch.nn.Sequential(model), "0.")], 1):
        owner.load_state_dict(owner.state_dict() | {f"{prefix}_extra_state": torch.tensor(count)})
        assert model.count == count == owner.state_dict()[f"{prefix}_extra_state"]
    copied = copy.deepcopy(model).double()
    assert copied.state_dict()["output.bias"].dtype != model.state_dict()["output.bias"].dtype


@pytest.mark.parametrize("trusted", [None, "1", "*", "my_models", "my_models:Other"])
def test_an_import_path_is_not_even_imported_without_trust(user_module, monkeypatch, trusted):
    if trusted:
        monkeypatch.setenv(TRUST_VARIABLE, trusted)
    with pytest.raises(InputError, match=f"{TRUST_VARIABLE}=my_models:Mine"):
        build_model(ModelConfig("my_models:Mine").with_defaults(), 4)
    assert "my_models" not in sys.modules


def test_the_environment_can_trust_one_path(user_module, monkeypatch):
    monkeypatch.setenv(TRUST_VARIABLE, "my_models:Mine")
    assert build_model(ModelConfig("my_models:Mine"), 4).subsampling == 2


@pytest.mark.parametrize(
    "name, options, message",
    [
        ("no_such_module:Mine", {}, "no_such_module.*PYTHONPATH"),
        ("my_models:Mien", {}, "did you mean 'Mine'"),
        ("my_models:helper", {}, "no 'helper' that derives from Module"),
        ("my_models:Mine", {"depth": 3}, "depth"),
        ("my_models:Mine", {"subsampling": 0}, "subsampling"),
        ("my_models:Raw", {"frame_seconds": 0.0201}, "multiple of its front end's hop"),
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
        build_model(ModelConfig(name, options), 4, trust_code=True)


@pytest.mark.parametrize("name", MODELS)
def test_spelled_out_options_survive_json_and_build_the_same_model(name):
    config = ModelConfig(name, {"width": "8", "layers": 1})
    stored = build(ModelConfig, json.loads(json.dumps(asdict(config.with_defaults()))))
    assert stored.options["width"] == 8
    assert stored.options["subsampling"] == 4
    build_model(stored, 4).load_state_dict(build_model(config, 4).state_dict())
