"""Convert the Mockingjay and TERA checkpoints that s3prl wrote.

The settings may stand under `Upstream_Config`, `Config` or `Settings.Config`. A file that names
anything but tensors, containers, `argparse.Namespace` and s3prl's schedules is refused.

The tests compare post-norm layers and their tensor names with Hugging Face's `BertEncoder`, and the
maths of shared and pre-norm layers with torch's own. s3prl's names for those norms, its outputs and
its features have been checked against nothing.
"""

import argparse
import dataclasses
import filecmp
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from snowfall_like.base import config, storage
from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath
from snowfall_like.models.encoders.encoder import EncoderConfig, MaskedAcousticModel
from snowfall_like.models.encoders.encoder_file import MISFIT, SETTINGS, WEIGHTS, write_encoder
from snowfall_like.models.tensors import check_fit, read_pickle

# Where s3prl has kept the model's settings, newest first. Today its `Config` is the trainer's.
_CONFIG_HOMES = ("Upstream_Config", "Config", "Settings.Config")
# Our module's name to s3prl's.
_LAYER_NAMES = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "mix": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "expand": "intermediate.dense",
    "contract": "output.dense",
    "feed_forward_norm": "output.LayerNorm",
}
_OTHER_NAMES = {
    "encoder.input": "Transformer.input_representations.spec_transform",
    "encoder.input_norm": "Transformer.input_representations.LayerNorm",
    "head.dense": "SpecHead.dense",
    "head.norm": "SpecHead.LayerNorm",
    "head.output": "SpecHead.output",
}
# With pre-norm, s3prl stores each layer's two norms twice, and one for the embeddings alone.
_PRE_NORM_SPARES = re.compile(
    r"Transformer\.encoder\.(layer\.\d+\.(attention\.)?LayerNorm|LayerNorm\.0)\."
)
_LATER_LAYERS = re.compile(r"Transformer\.encoder\.layer\.[1-9]")
# s3prl's optimisers keep their schedule, an object, among their settings.
_SCHEDULES = [
    f"{package}{module}.{name}"
    for package in ("", "s3prl.")
    for module in ("optimizers", "transformer.optimization", "mockingjay.optimization")
    for name in ("ConstantLR", *(f"Warmup{k}Schedule" for k in ("Constant", "Cosine", "Linear")))
]


def convert_s3prl(path: StrPath, out: StrPath) -> EncoderConfig:
    """Write the checkpoint's encoder, and its head if it has one, as the folder `out`."""
    storage.check_replaceable(out, SETTINGS, WEIGHTS)
    checkpoint = _read_checkpoint(path)
    tensors = _tensors(checkpoint, "Transformer", path)
    if "SpecHead" in checkpoint:
        tensors |= _tensors(checkpoint, "SpecHead", path)
    settings = _settings(checkpoint, tensors, path)
    tensors = {
        name: array
        for name, array in tensors.items()
        if not (settings.pre_layer_norm and _PRE_NORM_SPARES.match(name))
        and not (settings.share_layer and _LATER_LAYERS.match(name))
    }
    target_size = np.size(tensors.get("SpecHead.output.bias", ()))
    model = MaskedAcousticModel(settings, target_size // settings.downsample_rate)
    ours: dict[str, torch.Tensor] = {
        name: value
        for name, value in model.state_dict().items()
        if "SpecHead" in checkpoint or name.startswith("encoder.")
    }
    check_fit(tensors, {_their_name(name): ours[name] for name in ours}, path, MISFIT)
    with storage.atomic_path(out) as scratch:
        write_encoder(scratch, settings, {name: tensors[_their_name(name)] for name in ours})
        # `pretrain` writes files of the same names, which only their content tells from these.
        new = scratch / WEIGHTS
        storage.check_outputs([Path(out, WEIGHTS)], lambda old: filecmp.cmp(old, new, False))
        storage.enter_in_ledger(new, WEIGHTS)
    return settings


def encoder_config_from(settings: Mapping[str, Any], path: StrPath) -> EncoderConfig:
    """Read s3prl's `transformer` section, which also holds keys that concern only its trainer."""
    known = {field.name for field in dataclasses.fields(EncoderConfig)}
    kept = {key: value for key, value in settings.items() if key in known and value is not None}
    return config.build(EncoderConfig, kept, section="transformer", path=path)


def _read_checkpoint(path: StrPath) -> Any:
    # A schedule's stand-in takes the stored attributes, and does nothing.
    schedules = ((type("Schedule", (), {}), name) for name in _SCHEDULES)
    return read_pickle(path, [argparse.Namespace, *schedules])


def _find(content: Any, keys: str) -> Mapping[str, Any] | None:
    """The section at the dotted `keys`, if there is one."""
    for key in keys.split("."):
        content = content.get(key) if isinstance(content, Mapping) else None
    return content if isinstance(content, Mapping) else None


def _not_s3prl(missing: str, path: StrPath) -> InputError:
    return InputError(f"has no {missing}; give a Mockingjay or TERA checkpoint of s3prl", path)


def _tensors(checkpoint: Any, part: str, path: StrPath) -> dict[str, np.ndarray]:
    if (section := _find(checkpoint, part)) is None:
        raise _not_s3prl(f"{part} section", path)
    tensors = {}
    for key, value in section.items():
        name = re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", f"{part}.{key}"))
        if not isinstance(value, torch.Tensor):
            raise _not_s3prl(f"tensor under {name}", path)
        tensors[name] = value.detach().float().numpy()
    return tensors


def _settings(checkpoint: Any, tensors: Mapping[str, np.ndarray], path: StrPath) -> EncoderConfig:
    homes = (_find(checkpoint, keys) for keys in _CONFIG_HOMES)
    upstream = next((home for home in homes if _find(home, "transformer") is not None), None)
    if upstream is None:
        raise _not_s3prl(f"transformer section under {' or '.join(_CONFIG_HOMES)}", path)
    section = dict(upstream["transformer"])
    if (task := _find(upstream, "task")) is not None and "sequence_length" in task:
        section["max_input_length"] = task["sequence_length"]
    # Later releases of s3prl leave the input's size to the feature extractor, and write -1.
    derive_input = section.get("input_dim") in (None, -1)
    settings = encoder_config_from(
        {**section, "input_dim": None} if derive_input else section, path
    )
    weight = tensors.get(_their_name("encoder.input.weight"))
    if derive_input and weight is not None and weight.ndim == 2:
        return dataclasses.replace(settings, input_dim=weight.shape[1] // settings.downsample_rate)
    return settings


def _their_name(name: str) -> str:
    module, _, leaf = name.rpartition(".")
    match module.split("."):
        case ["encoder", "layers", depth, part]:
            return f"Transformer.encoder.layer.{depth}.{_LAYER_NAMES[part]}.{leaf}"
        case ["encoder", "output_norms", depth]:
            return f"Transformer.encoder.LayerNorm.{int(depth) + 1}.{leaf}"
    return f"{_OTHER_NAMES[module]}.{leaf}"
