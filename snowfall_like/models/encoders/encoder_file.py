"""A pre-trained encoder on disk: encoder.json, and weights.safetensors beside it."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np
from torch import nn

from snowfall_like.base import config, storage
from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath
from snowfall_like.models.encoders.encoder import EncoderConfig
from snowfall_like.models.tensors import load_weights, to_tensors

FORMAT_VERSION = 1
SETTINGS_VERSION = 2  # version 1 names no front end
SETTINGS, WEIGHTS = "encoder.json", "weights.safetensors"
MISFIT = "use the settings that these weights were made with"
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
    load_weights(
        module, to_tensors(storage.read_arrays(path, FORMAT_VERSION)), path, MISFIT, f"{part}."
    )
