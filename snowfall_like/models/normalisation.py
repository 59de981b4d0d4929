"""Feature normalisation, kept inside the model so that every caller passes raw features."""

from typing import Literal

import torch
from torch import Tensor

from snowfall_like.base.errors import InputError
from snowfall_like.models.streaming import State, StreamingLayer, zero_padded

# The running mean starts from the training mean, which weighs as much as this many frames.
PRIOR_FRAMES = 100
# A channel that is constant in training must not be scaled without bound.
MIN_DEVIATION = 1e-2
_NO_LEVEL = -1e4


class FeatureNormaliser(StreamingLayer):
    """Subtracts a mean and divides by the training set's deviation. Padded frames become zero.

    The mean is the training set's (`global`), the utterance's (`utterance`, which cannot stream)
    or that of the frames so far (`running`). With `level_only`, one number for all channels is
    taken from those frames, as the mean spectrum of a word or two is mostly what was said.
    """

    num_states = 2
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        num_features: int,
        kind: Literal["global", "utterance", "running"],
        level_only: bool = False,
    ) -> None:
        super().__init__()
        self.kind, self.level_only = kind, level_only
        self.register_buffer("mean", torch.zeros(num_features))
        self.register_buffer("std", torch.ones(num_features))

    def set_statistics(self, mean: Tensor, std: Tensor) -> None:
        self.mean.copy_(torch.as_tensor(mean))
        self.std.copy_(torch.as_tensor(std).clamp(min=MIN_DEVIATION))

    def forward(self, inputs: Tensor, paddings: Tensor) -> Tensor:
        if self.kind != "utterance":
            return self.stream_step(inputs, paddings, self.zero_state(inputs.shape[0]))[0]
        inputs = zero_padded(inputs.to(self.std.dtype), paddings)
        frames = (~paddings).to(inputs.dtype).sum(1).clamp(min=1.0)
        if self.level_only:
            # A mean of powers is set by the speech, and hardly moves with the length of the pauses.
            levels = (inputs - self.mean).mean(2).masked_fill(paddings, _NO_LEVEL)
            mean = self.mean + (levels.logsumexp(1) - frames.log())[:, None, None]
        else:
            mean = inputs.sum(1, keepdim=True) / frames[:, None, None]
        return zero_padded((inputs - mean) / self.std, paddings)

    def zero_state(self, batch_size: int) -> State:
        if self.kind == "utterance":
            raise InputError("the utterance's mean cannot stream; use the running or global one")
        # Double precision, since these sums grow for as long as the stream lasts.
        total = self.mean.new_zeros(batch_size, 1, self.mean.shape[0], dtype=torch.float64)
        return total, total.new_zeros(batch_size, 1, 1)

    def stream_step(
        self, inputs: Tensor, paddings: Tensor, state: State
    ) -> tuple[Tensor, Tensor, State]:
        scaled = zero_padded((inputs - self.mean) / self.std, paddings)
        if self.kind == "global":
            return scaled, paddings, state
        totals = torch.cat([state[0], scaled.double()], dim=1).cumsum(1)
        counts = torch.cat([state[1], (~paddings).double()[:, :, None]], dim=1).cumsum(1)
        mean = (totals / (counts + PRIOR_FRAMES))[:, 1:].to(scaled.dtype)
        if self.level_only:
            mean = (mean * self.std).mean(2, keepdim=True) / self.std
        state = totals[:, -1:].clone(), counts[:, -1:].clone()
        return zero_padded(scaled - mean, paddings), paddings, state
