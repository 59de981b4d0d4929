"""The BERT encoder of Mockingjay and TERA, and the head that reconstructs features from it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from snowfall_like.base.errors import InputError
from snowfall_like.base.settings import NonNegativeInt, Positive, PositiveInt, Settings
from snowfall_like.data.front_end import FrontEnd, build_front_end
from snowfall_like.models.acoustic_model import Dropout
from snowfall_like.models.attention import attend, attention_weights
from snowfall_like.models.encoders.layered import LayeredEncoder, key_bias
from snowfall_like.models.streaming import padding_mask, zero_padded

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "relu": functional.relu,
    "swish": functional.silu,
}
_LOCAL_PEAK = 12.0  # the attention score of the frame that a head starts on


@dataclass(frozen=True)
class EncoderConfig(Settings):
    """The names are s3prl's, so that its configs carry over. The defaults are the base size."""

    input_dim: PositiveInt = 80
    downsample_rate: PositiveInt = 1
    hidden_size: PositiveInt = 768
    num_hidden_layers: PositiveInt = 3
    num_attention_heads: PositiveInt = 12
    intermediate_size: PositiveInt = 3072
    hidden_act: Literal["gelu", "relu", "swish"] = "gelu"
    hidden_dropout_prob: Dropout = 0.1
    attention_probs_dropout_prob: Dropout = 0.1
    initializer_range: Positive = 0.02
    layer_norm_eps: Positive = 1e-12
    share_layer: bool = False
    pre_layer_norm: bool = False
    local_start: bool = False
    max_input_length: NonNegativeInt = 0  # input frames; 0 is no limit
    front_end: dict[str, Any] | None = None  # as `build_front_end` takes it

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden_size % self.num_attention_heads:
            raise InputError(
                f"hidden_size ({self.hidden_size}) must be a multiple of "
                f"num_attention_heads ({self.num_attention_heads})"
            )
        if self.max_input_length and self.max_input_length < self.downsample_rate:
            raise InputError("max_input_length must be 0 (no limit) or at least downsample_rate")

    def build_front_end(self) -> FrontEnd:
        front_end = build_front_end(self.front_end)
        if front_end.dim != self.input_dim:
            raise InputError(
                f"the encoder's input_dim is {self.input_dim}, and its front end gives "
                f"{front_end.dim} channels; set the encoder's input_dim and front_end to agree"
            )
        return front_end


class Encoded(NamedTuple):
    layers: list[Tensor]  # (N, S, hidden) from each layer; S counts stacked frames
    attention: list[Tensor]  # (N, heads, S, S) from each layer, when asked for


def normalize_utterances(features: Tensor, lengths: Tensor) -> Tensor:
    """Zero mean and unit variance in each channel of each utterance; padding becomes zero."""
    paddings = padding_mask(lengths, features.size(1))
    count = lengths.clamp(min=1).to(features.dtype).view(-1, 1, 1)
    mean = zero_padded(features, paddings).sum(1, keepdim=True) / count
    centred = zero_padded(features - mean, paddings)
    # The floor keeps the rounding error of a constant channel from being blown up to unit size.
    return centred / (centred.square().sum(1, keepdim=True) / count + 1e-4).sqrt()


def stack_frames(features: Tensor, rate: int) -> Tensor:
    """(N, T, D) to (N, T // rate, rate * D). The remainder is dropped."""
    count = features.size(1) // rate
    return features[:, : count * rate].reshape(features.size(0), count, rate * features.size(2))


def sinusoids(places: Tensor, width: int) -> Tensor:
    """(places, width) positions: sines in the even columns and cosines in the odd ones."""
    column = torch.arange(width, device=places.device)
    rate = torch.exp((column - column % 2) * (-math.log(10_000) / width))
    angle = places.unsqueeze(1) * rate
    return torch.where(column % 2 == 0, angle.sin(), angle.cos())


class Projection(nn.Linear):
    """A linear layer that a CPU runs as a 1×1 convolution when it has many rows.

    torch gives float32 products to MKL and convolutions of 16 images or more to oneDNN, which is
    about three times faster on AMD processors.
    """

    IMAGES, MIN_ROWS = 16, 256

    def forward(self, inputs: Tensor) -> Tensor:
        if torch.jit.is_tracing() or inputs.device.type != "cpu":
            return super().forward(inputs)
        rows = inputs.reshape(-1, self.in_features)
        count = len(rows)
        if count < self.MIN_ROWS:
            return super().forward(inputs)
        spare = -count % self.IMAGES
        rows = functional.pad(rows, (0, 0, 0, spare)) if spare else rows
        images = rows.reshape(self.IMAGES, -1, 1, self.in_features).permute(0, 3, 1, 2)
        product = functional.conv2d(images, self.weight[:, :, None, None], self.bias)
        rows = product.permute(0, 2, 3, 1).reshape(-1, self.out_features)
        return (rows[:count] if spare else rows).view(*inputs.shape[:-1], -1)


class BertLayer(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        width = config.hidden_size
        self.config = config
        self.query, self.key, self.value, self.mix = (Projection(width, width) for _ in range(4))
        self.attention_norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.expand = Projection(width, config.intermediate_size)
        self.contract = Projection(config.intermediate_size, width)
        self.feed_forward_norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def forward(self, hidden: Tensor, bias: Tensor, maps: list[Tensor] | None = None) -> Tensor:
        """From and to (N, S, width), with an additive mask (N, 1, 1, S). Appends to `maps`."""
        if self.config.pre_layer_norm:
            hidden = hidden + self._attend(self.attention_norm(hidden), bias, maps)
            return hidden + self._feed_forward(self.feed_forward_norm(hidden))
        hidden = self.attention_norm(hidden + self._attend(hidden, bias, maps))
        return self.feed_forward_norm(hidden + self._feed_forward(hidden))

    def _attend(self, hidden: Tensor, bias: Tensor, maps: list[Tensor] | None) -> Tensor:
        queries, keys, heads = self.query(hidden), self.key(hidden), self.config.num_attention_heads
        if maps is not None:
            maps.append(attention_weights(queries, keys, heads, bias))
        dropout = self.config.attention_probs_dropout_prob * self.training
        return self.dropout(
            self.mix(attend(queries, keys, self.value(hidden), heads, bias, dropout))
        )

    def _feed_forward(self, hidden: Tensor) -> Tensor:
        activation = _ACTIVATIONS[self.config.hidden_act]
        return self.dropout(self.contract(activation(self.expand(hidden))))


class Encoder(LayeredEncoder):
    """TERA and Mockingjay. `dropout` replaces both of the config's rates."""

    def __init__(self, config: EncoderConfig, dropout: float | None = None) -> None:
        super().__init__()
        if dropout is not None:
            rates: Any = dict(hidden_dropout_prob=dropout, attention_probs_dropout_prob=dropout)
            config = replace(config, **rates)
        self.config, self.stride = config, config.downsample_rate
        self.width, self.depth = width, depth = config.hidden_size, config.num_hidden_layers
        self.piece = config.max_input_length // config.downsample_rate
        self.input = Projection(config.input_dim * config.downsample_rate, width)
        self.input_norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)
        # A shared layer is held once: safetensors refuses tensors that alias each other.
        self.layers = nn.ModuleList(
            BertLayer(config) for _ in range(1 if config.share_layer else depth)
        )
        # A pre-norm layer's output is not normalised, so each depth has a norm for its readers.
        self.output_norms = nn.ModuleList(
            nn.LayerNorm(width, config.layer_norm_eps) if config.pre_layer_norm else nn.Identity()
            for _ in range(depth)
        )
        _initialize(self, config)
        if config.local_start:
            self._start_local()

    @cached_property
    def front_end(self) -> FrontEnd:  # type: ignore[override]
        """Built late, as a program may bring features of its own."""
        return self.config.build_front_end()

    @torch.no_grad()
    def _start_local(self) -> None:
        """Make the heads attend 1, -1, 2, -2, ... frames away, by the fastest sinusoids.

        From random weights, attention takes thousands of steps to find a frame's neighbours.
        """
        width, heads = self.config.hidden_size, self.config.num_attention_heads
        size = width // heads
        pairs = min(size, width // 4) // 2
        self.input.weight[: 2 * pairs] = 0  # these channels carry the position alone
        distances = sinusoids(torch.arange(heads + 1), width)
        gain = (_LOCAL_PEAK * size**0.5 / max(pairs, 1)) ** 0.5
        for head in range(heads if pairs else 0):
            turns = distances[head // 2 + 1, : 2 * pairs].view(-1, 2) * torch.tensor(
                [(-1) ** head, 1]
            )
            shift = torch.block_diag(*(torch.tensor([[c, s], [-s, c]]) for s, c in turns))
            rows = slice(head * size, head * size + 2 * pairs)
            for name, weight in self.layers.named_parameters():
                if name.endswith(("query.weight", "key.weight")):
                    weight[rows] = 0
                    weight[rows, : 2 * pairs] = gain * (
                        shift if "query" in name else torch.eye(2 * pairs)
                    )

    def forward(self, stacked: Tensor, lengths: Tensor, attention: bool = False) -> Encoded:
        """`stacked` is (N, S, input_dim * downsample_rate), and `lengths` counts its frames.

        Input over `max_input_length` is run in pieces, and each piece has its own attention maps.
        """
        maps: list[Tensor] | None = [] if attention else None
        states = self.states_above(0, self._embed(stacked), lengths, maps=maps)
        return Encoded([self.read(number, state) for number, state in states.items()], maps or [])

    def stem(self, frames: Tensor) -> Tensor:
        """The utterance is normalised as in pre-training."""
        normalized = normalize_utterances(frames[None], frames.new_full((1,), len(frames)).long())
        filled = functional.pad(normalized, (0, 0, 0, max(self.stride - len(frames), 0)))
        return self._embed(stack_frames(filled, self.stride))[0]

    def _embed(self, stacked: Tensor) -> Tensor:
        places = torch.arange(stacked.size(1), device=stacked.device)
        positions = sinusoids(places % self.piece if self.piece else places, self.width)
        return self.dropout(self.input_norm(self.input(stacked) + positions))

    def layer(
        self, number: int, hidden: Tensor, paddings: Tensor | None, maps: list[Tensor] | None = None
    ) -> Tensor:
        paddings = hidden.new_zeros(hidden.shape[:2]) if paddings is None else paddings
        return self.part(number)[0](hidden, key_bias(hidden, paddings), maps)

    def read(self, number: int, hidden: Tensor) -> Tensor:
        return self.output_norms[number - 1](hidden) if number else hidden

    def part(self, number: int) -> list[nn.Module]:
        if number == 0:
            return [self.input, self.input_norm, self.dropout]
        return [self.layers[(number - 1) % len(self.layers)], self.output_norms[number - 1]]

    def truncate(self, depth: int) -> None:
        self.depth = depth
        del self.layers[depth:], self.output_norms[depth:]


class ReconstructionHead(nn.Module):
    def __init__(self, config: EncoderConfig, target_dim: int) -> None:
        super().__init__()
        self.config, self.target_dim = config, target_dim
        self.dense = Projection(config.hidden_size, config.hidden_size)
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.output = Projection(config.hidden_size, target_dim * config.downsample_rate)
        _initialize(self, config)

    def forward(self, hidden: Tensor) -> Tensor:
        """(N, S, hidden) to (N, S * downsample_rate, target_dim)."""
        # Autocast on a CPU does not bring a norm's input back to the type of its weights.
        hidden = self.dense(hidden).to(self.norm.weight.dtype)
        hidden = self.norm(_ACTIVATIONS[self.config.hidden_act](hidden))
        return self.output(hidden).reshape(hidden.size(0), -1, self.target_dim)


class MaskedAcousticModel(nn.Module):
    def __init__(self, config: EncoderConfig, target_dim: int | None = None) -> None:
        super().__init__()
        self.encoder = Encoder(config)
        self.head = ReconstructionHead(config, target_dim or config.input_dim)

    def forward(
        self, features: Tensor, lengths: Tensor, attention: bool = False
    ) -> tuple[Tensor, list[Tensor]]:
        """(N, T, input_dim) to (N, T less the stacking's remainder, target_dim), and the maps."""
        rate = self.encoder.config.downsample_rate
        stacked_lengths = torch.div(lengths, rate, rounding_mode="floor")
        encoded = self.encoder(stack_frames(features, rate), stacked_lengths, attention)
        return self.head(encoded.layers[-1]), encoded.attention


def _initialize(module: nn.Module, config: EncoderConfig) -> None:
    for part in module.modules():
        if isinstance(part, nn.Linear):
            nn.init.normal_(part.weight, std=config.initializer_range)
            nn.init.zeros_(part.bias)
