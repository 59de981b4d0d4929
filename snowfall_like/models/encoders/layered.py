"""The one interface to pretrained encoders, and our own and s3prl's behind it.

An encoder is a stem and a stack of layers. State 0 is the stem's output and state `i` that of the
`i`th layer. The stem sees one utterance at a time, since many normalise over all that they are
given, padding included.
"""

import dataclasses
from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from snowfall_like.data.front_end import FrontEnd
from snowfall_like.models.attention import HIDDEN
from snowfall_like.models.encoders.encoder import (
    Encoder,
    EncoderConfig,
    normalize_utterances,
    sinusoids,
    stack_frames,
)


class LayeredEncoder(nn.Module, ABC):
    front_end: FrontEnd
    width: int
    depth: int
    stride: int  # frames of the front end to a frame of a state
    piece = 0  # the most frames of a state that a layer may see at once; 0 is any number

    @abstractmethod
    def stem(self, frames: Tensor) -> Tensor:
        """(T, dim) to (S, width), with at least one frame."""

    @abstractmethod
    def layer(self, number: int, hidden: Tensor, paddings: Tensor | None) -> Tensor:
        """State `number - 1` to state `number`, both (N, S, width). `paddings` is (N, S) bool."""

    @abstractmethod
    def read(self, number: int, hidden: Tensor) -> Tensor:
        """State `number` as a head is to see it. Pre-norm layers leave it without its norm."""

    @abstractmethod
    def part(self, number: int) -> list[nn.Module]:
        """The modules that make state `number` from the one before."""

    @abstractmethod
    def truncate(self, depth: int) -> None:
        """Drop the layers after the first `depth`."""


def key_bias(hidden: Tensor, paddings: Tensor) -> Tensor:
    """(N, 1, 1, S), to add to attention scores."""
    return paddings.to(hidden.dtype)[:, None, None, :] * HIDDEN


class MaskedEncoder(LayeredEncoder):
    """TERA and Mockingjay, on utterances that are normalised as in pre-training."""

    def __init__(self, config: EncoderConfig, dropout: float | None) -> None:
        super().__init__()
        if dropout is not None:
            rates: Any = dict(hidden_dropout_prob=dropout, attention_probs_dropout_prob=dropout)
            config = dataclasses.replace(config, **rates)
        self.network, self.front_end = Encoder(config), config.build_front_end()
        self.width, self.depth = config.hidden_size, config.num_hidden_layers
        self.stride = config.downsample_rate
        self.piece = config.max_input_length // config.downsample_rate

    def stem(self, frames: Tensor) -> Tensor:
        network = self.network
        count = frames.new_full((1,), len(frames)).long()
        normalized = normalize_utterances(frames[None], count)
        filled = functional.pad(normalized, (0, 0, 0, max(self.stride - len(frames), 0)))
        hidden = network.input(stack_frames(filled, self.stride)[0])
        positions = sinusoids(self.piece or len(hidden), self.width, hidden.device)
        return network.dropout(network.input_norm(hidden + repeated(positions, len(hidden))))

    def layer(self, number: int, hidden: Tensor, paddings: Tensor | None) -> Tensor:
        paddings = hidden.new_zeros(hidden.shape[:2]) if paddings is None else paddings
        return self.part(number)[0](hidden, key_bias(hidden, paddings))

    def read(self, number: int, hidden: Tensor) -> Tensor:
        return self.network.output_norms[number - 1](hidden) if number else hidden

    def part(self, number: int) -> list[nn.Module]:
        network = self.network
        if number == 0:
            return [network.input, network.input_norm, network.dropout]
        layer = network.layers[(number - 1) % len(network.layers)]
        return [layer, network.output_norms[number - 1]]

    def truncate(self, depth: int) -> None:
        self.depth = depth
        del self.network.layers[depth:], self.network.output_norms[depth:]


def repeated(positions: Tensor, frames: int) -> Tensor:
    """(frames, width): the positions, from their start again for each piece."""
    return positions[:frames].repeat(-(-frames // len(positions)), 1)[:frames]
