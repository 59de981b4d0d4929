"""A pre-trained encoder on disk: encoder.json, and weights.safetensors beside it."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import nn

from snowfall_like.base import config, storage
from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath
from snowfall_like.models.encoders.encoder import EncoderConfig

FORMAT_VERSION = 1
SETTINGS_VERSION = 2  # version 1 names no front end
SETTINGS, WEIGHTS = "encoder.json", "weights.safetensors"
Part = Literal["encoder", "head"]


def write_encoder(
    folder: StrPath, settings: EncoderConfig, weights: Mapping[str, np.ndarray]
) -> None:
    """`weights` has the names of a MaskedAcousticModel's, with or without the head's."""
    storage.write_arrays(Path(folder) / WEIGHTS, weights, FORMAT_VERSION)
    content = {"encoder": dataclasses.asdict(settings)}
    storage.write_json(Path(folder) / SETTINGS, content, SETTINGS_VERSION)


def read_encoder_config(folder: StrPath) -> EncoderConfig:
    if Path(folder).is_file():
        raise InputError(
            "is a file, not a folder that `pretrain` wrote; convert an s3prl checkpoint with "
            "`snowfall-like pretrain --from-s3prl FILE --out DIR`",
            folder,
        )
    path = Path(folder) / SETTINGS
    stored = storage.read_json(path, SETTINGS_VERSION).get("encoder")
    return config.build(EncoderConfig, stored, section="encoder", path=path)


def load_part(module: nn.Module, folder: StrPath, part: Part) -> None:
    """Fill `module` with the stored encoder or head. Anything but an exact fit is an error."""
    read_encoder_config(folder)
    path = Path(folder) / WEIGHTS
    stored = {
        name: array
        for name, array in storage.read_arrays(path, FORMAT_VERSION).items()
        if name.startswith(f"{part}.")
    }
    wanted = {f"{part}.{name}": tuple(value.shape) for name, value in module.state_dict().items()}
    check_fit(stored, wanted, path)
    module.load_state_dict(
        {name.removeprefix(f"{part}."): torch.tensor(array) for name, array in stored.items()}
    )


def check_fit(
    stored: Mapping[str, np.ndarray], wanted: Mapping[str, tuple[int, ...]], path: StrPath
) -> None:
    """Name the first tensor that is missing, spare or of the wrong shape."""
    for name, shape in wanted.items():
        if name not in stored:
            problem = f"the tensor {name} is missing"
        elif stored[name].shape != shape:
            problem = f"the tensor {name} has shape {stored[name].shape}, not {shape}"
        else:
            continue
        raise InputError(f"{problem}; use the settings that these weights were made with", path)
    for name in sorted(stored.keys() - wanted.keys()):
        message = f"the tensor {name} has no place in the model"
        raise InputError(f"{message}; use the settings that these weights were made with", path)
