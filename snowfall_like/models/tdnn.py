"""A time-delay network of residual blocks: a depthwise convolution, then a feed-forward layer."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor, nn

from snowfall_like.errors import InputError
from snowfall_like.models.acoustic_model import AcousticModel, EncoderOptions
from snowfall_like.models.convolution import CausalDepthwiseConv1d
from snowfall_like.models.streaming import Stack, State, StreamingLayer, delay


@dataclass(frozen=True)
class TdnnOptions(EncoderOptions):
    expansion: int = 2
    kernel: int = 7

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_at_least(1, "kernel")
        most = self.layers * (self.kernel - 1)
        if self.right_context > most:
            raise InputError(
                f"right_context can be at most layers * (kernel - 1) = {most}, "
                f"not {self.right_context}"
            )


class TdnnBlock(StreamingLayer):
    """x + dropout(project(relu(expand(norm(depthwise(x))))))."""

    num_states = 3

    def __init__(self, options: TdnnOptions, right_context: int) -> None:
        super().__init__()
        width = options.width
        self.right_context, self.dropout = right_context, options.dropout
        self.depthwise = CausalDepthwiseConv1d(
            width, options.kernel, right_context=right_context, bias=False
        )
        self.norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, width * options.expansion)
        self.project = nn.Linear(width * options.expansion, width)

    def forward(self, inputs: Tensor, paddings: Tensor) -> Tensor:
        return self._add_branch(inputs, self.depthwise(inputs, paddings))

    def zero_state(self, batch_size: int) -> State:
        frames, paddings = self.depthwise.zero_state(batch_size)
        return frames, paddings, frames.new_zeros(batch_size, self.right_context, frames.shape[2])

    def stream_step(
        self, inputs: Tensor, paddings: Tensor, state: State
    ) -> tuple[Tensor, Tensor, State]:
        filtered, paddings, conv_state = self.depthwise.stream_step(inputs, paddings, state[:2])
        inputs, waiting = delay(state[2], inputs)
        return self._add_branch(inputs, filtered), paddings, (*conv_state, waiting)

    def dropout_mask(self, like: Tensor) -> Tensor:
        """(N, 1, C). One draw an utterance, as in Kaldi: cheap, and no neighbour fills the gap."""
        return F.dropout(like.new_ones(len(like), 1, like.shape[2]), self.dropout, self.training)

    def _add_branch(self, inputs: Tensor, filtered: Tensor) -> Tensor:
        branch = self.project(F.relu(self.expand(self.norm(filtered.to(inputs.dtype)))))
        return inputs + (branch * self.dropout_mask(inputs) if self.training else branch)


class Tdnn(AcousticModel):
    def __init__(self, num_features: int, num_tokens: int, options: TdnnOptions) -> None:
        centred = [(options.kernel - 1) // 2] * options.layers
        lookaheads = options.lookaheads() if options.causal else centred
        blocks = Stack(TdnnBlock(options, lookahead) for lookahead in lookaheads)
        super().__init__(num_features, num_tokens, options, blocks)
