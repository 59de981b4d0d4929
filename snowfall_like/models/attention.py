"""Self-attention over whole utterances, or over a bounded window that streams."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from snowfall_like.base.errors import InputError
from snowfall_like.models.streaming import State, StreamingLayer, delay, slide, zero_padded

# Frames further apart than this share one position bias.
MAX_DISTANCE = 64
# The bias that hides a key. Its weight rounds to exactly zero, and the number fits float16.
HIDDEN = -1e4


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

        # Not -inf: a padded query may see no key at all, and its NaN would reach the gradient.
        bias = bias.to(queries.dtype).contiguous().masked_fill(hidden, HIDDEN)
        keys, values = memory[:, :, : self.width], memory[:, :, self.width :]
        return self.output(attend(queries, keys, values, self.heads, bias))


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, heads: int, bias: Tensor, dropout: float = 0.0
) -> Tensor:
    """(N, Q, C) over (N, K, C) to (N, Q, C). `bias` is added to the (N, heads, Q, K) scores."""
    values = _split(values, heads)
    # The fused operator came with torch 2, and has no form in the ONNX that we export.
    if hasattr(F, "scaled_dot_product_attention") and not torch.jit.is_tracing():
        queries, keys = _split(queries, heads), _split(keys, heads).to(queries.dtype)
        context = F.scaled_dot_product_attention(
            queries, keys, values.to(queries.dtype), bias.to(queries.dtype), dropout
        )
    else:
        weights = attention_weights(queries, keys, heads, bias)
        context = (F.dropout(weights, dropout) if dropout else weights) @ values
    return context.transpose(1, 2).flatten(2)


def attention_weights(queries: Tensor, keys: Tensor, heads: int, bias: Tensor) -> Tensor:
    """(N, heads, Q, K): how `attend` mixes the values."""
    queries = _split(queries * (int(queries.shape[2]) // heads) ** -0.5, heads)
    return (queries @ _split(keys, heads).transpose(2, 3) + bias).softmax(-1)


def _split(frames: Tensor, heads: int) -> Tensor:
    """(N, T, C) to (N, heads, T, C / heads)."""
    batch, size, width = frames.shape
    return frames.reshape(batch, size, heads, int(width) // heads).transpose(1, 2)
