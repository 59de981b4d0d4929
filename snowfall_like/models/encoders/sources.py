"""Where an encoder comes from: Hugging Face, by hub name or folder; `pretrain`; or s3prl."""

import dataclasses
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from torch import nn

from snowfall_like.base import config, storage
from snowfall_like.models.encoders import encoder_file, hugging_face
from snowfall_like.models.encoders.encoder import Encoder, EncoderConfig
from snowfall_like.models.encoders.hub import HubModel
from snowfall_like.models.encoders.layered import LayeredEncoder
from snowfall_like.models.encoders.s3prl import convert_s3prl
from snowfall_like.models.tensors import adopt_weights, to_tensors

_MASKED = "masked"


def describe(name: str) -> dict[str, Any]:
    """The architecture of the encoder `name`, as JSON."""
    with _own_folder(name) as folder:
        if folder is None:
            return hugging_face.describe(HubModel(name))
        settings = encoder_file.read_encoder_config(folder)
    return {"family": _MASKED, "config": dataclasses.asdict(settings)}


def check(name: str) -> None:
    """Fail now if the encoder `name` cannot be had. A hub's files are fetched."""
    if describe(name)["family"] != _MASKED:
        HubModel(name).weight_files()


def build_encoder(architecture: Mapping[str, Any], dropout: float | None) -> LayeredEncoder:
    """From no file. Its weights are yet to be loaded."""
    if architecture["family"] != _MASKED:
        return hugging_face.build_encoder(architecture, dropout)
    encoder = Encoder(config.build(EncoderConfig, architecture["config"]), dropout)
    return cast(LayeredEncoder, _Nested(encoder))


class _Nested(nn.Module):
    """An encoder whose weights are named `network.NAME`, as in every model folder."""

    def __init__(self, network: LayeredEncoder) -> None:
        super().__init__()
        self.network = network

    def __getattr__(self, name: str) -> Any:
        network = super().__getattr__("network")
        return network if name == "network" else getattr(network, name)


def load_pretrained(encoder: LayeredEncoder, name: str) -> None:
    """Give `encoder`, which may have lost its last layers, the weights of `name`."""
    network = encoder.get_submodule("network")
    wanted = network.state_dict()
    with _own_folder(name) as folder:
        if folder is None:
            source = HubModel(name)
            tensors = hugging_face.read_tensors(source.weight_files())
            weights = hugging_face.encoder_weights(tensors, wanted, hugging_face.describe(source))
        else:
            arrays = storage.read_arrays(folder / encoder_file.WEIGHTS, encoder_file.FORMAT_VERSION)
            weights = {k: v for k, v in to_tensors(arrays, "encoder.").items() if k in wanted}
    adopt_weights(network, weights, Path(name), "its weights and its settings do not go together")


@contextmanager
def _own_folder(name: str) -> Iterator[Path | None]:
    """What `pretrain` wrote, or would convert s3prl's file to. None for any other name."""
    path = Path(name).expanduser()
    if path.is_file() and path.suffix not in (".json", ".safetensors", ".bin"):
        with tempfile.TemporaryDirectory() as scratch:
            convert_s3prl(path, Path(scratch) / "encoder")
            yield Path(scratch) / "encoder"
    else:
        yield path if (path / encoder_file.SETTINGS).is_file() else None
