"""The streaming contract, and the two ways layers are joined: in a stack and by a delay."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from snowfall_like.base.errors import InputError

# Flat, so that an exported graph can take it as plain inputs. Shapes never change in a stream.
State = tuple[Tensor, ...]


def padding_mask(lengths: Tensor, frames: int) -> Tensor:
    """(N, frames) bool, true on the frames past each length."""
    return torch.arange(frames, device=lengths.device) >= lengths[:, None]


def zero_padded(inputs: Tensor, paddings: Tensor) -> Tensor:
    """(N, T, C) with padded frames zeroed. A product would let a NaN in the padding through."""
    return torch.where(paddings[:, :, None], inputs.new_zeros(()), inputs)


def slide(history: Tensor, chunk: Tensor) -> tuple[Tensor, Tensor]:
    """`history` followed by `chunk` in time, and the next history: its end, of the same size."""
    joined = torch.cat([history, chunk.to(history.dtype)], dim=1)
    # A view would keep the whole chunk alive for as long as the state is.
    return joined, joined[:, chunk.shape[1] :].clone()


def delay(history: Tensor, chunk: Tensor) -> tuple[Tensor, Tensor]:
    """`chunk` made late by the length of `history`, and the next history."""
    joined, history = slide(history, chunk)
    return joined[:, : chunk.shape[1]], history


def require_unit_step(layer: str, stride: int, dilation: int) -> None:
    for name, value in (("stride", stride), ("dilation", dilation)):
        if value != 1:
            raise InputError(f"{layer} cannot stream with {name}={value}; use {name}=1")


class StreamingLayer(nn.Module):
    """A layer that gives the same result on a whole utterance and chunk by chunk.

    `forward(inputs, paddings)` maps (N, T, C) frames and (N, T) bool paddings, true where padded,
    to (N, T, C') frames. `stream_step` changes neither the layer nor the state it is given. Its
    output is `right_context` frames late: that many padded frames come out first, and feeding
    that many padded frames flushes the tail.
    """

    right_context: int = 0
    num_states: int = 0

    def zero_state(self, batch_size: int) -> State:
        raise NotImplementedError

    def stream_step(
        self, inputs: Tensor, paddings: Tensor, state: State
    ) -> tuple[Tensor, Tensor, State]:
        raise NotImplementedError


class Stack(StreamingLayer):
    """Layers one after another. Their delays add up."""

    def __init__(self, layers: Iterable[StreamingLayer]) -> None:
        super().__init__()
        self._layers = list(layers)
        for index, layer in enumerate(self._layers):
            self.add_module(str(index), layer)
        self.right_context = sum(layer.right_context for layer in self._layers)
        self.num_states = sum(layer.num_states for layer in self._layers)

    def forward(self, inputs: Tensor, paddings: Tensor) -> Tensor:
        for layer in self.children():
            inputs = layer(inputs, paddings)
        return inputs

    def zero_state(self, batch_size: int) -> State:
        return tuple(part for layer in self._layers for part in layer.zero_state(batch_size))

    def stream_step(
        self, inputs: Tensor, paddings: Tensor, state: State
    ) -> tuple[Tensor, Tensor, State]:
        after: State = ()
        for layer in self._layers:
            own = tuple(state[len(after) : len(after) + layer.num_states])
            inputs, paddings, own = layer.stream_step(inputs, paddings, own)
            after += own
        return inputs, paddings, after
