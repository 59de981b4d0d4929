"""The families whose layers are called one by one, so that some can be frozen, cached or mixed."""

import inspect
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from snowfall_like.data.front_end import Waveform
from snowfall_like.models.encoders.layered import LayeredEncoder, key_bias

WAV2VEC2_FAMILY = ("wav2vec2", "hubert", "wavlm", "data2vec-audio", "unispeech", "unispeech-sat")


def normalised(samples: Tensor, floor: float = 1e-7) -> Tensor:
    """As by `Wav2Vec2FeatureExtractor`, but on any device and in a trace."""
    return (samples - samples.mean()) / (samples.var(unbiased=False) + floor).sqrt()


def _first(output: Any) -> Tensor:
    return output if isinstance(output, Tensor) else output[0]


def _square_bias(hidden: Tensor, paddings: Tensor | None) -> Tensor | None:
    return (
        None if paddings is None else key_bias(hidden, paddings).expand(-1, 1, hidden.size(1), -1)
    )


class Wav2Vec2Layers(LayeredEncoder):
    """wav2vec 2.0, with the steps of its `forward` taken one at a time."""

    def __init__(self, network: Any, normalise: bool) -> None:
        super().__init__()
        config = network.config
        self.network: Any = network
        self.front_end, self._normalise = Waveform(), normalise
        self.width, self.depth = config.hidden_size, config.num_hidden_layers
        self.stride = math.prod(config.conv_stride)
        reach = (
            math.prod(config.conv_stride[:n]) * (k - 1) for n, k in enumerate(config.conv_kernel)
        )
        self._fewest = 1 + sum(reach)
        self._norm_is_last = "StableLayerNorm" in type(network.encoder).__name__

    def _samples(self, frames: Tensor) -> Tensor:
        samples = frames[:, 0]
        if self._normalise and len(samples):
            samples = normalised(samples)
        return functional.pad(samples, (0, max(self._fewest - len(samples), 0)))[None]

    def stem(self, frames: Tensor) -> Tensor:
        network, encoder = self.network, self.network.encoder
        features = network.feature_extractor(self._samples(frames)).transpose(1, 2)
        hidden = _first(network.feature_projection(features))
        hidden = hidden + encoder.pos_conv_embed(hidden)
        return encoder.dropout(hidden if self._norm_is_last else encoder.layer_norm(hidden))[0]

    def layer(self, number: int, hidden: Tensor, paddings: Tensor | None) -> Tensor:
        layers = self.network.encoder.layers
        if self.network.config.model_type != "wavlm":
            return _first(layers[number - 1](hidden, attention_mask=_square_bias(hidden, paddings)))
        # All layers share the first one's bias for relative positions.
        count, size = hidden.shape[:2]
        bias = layers[0].attention.compute_bias(size, size).repeat(count, 1, 1)
        real = None if paddings is None else ~paddings
        return layers[number - 1](hidden, attention_mask=real, position_bias=bias)[0]

    def read(self, number: int, hidden: Tensor) -> Tensor:
        is_normed = self._norm_is_last and number == self.depth
        return self.network.encoder.layer_norm(hidden) if is_normed else hidden

    def part(self, number: int) -> list[nn.Module]:
        network, encoder = self.network, self.network.encoder
        stem = [network.feature_extractor, network.feature_projection, encoder.pos_conv_embed]
        modules = [encoder.layers[number - 1]] if number else [*stem, encoder.dropout]
        has_norm = number == (self.depth if self._norm_is_last else 0)
        return [*modules, encoder.layer_norm] if has_norm else modules

    def truncate(self, depth: int) -> None:
        self.depth = depth
        del self.network.encoder.layers[depth:]


class WhisperLayers(LayeredEncoder):
    """Whisper's encoder and its log-mel features, on the utterance and not on 30 seconds."""

    mel_filters: Tensor

    def __init__(self, config: Any) -> None:
        super().__init__()
        from transformers import WhisperFeatureExtractor
        from transformers.models.whisper.modeling_whisper import WhisperEncoder

        self.network: Any = WhisperEncoder._from_config(config)
        self.front_end, features = Waveform(), WhisperFeatureExtractor(config.num_mel_bins)
        filters = torch.from_numpy(features.mel_filters).float().T.contiguous()
        self.register_buffer("mel_filters", filters, persistent=False)
        self._window, self._hop = features.n_fft, features.hop_length
        self.width, self.depth = config.d_model, config.encoder_layers
        self.stride, self.piece = 2 * self._hop, config.max_source_positions
        takes = inspect.signature(self.network.layers[0].forward).parameters
        self._unused = dict.fromkeys({"layer_head_mask"}.intersection(takes))

    def stem(self, frames: Tensor) -> Tensor:
        network = self.network
        with torch.autocast(frames.device.type, enabled=False):
            # Whisper has always heard silence after the speech, and never a mirror image.
            samples = functional.pad(frames[:, 0], (0, self._window))
            window = torch.hann_window(self._window, device=frames.device)
            spectrum = torch.stft(
                samples, self._window, self._hop, window=window, return_complex=True
            )
            powers = spectrum[:, : max(len(frames) // self._hop, 1)].abs().square()
            levels = (self.mel_filters @ powers).clamp(min=1e-10).log10()
            mels = (torch.maximum(levels, levels.max() - 8) + 4) / 4
        hidden = functional.gelu(network.conv2(functional.gelu(network.conv1(mels[None]))))[0].T
        places = torch.arange(len(hidden), device=hidden.device) % self.piece
        return hidden + network.embed_positions.weight[places]

    def layer(self, number: int, hidden: Tensor, paddings: Tensor | None) -> Tensor:
        bias = _square_bias(hidden, paddings)
        return _first(self.network.layers[number - 1](hidden, bias, **self._unused))

    def read(self, number: int, hidden: Tensor) -> Tensor:
        return self.network.layer_norm(hidden) if number == self.depth else hidden

    def part(self, number: int) -> list[nn.Module]:
        network = self.network
        stem = [network.conv1, network.conv2, network.embed_positions]
        modules = [network.layers[number - 1]] if number else stem
        return [*modules, network.layer_norm] if number == self.depth else modules

    def truncate(self, depth: int) -> None:
        self.depth = depth
        del self.network.layers[depth:]
