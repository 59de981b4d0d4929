"""The subsampler: from feature frames to fewer, wider frames."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from snowfall_like.models.streaming import State, slide


class Operators:
    """The subsampler's costly steps, which a model may replace with faster ones."""

    @staticmethod
    def convolve_and_relu(conv: nn.Conv2d, inputs: Tensor) -> Tensor:
        """From and to (N, T, F, C), the layout in which oneDNN and cuDNN are fastest."""
        return F.relu(conv(inputs.permute(0, 3, 1, 2))).permute(0, 2, 3, 1)

    @staticmethod
    def project(linear: nn.Linear, inputs: Tensor) -> Tensor:
        return linear(inputs)


class Subsampler(nn.Module):
    """One output frame for each whole group of `factor` input frames.

    With `channels`, two convolutions over time and frequency come before the projection to
    `width`. They share their weights across frequency, which is what differs between speakers,
    and both run at the low frame rate. Each of `blocks` is one more, added to its own input.
    With `channels=0` the frames are only projected.

    A causal window ends with its group's last frame; otherwise it is centred on the group.
    Padded input frames must be zero.
    """

    num_states = 3

    def __init__(
        self,
        num_features: int,
        width: int,
        factor: int,
        channels: int,
        causal: bool,
        blocks: int = 0,
    ) -> None:
        super().__init__()
        self.num_features, self.factor, self.channels = num_features, factor, channels
        if channels:
            self.first = nn.Conv2d(1, channels, (factor + 2, 5), (factor, 2), (0, 2))
            self.second = nn.Conv2d(channels, channels, 3, (1, 2), (0, 1))
            self.blocks = nn.ModuleList(
                nn.Conv2d(channels, channels, 3, padding=(0, 1)) for _ in range(blocks)
            )
            self.project = nn.Linear(channels * ((num_features + 3) // 4), width)
            self.overlap = 2 * factor * (1 + blocks) + 2
        else:
            self.project = nn.Linear(factor * num_features, width)
            self.overlap = 0
        self.lookahead = 0 if causal else self.overlap // 2
        self.norm = nn.LayerNorm(width)

    def forward(self, inputs: Tensor, operators: type[Operators] = Operators) -> Tensor:
        """(N, T, F) to (N, T // factor + 1, width).

        The extra frame is padding. It spares every later layer the case of no frames, without a
        branch that tracing would freeze.
        """
        margins = (0, 0, self.overlap - self.lookahead, self.lookahead + self.factor)
        return self._embed(F.pad(inputs, margins), operators)

    def zero_state(self, batch_size: int) -> State:
        """The last input frames, their paddings, and how many of them began an unfinished group."""
        weight = self.project.weight
        return (
            weight.new_zeros(batch_size, self.overlap + self.factor - 1, self.num_features),
            weight.new_ones(batch_size, self.factor - 1, dtype=torch.bool),
            weight.new_zeros(batch_size, dtype=torch.int64),
        )

    def stream_step(
        self, inputs: Tensor, paddings: Tensor, state: State
    ) -> tuple[Tensor, Tensor, State]:
        window, frames = slide(state[0], inputs)
        window_paddings, last_paddings = slide(state[1], paddings)
        start = self.factor - 1 - state[2][0]
        # A group is real if its last frame is.
        paddings = window_paddings[:, start:][:, self.factor - 1 :: self.factor]
        state = frames, last_paddings, (state[2] + inputs.shape[1]) % self.factor
        if not torch.jit.is_tracing() and paddings.shape[1] == 0:
            return window.new_zeros(len(window), 0, self.project.out_features), paddings, state
        return self._embed(window[:, start:], Operators), paddings, state

    def _embed(self, window: Tensor, operators: type[Operators]) -> Tensor:
        if self.channels:
            convolve = operators.convolve_and_relu
            hidden = convolve(self.second, convolve(self.first, window[:, :, :, None]))
            for block in self.blocks:
                own = hidden[:, 1:-1] if self.lookahead else hidden[:, 2:]
                hidden = own + convolve(cast(nn.Conv2d, block), hidden)
            hidden = hidden.flatten(2)
        else:
            groups = torch.div(window.shape[1], self.factor, rounding_mode="floor")
            hidden = window[:, : groups * self.factor]
            hidden = hidden.reshape(window.shape[0], -1, self.project.in_features)
        return self.norm(operators.project(self.project, hidden).to(window.dtype))
