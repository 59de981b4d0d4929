import argparse
import os
import sys
from collections import OrderedDict
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from snowfall_like.base.errors import InputError
from snowfall_like.models.encoders.encoder import MaskedAcousticModel
from snowfall_like.models.encoders.encoder_file import load_part, read_encoder_config
from snowfall_like.models.encoders.extractor import RepresentationExtractor
from snowfall_like.models.encoders.s3prl import convert_s3prl

WIDTH = 16
SIZES = {
    "hidden_size": WIDTH,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 24,
}
pytestmark = pytest.mark.skipif(torch.__version__ < "2.6", reason="pickles need torch 2.6")


def module(name, rows, columns=None):
    weight = torch.randn(rows, columns) * 0.3 if columns else torch.rand(rows) + 0.5
    return {f"{name}.weight": weight, f"{name}.bias": torch.randn(rows) * 0.3}


def layer(prefix):
    weights = {}
    for name in ("self.query", "self.key", "self.value", "output.dense"):
        weights |= module(f"{prefix}attention.{name}", WIDTH, WIDTH)
    return (
        weights
        | module(f"{prefix}attention.output.LayerNorm", WIDTH)
        | module(f"{prefix}intermediate.dense", 24, WIDTH)
        | module(f"{prefix}output.dense", WIDTH, 24)
        | module(f"{prefix}output.LayerNorm", WIDTH)
    )


def checkpoint(**settings):
    torch.manual_seed(0)
    transformer = {**SIZES, "input_dim": 80, "downsample_rate": 1, "layer_norm_eps": "1e-12"}
    return {
        "Transformer": OrderedDict(
            module("input_representations.spec_transform", WIDTH, 80)
            | module("input_representations.LayerNorm", WIDTH)
            | layer("encoder.layer.0.")
            | layer("encoder.layer.1.")
        ),
        "SpecHead": module("dense", WIDTH, WIDTH)
        | module("LayerNorm", WIDTH)
        | module("output", 201, WIDTH),
        "Optimizer": {"state": {0: {"step": 7, "next_m": torch.ones(3)}}},
        "Global_step": 7,
        "Settings": {
            "Config": {"transformer": {**transformer, "mask_proportion": 0.15, **settings}},
            "Paras": argparse.Namespace(name="tera", seed=1),
        },
    }


def convert(content, folder):
    torch.save(content, folder / "states.ckpt")
    convert_s3prl(folder / "states.ckpt", folder / "out")
    return folder / "out"


def embeddings(weights, features):
    def get(name):
        return [weights[f"input_representations.{name}.{leaf}"] for leaf in ("weight", "bias")]

    positions = [
        [(np.cos if i % 2 else np.sin)(t / 10000 ** (2 * (i // 2) / WIDTH)) for i in range(WIDTH)]
        for t in range(features.shape[1])
    ]
    hidden = torch.nn.functional.linear(features, *get("spec_transform"))
    hidden = hidden + torch.tensor(positions, dtype=torch.float32)
    return torch.nn.functional.layer_norm(hidden, [WIDTH], *get("LayerNorm"), eps=1e-12)


def test_converted_layers_match_hugging_faces_bert(tmp_path):
    bert = pytest.importorskip("transformers.models.bert.modeling_bert")
    content = checkpoint()
    reference = bert.BertEncoder(bert.BertConfig(**SIZES, attn_implementation="eager")).eval()
    weights = content["Transformer"]
    reference.load_state_dict({k[8:]: v for k, v in weights.items() if k.startswith("encoder.")})
    features, lengths = torch.randn(2, 9, 80), torch.tensor([9, 6])
    real = torch.arange(9) < lengths[:, None]
    expected = reference(embeddings(weights, features), (~real)[:, None, None] * -1e9)[0]

    extractor = RepresentationExtractor({"ckpt_file": str(convert(content, tmp_path))})
    assert (extractor(features, lengths) - expected)[real].abs().max() < 1e-5


def test_shared_pre_norm_layers_match_torchs_own(tmp_path):
    content = checkpoint(pre_layer_norm=True, share_layer="True", input_dim=-1)
    weights, first = content["Transformer"], layer("")
    for leaf in ("weight", "bias"):
        first[f"LayerNorm.{leaf}"] = first[f"output.LayerNorm.{leaf}"]
        first[f"attention.LayerNorm.{leaf}"] = first[f"attention.output.LayerNorm.{leaf}"]
    for depth in range(2):
        weights |= {f"encoder.layer.{depth}.{name}": value for name, value in first.items()}
    for depth in range(3):
        weights |= module(f"encoder.LayerNorm.{depth}", WIDTH)
    reference = torch.nn.TransformerEncoderLayer(
        WIDTH, 4, 24, 0.0, "gelu", 1e-12, batch_first=True, norm_first=True
    )
    names = {
        "self_attn.out_proj": "attention.output.dense",
        "linear1": "intermediate.dense",
        "linear2": "output.dense",
        "norm1": "attention.LayerNorm",
        "norm2": "LayerNorm",
    }
    state = {}
    for leaf in ("weight", "bias"):
        state |= {f"{ours}.{leaf}": first[f"{theirs}.{leaf}"] for ours, theirs in names.items()}
        parts = [first[f"attention.self.{part}.{leaf}"] for part in ("query", "key", "value")]
        state[f"self_attn.in_proj_{leaf}"] = torch.cat(parts)
    reference.load_state_dict(state)
    features = torch.randn(1, 9, 80)
    last = weights["encoder.LayerNorm.2.weight"], weights["encoder.LayerNorm.2.bias"]
    hidden = reference(reference(embeddings(weights, features)))
    expected = torch.nn.functional.layer_norm(hidden, [WIDTH], *last, eps=1e-12)

    extractor = RepresentationExtractor({"ckpt_file": str(convert(content, tmp_path))})
    assert (extractor(features) - expected).abs().max() < 1e-5


def test_views_half_precision_and_parameters_are_converted(tmp_path):
    content = checkpoint()
    weight = torch.randn(WIDTH, WIDTH).half().t()
    content["SpecHead"]["dense.weight"] = torch.nn.Parameter(weight)
    out = convert(content, tmp_path)
    model = MaskedAcousticModel(read_encoder_config(out), target_dim=201)
    load_part(model.head, out, "head")
    assert torch.equal(model.head.dense.weight, weight.float())


def test_a_torch_whose_loader_is_unsafe_reads_no_pickle(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.5.1+cpu"))
    monkeypatch.setattr(torch, "load", pytest.fail)
    with pytest.raises(InputError, match=r"torch 2\.6 or later"):
        convert(checkpoint(), tmp_path)


def test_an_old_file_with_gamma_and_beta_keeps_its_head(tmp_path):
    content = checkpoint()
    gamma = content["SpecHead"]["LayerNorm.weight"]
    for part in ("Transformer", "SpecHead"):
        content[part] = {
            name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): value
            for name, value in content[part].items()
        }
    out = convert(content, tmp_path)
    model = MaskedAcousticModel(read_encoder_config(out), target_dim=201)
    load_part(model.head, out, "head")
    assert torch.equal(model.head.norm.weight, gamma)


@pytest.mark.parametrize("home", ["Upstream_Config", "Config"])
def test_the_layouts_of_later_releases_give_the_same_encoder(tmp_path, monkeypatch, home):
    schedule = type("WarmupLinearSchedule", (), {"__module__": "optimizers"})
    monkeypatch.setitem(sys.modules, "optimizers", SimpleNamespace(WarmupLinearSchedule=schedule))
    content = checkpoint()
    features = torch.randn(1, 9, 80)
    expected = RepresentationExtractor({"ckpt_file": str(convert(content, tmp_path))})(features)

    transformer = content.pop("Settings")["Config"]["transformer"] | {"input_dim": -1}
    del transformer["downsample_rate"]
    content["Optimizer"]["param_groups"] = [{"schedule": schedule()}]
    content["Optimizer"]["param_groups"][0]["schedule"].warmup = 0.07
    content |= {"Args": argparse.Namespace(upstream="tera"), "Config": {"runner": {"n_epochs": 1}}}
    content[home] = {"transformer": transformer, "task": {"sequence_length": 1500}, "audio": {}}
    out = convert(content, tmp_path)
    assert read_encoder_config(out).max_input_length == 1500
    assert torch.equal(RepresentationExtractor({"ckpt_file": str(out)})(features), expected)


def test_the_command_converts_a_file_without_a_head(tmp_path, cli):
    content = checkpoint()
    torch.save({key: content[key] for key in ("Transformer", "Settings")}, tmp_path / "f.ckpt")
    cli("pretrain", "--from-s3prl", tmp_path / "f.ckpt", "--out", tmp_path / "out")
    model = MaskedAcousticModel(read_encoder_config(tmp_path / "out"))
    load_part(model.encoder, tmp_path / "out", "encoder")
    with pytest.raises(InputError, match=r"head\.dense\.weight is missing"):
        load_part(model.head, tmp_path / "out", "head")


def test_a_file_that_would_run_code_is_refused_by_name(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(InputError, match=r"states\.ckpt: holds \w+\.mkdir"):
        convert(checkpoint() | {"Global_step": MakesAFolder()}, tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["states.ckpt"]


def test_a_file_that_is_cut_short_is_an_error(tmp_path):
    torch.save(checkpoint(), tmp_path / "f")
    whole = (tmp_path / "f").read_bytes()
    for size in (0, 3, 200, len(whole) // 2, len(whole) - 30):
        (tmp_path / "f").write_bytes(whole[:size])
        with pytest.raises(InputError, match="not a whole torch checkpoint"):
            convert_s3prl(tmp_path / "f", tmp_path / "out")


@pytest.mark.parametrize("name", ["encoder.layer.1.output.dense.bias", "encoder.spare"])
def test_a_tensor_that_does_not_fit_is_named(tmp_path, name):
    content = checkpoint()
    content["Transformer"][name] = torch.zeros(3)
    with pytest.raises(InputError, match=name):
        convert(content, tmp_path)


def test_another_folder_is_not_replaced(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="holds notes"):
        convert(checkpoint(), tmp_path)
