"""transformers' speech encoders as `LayeredEncoder`s, built from its own classes and a config."""

import inspect
import math
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

from snowfall_like.base.errors import InputError
from snowfall_like.data.audio import SAMPLE_RATE
from snowfall_like.data.front_end import Waveform
from snowfall_like.models.encoders.hub import HubModel, missing_extra
from snowfall_like.models.encoders.layered import LayeredEncoder, key_bias

_LAYERED = ("wav2vec2", "hubert", "wavlm", "data2vec-audio", "unispeech", "unispeech-sat")
_WHOLE = ("wav2vec2-conformer", "sew", "sew-d")
# These draw from numpy's generator, which a resumed run would not repeat, or change the layers run.
_OFF = {"mask_time_prob": 0.0, "mask_feature_prob": 0.0, "layerdrop": 0.0}
_DROPOUTS = ("dropout", "hidden_dropout", "attention_dropout", "activation_dropout")
# How the two halves of a weight-normalised kernel are named, before and since torch 2.1.
_NORMED = (
    ("weight_g", "weight_v"),
    ("parametrizations.weight.original0", "parametrizations.weight.original1"),
)


def describe(source: HubModel) -> dict[str, Any]:
    """All that `build_encoder` needs, as JSON."""
    kind = source.config["model_type"]
    if kind not in (*_LAYERED, *_WHOLE, "whisper"):
        kinds = ", ".join((*_LAYERED, *_WHOLE))
        message = f"is a model of the type {kind!r}; give one of {kinds} or whisper"
        raise InputError(message, source.name)
    audio = source.json("preprocessor_config.json")
    audio = audio or source.json("processor_config.json").get("feature_extractor") or {}
    if (rate := audio.get("sampling_rate", SAMPLE_RATE)) != SAMPLE_RATE:
        raise InputError(f"reads audio at {rate} Hz; give a model for {SAMPLE_RATE}", source.name)
    known = _known_settings(kind)
    return {
        "family": kind,
        "config": {key: value for key, value in source.config.items() if key in known},
        "normalise": bool(audio.get("do_normalize", True)),
    }


def build_encoder(architecture: Mapping[str, Any], dropout: float | None) -> LayeredEncoder:
    """With random weights."""
    transformers, kind = _transformers(), architecture["family"]
    if kind not in (*_LAYERED, *_WHOLE, "whisper"):
        raise InputError(f"unknown encoder family {kind!r}; upgrade snowfall-like")
    settings = {**architecture["config"], **_OFF}
    settings |= {} if dropout is None else dict.fromkeys(_DROPOUTS, float(dropout))
    known = _known_settings(kind)
    try:
        config = transformers.AutoConfig.for_model(
            kind, **{key: value for key, value in settings.items() if key in known}
        )
        if kind == "whisper":
            return _Whisper(config)
        network = transformers.AutoModel.from_config(config)
    except Exception as error:  # its checks raise many kinds
        raise InputError(f"transformers cannot build this {kind} model ({error})") from None
    is_layered = kind in _LAYERED and not getattr(config, "add_adapter", False)
    return (_Layered if is_layered else _Whole)(network, architecture["normalise"])


def read_weights(files: Iterable[Path], wanted: Iterable[str], kind: str) -> dict[str, Tensor]:
    """Those of the `wanted` tensors that are there, in float32. A later file overrides."""
    # A model with a head keeps the encoder under its family's name.
    prefixes = ("model.encoder.", "encoder.") if kind == "whisper" else ("", f"{_attribute(kind)}.")
    with ExitStack() as stack:
        homes: dict[str, Any] = {}
        for path in files:
            try:
                file = stack.enter_context(safe_open(str(path), framework="pt"))
            except (SafetensorError, OSError) as error:
                raise InputError(f"is damaged ({error}); fetch it again", path) from None
            homes |= dict.fromkeys(file.keys(), file)
        found = ((name, _tensor(homes, prefix + name)) for name in wanted for prefix in prefixes)
        return {name: tensor for name, tensor in found if tensor is not None}


def _tensor(homes: Mapping[str, Any], key: str) -> Tensor | None:
    if key in homes:
        tensor = homes[key].get_tensor(key)
        return tensor.float() if tensor.is_floating_point() else tensor
    for names in _NORMED:
        keys = [key.removesuffix("weight") + name for name in names]
        if all(each in homes for each in keys):
            length, direction = (homes[each].get_tensor(each).float() for each in keys)
            axes = [axis for axis, size in enumerate(length.shape) if size == 1]
            return direction * length / torch.linalg.vector_norm(direction, dim=axes, keepdim=True)
    return None


def _attribute(kind: str) -> str:
    return kind.replace("-", "_")


def _transformers() -> Any:
    try:
        import transformers
    except ImportError:
        raise missing_extra(torch.__version__) from None
    if not transformers.is_torch_available():  # it turns itself off beside too old a torch
        raise missing_extra(torch.__version__)
    return transformers


def _known_settings(kind: str) -> set[str]:
    """The family's own. Others in a config can name code to fetch, such as attention kernels."""
    transformers = _transformers()
    own = transformers.AutoConfig.for_model(kind).to_dict()
    common = transformers.PretrainedConfig().to_dict()
    return {key for key in own if key not in common and not key.startswith("_")} | {"pad_token_id"}


def _first(output: Any) -> Tensor:
    return output if isinstance(output, Tensor) else output[0]


def _square_bias(hidden: Tensor, paddings: Tensor | None) -> Tensor | None:
    return (
        None if paddings is None else key_bias(hidden, paddings).expand(-1, 1, hidden.size(1), -1)
    )


class _Whole(LayeredEncoder):
    """A wav2vec 2.0 relative whose layers are not called one by one: all of it is the stem."""

    def __init__(self, network: Any, normalise: bool) -> None:
        super().__init__()
        config = network.config
        for module in network.modules():
            # Plain weights have one name in every version of torch, and are not worked out anew.
            if parametrize.is_parametrized(module, "weight"):
                parametrize.remove_parametrizations(module, "weight")
            elif hasattr(module, "weight_g"):
                nn.utils.remove_weight_norm(module)
        self.network: Any = network
        self.front_end, self._normalise = Waveform(), normalise
        self.width, self.depth, self.stride = config.hidden_size, 0, math.prod(config.conv_stride)
        reach = (
            math.prod(config.conv_stride[:n]) * (k - 1) for n, k in enumerate(config.conv_kernel)
        )
        self._fewest = 1 + sum(reach) + self.stride * (getattr(config, "squeeze_factor", 1) - 1)
        if getattr(config, "add_adapter", False):
            self.width = config.output_hidden_size
            self.stride *= config.adapter_stride**config.num_adapter_layers

    def _samples(self, frames: Tensor) -> Tensor:
        samples = frames[:, 0]
        if self._normalise and len(samples):
            samples = (samples - samples.mean()) / (samples.var(unbiased=False) + 1e-7).sqrt()
        return functional.pad(samples, (0, max(self._fewest - len(samples), 0)))[None]

    def stem(self, frames: Tensor) -> Tensor:
        return self.network(self._samples(frames))[0][0]

    def layer(self, number: int, hidden: Tensor, paddings: Tensor | None) -> Tensor:
        raise IndexError("this encoder has no separate layers")

    def read(self, number: int, hidden: Tensor) -> Tensor:
        return hidden

    def part(self, number: int) -> list[nn.Module]:
        return [self.network]

    def truncate(self, depth: int) -> None:
        """There is nothing after the stem."""


class _Layered(_Whole):
    """wav2vec 2.0, with the steps of its `forward` taken one at a time."""

    def __init__(self, network: Any, normalise: bool) -> None:
        super().__init__(network, normalise)
        self.depth = network.config.num_hidden_layers
        self._norm_is_last = "StableLayerNorm" in type(network.encoder).__name__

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


class _Whisper(LayeredEncoder):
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
