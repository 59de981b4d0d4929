"""An `Encoder` with the options, layouts and frame rate that pytorch-kaldi's users know."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from snowfall_like.base import config
from snowfall_like.base.device import to_device
from snowfall_like.base.errors import InputError
from snowfall_like.base.settings import NonNegativeInt, Settings
from snowfall_like.data.front_end import FrontEnd
from snowfall_like.models.acoustic_model import Dropout
from snowfall_like.models.encoders.encoder import (
    Encoder,
    EncoderConfig,
    normalize_utterances,
    stack_frames,
)
from snowfall_like.models.encoders.encoder_file import load_part, read_encoder_config
from snowfall_like.models.encoders.s3prl import encoder_config_from
from snowfall_like.models.interface import Model
from snowfall_like.models.streaming import padding_mask, zero_padded


@dataclass(frozen=True)
class ExtractorOptions(Settings):
    """The encoder's settings come from `encoder`, else `config_file`, else `ckpt_file`."""

    ckpt_file: str | None = None
    config_file: str | None = None
    encoder: EncoderConfig | None = None
    load_pretrain: bool = True
    no_grad: bool = True
    dropout: Dropout | Literal["default"] = "default"
    spec_aug: bool = False
    spec_aug_prev: bool = True
    spec_aug_masks: NonNegativeInt = 2
    spec_aug_frames: NonNegativeInt = 70
    spec_aug_input_channels: NonNegativeInt = 4
    spec_aug_output_channels: NonNegativeInt = 86
    weighted_sum: bool = False
    select_layer: int = -1
    permute_input: bool = False
    waveform_input: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ckpt_file is None and (
            self.load_pretrain or (self.encoder is None and self.config_file is None)
        ):
            raise InputError("ckpt_file is missing; give the folder that `pretrain` wrote")
        if not self.no_grad and not self.spec_aug_prev:
            raise InputError("no_grad and spec_aug_prev cannot both be false; set one to true")
        if self.weighted_sum and self.select_layer != -1:
            raise InputError("weighted_sum uses every layer; leave select_layer at -1")

    def encoder_config(self) -> EncoderConfig:
        if self.encoder is not None:
            return self.encoder
        if self.config_file is None:
            return read_encoder_config(str(self.ckpt_file))
        path, settings = self.config_file, config.read_settings(self.config_file)
        if isinstance(settings.get("transformer"), dict):
            return encoder_config_from(settings["transformer"], path)
        if "encoder" not in settings:
            raise InputError("has no `encoder` or `transformer` section; add one", path)
        return config.build(EncoderConfig, settings["encoder"], section="encoder", path=path)


class RepresentationExtractor(nn.Module):
    """An encoder from `pretrain` as a torch module.

    `options` maps the names in docs/pretraining.md to values, or to strings such as "True".
    """

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__()
        self.options = config.build(ExtractorOptions, options, section="extractor")
        dropout = None if self.options.dropout == "default" else self.options.dropout
        self.encoder = Encoder(self.options.encoder_config(), dropout)
        self.out_dim, depth = self.encoder.width, self.encoder.depth
        if not -1 <= self.options.select_layer < depth:
            message = f"must be from -1 to {depth - 1}, not {self.options.select_layer}"
            raise InputError(f"extractor.select_layer {message}")
        if self.options.load_pretrain:
            load_part(self.encoder, str(self.options.ckpt_file), "encoder")
        self.encoder.freeze(depth if self.options.no_grad else -1)
        if self.options.weighted_sum:
            self.layer_weights = nn.Parameter(torch.zeros(depth))

    def self_contained_options(self) -> dict[str, Any]:
        """Options that build the same module from no file, for a caller that holds the weights."""
        options = dataclasses.replace(
            self.options,
            ckpt_file=None,
            config_file=None,
            load_pretrain=False,
            encoder=self.encoder.config,
        )
        return dataclasses.asdict(options)

    def forward(self, inputs: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(N, T, `out_dim`) from normalised (N, T, input_dim) `inputs` and their (N,) `lengths`.

        Without `lengths`, trailing frames of zeros are padding. An input with no batch axis is a
        batch of one. Stacked frames are repeated back to the input's length.
        """
        options = self.options
        if inputs.dim() == (1 if options.waveform_input else 2):
            inputs = inputs.unsqueeze(0)
        elif options.permute_input:
            inputs = inputs.transpose(0, 1)
        if options.waveform_input:
            inputs, lengths = _waveform_features(self.encoder.front_end, inputs, lengths)
        if not torch.jit.is_tracing() and inputs.shape[2:] != (self.encoder.config.input_dim,):
            expected = f"(N, T, {self.encoder.config.input_dim})"
            raise InputError(f"the extractor takes features {expected}, not {tuple(inputs.shape)}")
        if lengths is None:
            lengths = _unpadded_lengths(inputs)
        given, lengths = lengths, to_device(lengths, inputs.device)
        paddings = padding_mask(lengths, inputs.size(1))
        inputs = zero_padded(inputs, paddings)

        augment = options.spec_aug and self.training
        if augment and options.spec_aug_prev:
            inputs = self._spec_augment(inputs, given, options.spec_aug_input_channels)
        outputs = self._represent(inputs, lengths)
        if augment and not options.spec_aug_prev:
            outputs = self._spec_augment(outputs, given, options.spec_aug_output_channels)
        outputs = zero_padded(outputs, paddings)
        return outputs.transpose(0, 1) if options.permute_input else outputs

    def _represent(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        rate = self.encoder.stride
        # An utterance shorter than one stack is filled up with zeros, so that it has an output.
        stacked = stack_frames(functional.pad(inputs, (0, 0, 0, rate - 1)), rate)
        counts = torch.div(lengths, rate, rounding_mode="floor").clamp(min=1)
        hidden = self._encode(stacked, counts)
        if rate == 1:
            return hidden
        left = torch.div((lengths - counts * rate).clamp(min=0), 2, rounding_mode="floor")
        frames = torch.arange(inputs.size(1), device=inputs.device) - left.unsqueeze(1)
        source = torch.div(frames.clamp(min=0), rate, rounding_mode="floor")
        source = torch.minimum(source, counts.unsqueeze(1) - 1)
        return hidden.gather(1, source.unsqueeze(2).expand(-1, -1, self.out_dim))

    def _encode(self, stacked: Tensor, counts: Tensor) -> Tensor:
        layers = self.encoder(stacked, counts).layers
        if not self.options.weighted_sum:
            return layers[self.options.select_layer]
        return (torch.stack(layers, dim=-1) * self.layer_weights.softmax(0)).sum(-1)

    def _spec_augment(self, frames: Tensor, lengths: Tensor, max_channels: int) -> Tensor:
        size, channels = frames.shape[1:]
        masks = self.options.spec_aug_masks
        time = _random_bands(lengths.cpu(), size, self.options.spec_aug_frames, masks)
        band = _random_bands(torch.full((len(frames),), channels), channels, max_channels, masks)
        time, band = to_device(time, frames.device), to_device(band, frames.device)
        return frames.masked_fill(time.unsqueeze(2) | band.unsqueeze(1), 0)


class ModelWithExtractor(Model):
    """Raw features, normalised as in pre-training, through the extractor and then `model`."""

    causal = False

    def __init__(
        self, options: dict[str, Any], make_model: Callable[[FrontEnd, int], Model]
    ) -> None:
        """`make_model` takes the encoder's front end and its number of output channels."""
        super().__init__()
        self.extractor = RepresentationExtractor(options)
        for name in ("permute_input", "waveform_input"):
            if getattr(self.extractor.options, name):
                raise InputError(
                    f"extractor.{name} must be false: models take batch-first features"
                )
        self.front_end = self.extractor.encoder.front_end
        self.model = make_model(self.front_end, self.extractor.out_dim)
        self.subsampling = self.model.subsampling

    def set_feature_statistics(self, mean: Tensor, std: Tensor) -> None:
        """The filterbanks' statistics do not describe the representations, which are normalised."""
        if setter := getattr(self.model, "set_feature_statistics", None):
            width = self.extractor.out_dim
            setter(mean.new_zeros(width), std.new_ones(width))

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        normalized = normalize_utterances(features, to_device(lengths, features.device))
        return self.model(self.extractor(normalized, lengths), lengths)


def _unpadded_lengths(inputs: Tensor) -> Tensor:
    """One past the last frame that is not all zeros."""
    filled = (inputs != 0).any(2)
    return (filled.flip(1).cumsum(1) > 0).sum(1)


def _waveform_features(
    front_end: FrontEnd, waveforms: Tensor, lengths: Tensor | None
) -> tuple[Tensor, Tensor]:
    if lengths is None:
        lengths = _unpadded_lengths(waveforms.unsqueeze(2))
    utterances = [
        torch.from_numpy(front_end(samples[:length].detach().float().cpu().numpy()))
        for samples, length in zip(waveforms, lengths.tolist(), strict=True)
    ]
    frames = torch.tensor([len(features) for features in utterances])
    padded = nn.utils.rnn.pad_sequence(utterances, batch_first=True)
    return normalize_utterances(padded, frames).to(waveforms.device), frames


def _random_bands(extents: Tensor, size: int, max_width: int, count: int) -> Tensor:
    """(N, size), true in `count` bands of 0 to `max_width` places inside each row's extent."""
    extents = extents.view(-1, 1, 1)
    shape = (len(extents), count, 1)
    widths = (torch.rand(shape) * (extents.clamp(max=max_width) + 1)).long()
    starts = (torch.rand(shape) * (extents - widths + 1)).long()
    places = torch.arange(size)
    return ((places >= starts) & (places < starts + widths)).any(1)
