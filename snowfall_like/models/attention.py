"""Self-attention over whole utterances, or over a bounded window that streams."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from snowfall_like.base.errors import InputError
from snowfall_like.models.streaming import State, StreamingLayer, delay, slide, zero_padded

# Frames further apart than this share one position bias.
MAX_DISTANCE = 64


class SelfAttention(StreamingLayer):
    """Multi-head attention with a learned bias for each head and distance between frames.

    Frame t attends to the real frames from t - `left_context` to t + `right_context`. With
    `left_context=None` it attends to the whole utterance, and the layer cannot stream. Positions
    are relative, so a stream may outlast every training utterance.

    The state is the last `left_context + right_context` keys and values with their paddings, and
    the `right_context` queries that wait for their future.
    """

    num_states = 3

    def __init__(
        self, width: int, heads: int, *, left_context: int | None = None, right_context: int = 0
    ) -> None:
        super().__init__()
        if heads < 1 or width % heads:
            raise InputError(f"heads must divide width, but heads={heads} and width={width}")
        for name, value in (("left_context", left_context or 0), ("right_context", right_context)):
            if value < 0:
                raise InputError(f"{name} must be at least 0, not {value}")
        if left_context is None and right_context:
            raise InputError("right_context needs a bounded window; set left_context too")
        self.width, self.heads = width, heads
        self.left_context, self.right_context = left_context, right_context
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)
        # Each head starts with its own preference for near frames, so alignment is found early.
        slopes = torch.logspace(0, -6, heads, base=2.0)[:, None]
        distances = torch.arange(-MAX_DISTANCE, MAX_DISTANCE + 1).abs()
        self.position_bias = nn.Parameter(-slopes * distances)

    def forward(self, inputs: Tensor, paddings: Tensor) -> Tensor:
        inputs = zero_padded(inputs, paddings)
        return self._attend(self.query(inputs), self.key_value(inputs), paddings, 0)

    def zero_state(self, batch_size: int) -> State:
        if self.left_context is None:
            raise InputError("attention cannot stream with left_context=None; give it a bound")
        frames, weight = self.left_context + self.right_context, self.query.weight
        return (
            weight.new_zeros(batch_size, frames, 2 * self.width),
            weight.new_ones(batch_size, frames, dtype=torch.bool),
            weight.new_zeros(batch_size, self.right_context, self.width),
        )

    def stream_step(
        self, inputs: Tensor, paddings: Tensor, state: State
    ) -> tuple[Tensor, Tensor, State]:
        assert self.left_context is not None, "zero_state refuses unbounded attention"
        inputs = zero_padded(inputs, paddings)
        memory, last_memory = slide(state[0], self.key_value(inputs))
        memory_paddings, last_paddings = slide(state[1], paddings)
        queries, waiting = delay(state[2], self.query(inputs))
        outputs = self._attend(queries, memory, memory_paddings, self.left_context)
        paddings = memory_paddings[:, self.left_context : self.left_context + inputs.shape[1]]
        return outputs, paddings, (last_memory, last_paddings, waiting)

    def _attend(self, queries: Tensor, memory: Tensor, paddings: Tensor, first: int) -> Tensor:
        """Queries (N, Q, C) over keys and values (N, K, 2C); query 0 is at key `first`."""
        key_positions = torch.arange(memory.shape[1], device=memory.device)
        query_positions = torch.arange(queries.shape[1], device=memory.device) + first
        distances = key_positions - query_positions[:, None]
        hidden = paddings[:, None, None, :]
        if self.left_context is not None:
            hidden = hidden | (distances < -self.left_context) | (distances > self.right_context)
        indices = distances.clamp(-MAX_DISTANCE, MAX_DISTANCE) + MAX_DISTANCE
        bias = F.embedding(indices, self.position_bias.t()).permute(2, 0, 1)

        keys, values = memory[:, :, : self.width], memory[:, :, self.width :]
        scale = 1 / math.sqrt(self.width // self.heads)
        scores = self._split(queries * scale) @ self._split(keys).transpose(2, 3) + bias
        # Not -inf: a padded query may see no key at all, and its NaN would reach the gradient.
        weights = scores.masked_fill(hidden, torch.finfo(scores.dtype).min).softmax(-1)
        return self.output((weights @ self._split(values)).transpose(1, 2).flatten(2))

    def _split(self, frames: Tensor) -> Tensor:
        """(N, T, C) to (N, heads, T, C / heads)."""
        shape = frames.shape[0], frames.shape[1], self.heads, self.width // self.heads
        return frames.reshape(shape).transpose(1, 2)
