"""One-dimensional convolutions over (N, T, C) frames that stream."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from snowfall_like.base.errors import InputError
from snowfall_like.models.streaming import (
    State,
    StreamingLayer,
    delay,
    require_unit_step,
    slide,
    zero_padded,
)


class CausalConv1d(StreamingLayer):
    """Output frame t reads the `kernel` input frames that end at t + `right_context`.

    The state is the last `kernel - 1` input frames and the last `right_context` paddings.
    A stride or dilation works on whole utterances only.
    """

    num_states = 2

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: int,
        *,
        right_context: int = 0,
        bias: bool = True,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
    ) -> None:
        super().__init__()
        if kernel < 1:
            raise InputError(f"kernel must be at least 1, not {kernel}")
        self.reach = (kernel - 1) * dilation
        if not 0 <= right_context <= self.reach:
            raise InputError(
                f"right_context must be from 0 to {self.reach} with kernel={kernel}, "
                f"not {right_context}"
            )
        self.right_context = right_context
        self.conv = nn.Conv1d(
            in_channels, out_channels, kernel, stride, dilation=dilation, groups=groups, bias=bias
        )

    def forward(self, inputs: Tensor, paddings: Tensor) -> Tensor:
        margins = (0, 0, self.reach - self.right_context, self.right_context)
        return self._convolve(F.pad(zero_padded(inputs, paddings), margins))

    def zero_state(self, batch_size: int) -> State:
        require_unit_step(type(self).__name__, self.conv.stride[0], self.conv.dilation[0])
        frames = self.conv.weight.new_zeros(batch_size, self.reach, self.conv.in_channels)
        return frames, frames.new_ones(batch_size, self.right_context, dtype=torch.bool)

    def stream_step(
        self, inputs: Tensor, paddings: Tensor, state: State
    ) -> tuple[Tensor, Tensor, State]:
        require_unit_step(type(self).__name__, self.conv.stride[0], self.conv.dilation[0])
        window, frames = slide(state[0], zero_padded(inputs, paddings))
        paddings, waiting = delay(state[1], paddings)
        return self._convolve(window), paddings, (frames, waiting)

    def _convolve(self, window: Tensor) -> Tensor:
        if not torch.jit.is_tracing() and window.shape[1] == self.reach:
            return window.new_zeros(len(window), 0, self.conv.out_channels)
        return self.conv(window.transpose(1, 2)).transpose(1, 2)


class CausalDepthwiseConv1d(CausalConv1d):
    """Each channel is filtered alone, into `multiplier` neighbouring output channels.

    `options` are those of `CausalConv1d`.
    """

    def __init__(self, channels: int, kernel: int, *, multiplier: int = 1, **options: Any) -> None:
        super().__init__(channels, channels * multiplier, kernel, groups=channels, **options)
