"""A layer that adapts the network to an utterance as a whole."""

import torch.nn.functional as F
from torch import Tensor, nn

from snowfall_like.models.streaming import StreamingLayer, zero_padded

_SUMMARY = 64  # numbers that describe an utterance


class UtteranceStatistics(StreamingLayer):
    """Scales and shifts each channel by a function of the utterance's mean frame.

    That mean says who speaks and in what room, which no convolution sees far enough to tell.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.summarise = nn.Linear(width, _SUMMARY)
        self.adapt = nn.Linear(_SUMMARY, 2 * width)
        for parameter in self.adapt.parameters():
            nn.init.zeros_(parameter)

    def forward(self, inputs: Tensor, paddings: Tensor) -> Tensor:
        frames = (~paddings).to(inputs.dtype).sum(1).clamp(min=1.0)
        mean = zero_padded(inputs, paddings).sum(1) / frames[:, None]
        # Means differ little between utterances, so a ReLU that is off for one stays off for all.
        summary = self.summarise(F.layer_norm(mean, [self.summarise.in_features])).tanh()
        gain, shift = self.adapt(summary).to(inputs.dtype)[:, None].chunk(2, dim=2)
        return inputs * (1 + gain) + shift
