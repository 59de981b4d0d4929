"""The sections of a pre-training config."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

from annotated_types import Ge

from snowfall_like.base.config import build, read_settings
from snowfall_like.base.errors import InputError
from snowfall_like.base.settings import Settings
from snowfall_like.base.textio import StrPath
from snowfall_like.data.data_config import DataConfig
from snowfall_like.data.front_end import Fbank
from snowfall_like.models.encoders.encoder import EncoderConfig
from snowfall_like.models.encoders.encoder_file import Part
from snowfall_like.training.config import OptimizerConfig, TrainingConfig
from snowfall_like.training.pretrain.alteration import AlterationConfig

# Where pre-training departs from the defaults of `train`: TERA's optimiser, and no SpecAugment,
# which would damage the targets as well as the inputs.
_DEFAULTS: dict[str, dict[str, object]] = {
    "optimizer": {"lr": 2e-4, "schedule": "linear", "betas": (0.9, 0.999)},
    "data": {"frequency_masks": 0, "time_masks_per_second": 0},
}


@dataclass(frozen=True)
class PretrainConfig(Settings):
    encoder: EncoderConfig = field(default_factory=EncoderConfig)
    alteration: AlterationConfig = field(default_factory=AlterationConfig)
    data: DataConfig = field(default_factory=DataConfig)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    training: TrainingConfig = field(default_factory=TrainingConfig)
    target: Literal["input", "spectrogram"] = "input"
    spectrogram_bins: Annotated[int, Ge(201)] = 1025  # fewer would not cover a 25 ms window
    init: str | None = None  # an encoder's folder to start from
    init_parts: tuple[Part, ...] = ("encoder", "head")
    save: Literal["all", "encoder"] = "all"
    attention_maps: bool = False
    picture_frames: int = 600

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.encoder.build_front_end() != Fbank() and self.target == "spectrogram":
            raise InputError("target: spectrogram lines up only with the default encoder.front_end")
        if self.picture_frames < self.encoder.downsample_rate:
            raise InputError("picture_frames must be at least encoder.downsample_rate")
        if self.target == "spectrogram" and (self.data.time_stretch or self.data.time_warp_frames):
            raise InputError(
                "data.time_stretch and data.time_warp_frames would move the input away from its "
                "spectrogram; set them to 0"
            )


def read_pretrain_config(path: StrPath | None, overrides: Sequence[str] = ()) -> PretrainConfig:
    settings = read_settings(path, overrides)
    for section, defaults in _DEFAULTS.items():
        given = settings.get(section) or {}
        settings[section] = {**defaults, **given} if isinstance(given, dict) else given
    return build(PretrainConfig, settings, path=path)
